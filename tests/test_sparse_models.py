"""A sparse matrix gives the same model, and the same answers, as its dense twin."""

import pickle
import tracemalloc
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import zoo
from matplotlib.backends.backend_agg import FigureCanvasAgg
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from treeweights_nb import DecisionTree, RandomForest, explain, from_model, load, plot
from treeweights_nb.data.training import read_training, share_of_copies

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
every_model = pytest.mark.parametrize("name", zoo.MODELS)


def table(n, seed):
    """Mostly zeros, with a full column, negative values, gaps, infinities, categories and an empty column."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 14)).round(2) * (rng.random((n, 14)) < 0.2)
    X[:, 1], X[:, 5], X[:, 13] = rng.normal(size=n), rng.integers(1, 5, n) * (rng.random(n) < 0.4), 0
    y = X[:, 0] + X[:, 1] / 2 + 2 * (X[:, 2] > 0) - X[:, 3] + X[:, 5] % 2 + rng.normal(size=n) / 5 - 0.3
    X[rng.random(n) < 0.05, 2], X[rng.random(n) < 0.05, 5], X[:2, 4] = np.nan, np.nan, [np.inf, -np.inf]
    return X, y


(X, y), (NEW, NEW_Y) = table(240, 0), table(40, 1)
SPARSE, SPARSE_NEW = sparse.coo_matrix(X), sparse.csc_array(NEW)
WEIGHTS = np.arange(240) % 4 / 2


@cache
def fitted(name, is_sparse):
    return zoo.fit(zoo.make(name, categorical_features=[5]), SPARSE if is_sparse else X, y, WEIGHTS)


@cache
def expected(name):
    return zoo.answers(fitted(name, False), NEW)


def assert_like_twin(model, name, queries=SPARSE_NEW):
    zoo.assert_same_answers(zoo.answers(model, queries), expected(name), rtol=1e-9)


@every_model
def test_sparse_queries_of_a_dense_fit(name):
    assert_like_twin(fitted(name, False), name)


@pytest.mark.parametrize("queries", [NEW, SPARSE_NEW], ids=["dense", "sparse"])
@every_model
def test_a_sparse_fit_is_its_dense_twin(name, queries):
    model = fitted(name, True)
    assert sparse.issparse(model.fit_.training.X)
    assert_like_twin(model, name, queries)


@pytest.mark.parametrize("name", zoo.ONE_OF_EACH)
def test_pickles_and_files_keep_the_rows_sparse(name, tmp_path):
    fitted(name, True).save(tmp_path / "model", training_data=True)
    for model in load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted(name, True))):
        assert sparse.issparse(model.fit_.training.X)
        assert_like_twin(model, name)


@pytest.mark.parametrize("name", ["tree", "forest", "boosted"])
def test_a_file_without_rows_takes_them_back_in_either_form(name, tmp_path):
    fitted(name, True).save(path := tmp_path / "model")
    assert_allclose(load(path).predict(SPARSE_NEW), expected(name)["predict"], rtol=1e-9)
    assert not any("training.X" in member for member in np.load(path))
    for rows in X, SPARSE:
        assert_like_twin(load(path, X=rows, y=y, sample_weight=WEIGHTS), name)
    with pytest.raises(ValueError, match="X differs"):
        load(path, X=SPARSE.tocsr()[::-1], y=y, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    "field, damage",
    [
        ("columns", lambda columns: columns + 1000),
        ("columns", lambda columns: -columns),
        ("starts", lambda starts: starts[::-1]),
        ("starts", lambda starts: starts[1:]),
        ("values", lambda values: values[1:]),
        ("values", lambda values: values + 0.5),
        ("values", lambda values: values + np.inf),
        ("width", lambda width: width + 1),
    ],
)
def test_damaged_sparse_rows_are_refused(field, damage):
    state = fitted("tree", True).__getstate__()
    state["_fit"][f"training.X.{field}"] = damage(state["_fit"][f"training.X.{field}"])
    with pytest.raises(ValueError):
        DecisionTree().__setstate__(state)


def test_warm_start_takes_either_form():
    forest = zoo.make("forest", n_estimators=5, warm_start=True, categorical_features=[5]).fit(X, y, WEIGHTS)
    forest.set_params(n_estimators=9).fit(SPARSE, y, WEIGHTS)
    assert_like_twin(forest.set_params(n_estimators=12).fit(SPARSE, y, WEIGHTS), "forest")
    with pytest.raises(ValueError, match="warm_start needs the X"):
        forest.set_params(n_estimators=13).fit(SPARSE * 2, y, WEIGHTS)


def test_refitted_leaves_and_new_calibrations(tmp_path):
    def answers(rows, new):
        tree = zoo.make("tree", max_depth=4, categorical_features=[5]).fit(rows, y)
        tree.refit_leaves(new, NEW_Y).calibrate(rows, y).save(tmp_path / "model")
        whole = load(tmp_path / "model", X=new, y=NEW_Y)
        return zoo.answers(whole, new, zoo.asked_of(whole) | {"intervals"})

    zoo.assert_same_answers(answers(SPARSE, SPARSE_NEW), answers(X, NEW), rtol=1e-9)


CALLS = {
    "label_issues": lambda model, new: explain.label_issues(model),
    "outlier_scores": lambda model, new: explain.outlier_scores(model),
    "prototypes": lambda model, new: explain.prototypes(model)["row"],
    "embed": lambda model, new: explain.embed(model, new),
    "permutation_importance": lambda model, new: explain.permutation_importance(model, return_std=True),
    "row_values": lambda model, new: explain.row_values(
        model, new, zoo.thirds(NEW_Y) if model._classifies() else NEW_Y
    ),
    "novelty": explain.novelty,
    "trees_needed": lambda model, new: explain.trees_needed(model, new, share=0.3),
    "columns of neighbours": lambda model, new: model.neighbors(new, columns=[2, 4])[["x2", "x4"]].tolist(),
    "neighbours by column": lambda model, new: model.neighbors(new, by=5)["weight"],
}


@pytest.mark.parametrize("name", ["forest", "forest classes"])
@pytest.mark.parametrize("call", CALLS)
def test_explanations(call, name):
    theirs = CALLS[call](fitted(name, False), NEW)
    for is_sparse, new in (True, SPARSE_NEW), (True, NEW), (False, SPARSE_NEW):
        assert_allclose(CALLS[call](fitted(name, is_sparse), new), theirs, rtol=1e-6, atol=1e-9)


def test_novelty_keeps_its_level_on_sparse_rows():
    rng = np.random.default_rng(0)
    chance = 1 / np.arange(2, 402)
    rows = sparse.csr_array(rng.random((3000, 400)) < chance)
    forest = RandomForest(n_estimators=40, random_state=0).fit(rows[:1500], rows[:1500, :20].sum(axis=1))
    assert 0.025 < np.mean(explain.novelty(forest, rows[1500:]) > 0.95) < 0.075
    assert np.mean(explain.novelty(forest, sparse.csr_array(rng.random((50, 400)) < 0.1)) > 0.95) > 0.9


def pixels(drawn):
    figure = drawn if isinstance(drawn, plt.Figure) else drawn.figure
    figure.set_dpi(40)
    plt.close(figure)
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.asarray(canvas.buffer_rgba())


@pytest.mark.parametrize(
    "draw",
    [
        lambda model, new: plot.plot_tree(model, highlight=new[[3]]),
        lambda model, new: plot.plot_weights(model, new[[3]], [2, 5]),
        lambda model, new: plot.plot_neighbors(model, new[[3]]),
        lambda model, new: plot.plot_prediction(model, new[[3]]),
        lambda model, new: plot.plot_intervals(model, new, NEW_Y, feature=0),
        lambda model, new: plot.plot_importance(model, "shap"),
        plot.plot_similarity,
        plot.plot_embedding,
    ],
)
def test_plots(draw):
    assert_array_equal(
        pixels(draw(fitted("forest", True), SPARSE_NEW)), pixels(draw(fitted("forest", False), NEW))
    )


@pytest.mark.parametrize("name", ["forest", "boosted"])
def test_onnx(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    fitted(name, True).to_onnx(tmp_path / "model.onnx")
    (predicted,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": NEW})
    assert_allclose(predicted, expected(name)["predict"], rtol=1e-9)


def test_copied_rows_are_noticed():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(50, 2)), np.zeros((50, 30))].repeat(2, axis=0)
    for matrix, share in (rows, 0.5), (rows > 0, 0):
        assert share_of_copies(read_training(sparse.csr_array(matrix), np.zeros(100), None, False)) == share


def test_the_imputer_refuses_a_matrix_and_fills_sparse_columns():
    with pytest.raises(TypeError, match="toarray"):
        explain.ProximityImputer().fit(SPARSE)
    frame, imputer = pd.DataFrame(X[:, :4]), explain.ProximityImputer(n_estimators=5, random_state=0)
    filled = imputer.fit_transform(frame.astype(pd.SparseDtype(float, 0)))
    assert_array_equal(filled.to_numpy(float), imputer.fit_transform(frame))


def test_a_text_pipeline():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"word{k}" for k in rng.integers(60, size=6)) for _ in range(300)]
    labels = ["word7" in text.split() for text in texts]
    model = make_pipeline(TfidfVectorizer(), zoo.make("forest classes")).fit(texts, labels)
    assert model.predict(["word7 word8", "word9 word8"]).tolist() == [True, False]


@pytest.mark.parametrize("library", ["sklearn", "lightgbm", "xgboost"])
def test_adopted_models(library):
    rows, new = (sparse.csr_matrix(np.nan_to_num(each, posinf=9, neginf=-9)) for each in (X, NEW))
    if library == "sklearn":
        theirs = RandomForestRegressor(10, random_state=0)
    elif library == "lightgbm":
        theirs = pytest.importorskip(library).LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1)
    else:
        theirs = pytest.importorskip(library).XGBRegressor(n_estimators=10, n_jobs=1)
    adopted = from_model(theirs.fit(rows, y), rows, y)
    assert sparse.issparse(adopted.fit_.training.X)
    for queries in new, new.toarray():
        assert_allclose(adopted.predict_weights(queries) @ y, theirs.predict(new), atol=1e-4)


@pytest.mark.parametrize("name", ["forest", "forest classes", "boosted", "causal", "survival"])
def test_memory_follows_the_entries(name, tmp_path):
    """As an array this table would take 1.6 GB."""
    n, d, rng = 4000, 50_000, np.random.default_rng(0)
    columns = (d * rng.random((n, 6)) ** 6).astype(int)
    rows = sparse.csr_array((rng.random(6 * n), columns.ravel(), np.arange(n + 1) * 6), (n, d))
    response = rows[:, :3].sum(axis=1) + rng.normal(size=n) / 2 - 0.5
    model = zoo.make(name, min_samples_leaf=5, n_jobs=1)
    zoo.answers(fitted(name, True), SPARSE_NEW)  # compiling takes memory too
    tracemalloc.start()
    try:
        zoo.fit(model, rows, response)
        squares = {"transposed product", "out-of-bag weights", "out-of-bag similarity"}
        zoo.answers(model, rows[:8], zoo.asked_of(model) - squares)
        explain.novelty(model, rows[:500])
        model.save(tmp_path / "model", training_data=True)
        assert len(load(tmp_path / "model").predict(rows)) == n
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6 and (tmp_path / "model").stat().st_size < 3e6
