"""The quick routes for short frames and wide arrays give what the careful ones do."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zoo
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

from treeweights_nb import DecisionTree, explain
from treeweights_nb.data import lookup
from treeweights_nb.data.schema import read_table


def words(n, seed):
    """Sixty text columns, in which one word has different codes."""
    rng = np.random.default_rng(seed)
    pool = np.array(["poor", "fair", "good", "Élan", "1", "x y", None], object)
    return pd.DataFrame({f"c{j}": rng.choice(pool[j % 3 :], n) for j in range(60)}).assign(size=rng.random(n))


FORMS = {
    "text": lambda X: X,
    "objects": lambda X: X.astype(object),
    "categories": lambda X: X.astype(dict.fromkeys(X.columns[:45], "category")),
    "polars": pl.from_pandas,
    "polars categories": lambda X: pl.from_pandas(X).with_columns(
        pl.col(X.columns[:30]).cast(pl.Categorical)
    ),
    "polars, all categories": lambda X: pl.from_pandas(X).cast({pl.String: pl.Categorical}),
    "arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "records": lambda X: X.to_dict("records"),
    "array": lambda X: X.to_numpy(object),
}


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("n", [1, 200])
@pytest.mark.parametrize("form", FORMS)
def test_looking_up_all_text_at_once_changes_nothing(form, n, monkeypatch):
    schema, X = read_table(words(300, 0))[0], words(n, 1)
    X.loc[0, ["c4", "c7", "c50"]] = ["GOOD ", "new", "n/a"]
    quick = schema.encode(FORMS[form](X))
    monkeypatch.setattr(lookup, "MOST_ROWS", 0)
    assert_array_equal(quick, schema.encode(X))
    assert quick[0, 4] == schema.levels[4].index("good") and np.isnan(quick[0, [7, 50]]).all()


@pytest.mark.parametrize("trouble", [None, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["tree", "forest", "forest gradient", "boosted", "boosted classes"])
def test_infinities_in_a_large_array_go_where_they_do_in_a_small_one(name, trouble):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(200, 4)), rng.normal(size=(5000, 4))
    y = X[:, 0] + X[:, 1]
    if trouble is not None:
        X[y > 1, 2] = trouble
    queries[rng.random(queries.shape) < 0.3] *= np.inf
    model = zoo.fit(zoo.make(name), X, y)
    for call in model.predict, model.apply:
        assert_array_equal(call(queries), np.concatenate([call(part) for part in np.split(queries, 5)]))


def test_a_warning_names_the_callers_line_by_any_route():
    X, y = pd.DataFrame({"town": ["Ely", "Rye"] * 10}), np.arange(20)
    tree, new = DecisionTree().fit(X, y), X.assign(town="Wells")
    calls = (
        lambda: tree.predict(new),
        lambda: tree.score(new, y),
        lambda: tree.neighbors(new),
        lambda: explain.shap_values(tree, new),
        lambda: make_pipeline(tree).predict(new),
        lambda: DecisionTree().fit(X.assign(town=["AA", "Aa"] * 10), y),
        lambda: DecisionTree("Classification").fit(X, y[:, None] % 2),
    )
    for call in calls:
        with pytest.warns(Warning) as caught:
            call()
        assert {(each.filename, each.lineno) for each in caught} == {(__file__, call.__code__.co_firstlineno)}
