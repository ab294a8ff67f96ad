"""onnxruntime gives the answers of `predict` and `predict_proba`."""

import datetime as dt

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import zoo
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

from treeweights_nb import DecisionTree, GradientBoosting, RandomForest, from_model, load

pytestmark = pytest.mark.filterwarnings("ignore:.*(categories that|only once|out.of.bag)")
X, y = zoo.table(400)
queries = pd.concat([X[:100], zoo.table(200, seed=1)[0]], ignore_index=True)
queries.loc[::17, "town"], queries.loc[::19, "size"], queries.loc[::23, "size"] = "new", np.inf, -np.inf
WEIGHTS = np.random.default_rng(0).exponential(size=400) * (np.arange(400) % 9 > 0)
NEEDS_ROWS = [
    name for name in zoo.MODELS if name.endswith(("quantile", "gradient")) and "boosted" not in name
] + ["survival"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def column_for(port, values):
    """A column as the documentation says to send it."""
    if port.type == "tensor(string)":
        return values.astype(object).fillna("").to_numpy(object)[:, None]
    if values.dtype.kind in "mM":
        values = values if values.dtype.kind == "m" else values - pd.Timestamp(0, tz=values.dt.tz)
        return values.dt.total_seconds().to_numpy()[:, None]
    if port.type == "tensor(int64)":
        return values.to_numpy(np.int64)[:, None]
    return values.astype(float).to_numpy()[:, None]


def run(model, rows, path, **more):
    model.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    if isinstance(rows, np.ndarray):
        return session.run(None, {"X": rows} | more)
    ports = [port for port in session.get_inputs() if port.name not in more]
    assert [port.name for port in ports] == list(rows)
    return session.run(None, {port.name: column_for(port, rows[port.name]) for port in ports} | more)


def assert_agrees(model, rows, path, **more):
    found = run(model, rows, path, **{name: value.reshape(len(rows), -1) for name, value in more.items()})
    expected = model.predict(rows, **more)
    assert found[0].shape == expected.shape
    if not is_classifier(model):
        return assert_allclose(found[0], expected, rtol=1e-11, atol=1e-11)
    shares = model.predict_proba(rows, **more)
    assert_allclose(found[1], shares, atol=1e-12, strict=True)
    is_clear = np.sum(shares > shares.max(axis=1, keepdims=True) - 1e-12, axis=1) == 1
    assert is_clear.mean() > 0.3
    assert_array_equal(found[0][is_clear], expected[is_clear])


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", [name for name in zoo.MODELS if name not in NEEDS_ROWS])
def test_every_kind_of_model_on_a_table_with_categories_dates_and_gaps(name, weight, path):
    model = zoo.fit(zoo.make(name), X, y, weight)
    assert_agrees(model, queries, path)
    exported = path.read_bytes()
    model.save(path)
    load(path).to_onnx(path)
    assert path.read_bytes() == exported


@pytest.mark.parametrize("name", NEEDS_ROWS)
def test_what_is_no_sum_of_leaves_is_refused_and_writes_nothing(name, path):
    with pytest.raises(
        ValueError, match="computes its (median|polynomial|survival curve) from the training rows"
    ):
        zoo.fit(zoo.make(name), X, y).to_onnx(path)
    assert not path.exists()


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("n_classes", [1, 3, 40])
def test_few_and_many_classes_with_soft_and_hard_votes(n_classes, weight, path):
    labels = y.argsort().argsort() * n_classes // len(y)
    forest = zoo.make("forest", task="Classification", min_samples_leaf=5).fit(X, labels, weight)
    assert_agrees(forest, queries, path)
    soft, hard = forest.predict(queries), forest.set_params(voting="hard").predict(queries)
    assert n_classes == 1 or (soft != hard).any()
    assert_array_equal(run(forest, queries, path)[0], hard)


@pytest.mark.parametrize(
    "settings, response",
    [
        ({"task": "Classification"}, y > 0),
        ({"task": "Classification"}, np.zeros(400)),
        ({"loss": "poisson"}, np.floor(np.exp(y))),
        ({}, 1e9 + 1e6 * y),
    ],
)
def test_links(settings, response, path):
    assert_agrees(zoo.make("boosted", **settings).fit(X, response), queries, path)


def test_one_tree_of_an_ensemble_and_a_tree_of_one_leaf(path):
    assert_agrees(zoo.make("boosted").fit(X, y).estimators_[2, 0], queries, path)
    assert_agrees(zoo.make("forest").fit(X, y, WEIGHTS).estimators_[2], queries, path)
    assert_agrees(DecisionTree(max_depth=0).fit(X, y), queries, path)


@pytest.mark.parametrize("width", [1, 3])
def test_responses_with_columns(width, path):
    assert_agrees(zoo.make("forest").fit(X, np.outer(y, range(1, width + 1)), WEIGHTS), queries, path)


@pytest.mark.parametrize("kind", [DecisionTree, GradientBoosting])
def test_thresholds_are_exact_and_gaps_differ_from_infinities(kind, path):
    values = [np.nan, -np.inf, -1e300, 1, np.nextafter(1, 2), 1 + 1e-12, np.inf]
    rows = np.tile(values, 10)[:, None]
    for response in np.arange(70) % 7, np.arange(70) % 7 == 0:
        model = kind(min_samples_leaf=1, **{"n_estimators": 3} if kind is GradientBoosting else {})
        assert len(set(model.fit(rows, response).predict(rows))) == len(set(response))
        assert_agrees(model, rows, path)


@pytest.mark.parametrize("name", ["forest", "boosted"])
def test_every_kind_of_column(name, path):
    rng = np.random.default_rng(0)
    k = rng.integers(6, size=(7, 600))
    rows = pd.DataFrame(
        {
            "size": pd.Categorical.from_codes(k[0] - 1, ["XS", "S", "M", "L", "XL"], ordered=True),
            "code": pd.Categorical(np.array([-0.0, 0.1, 7, 8, 1e6, np.nan])[k[1]]),
            "account": pd.Categorical(2**60 + k[2]),
            "when": pd.Timestamp("2024-03-30", tz="UTC") + pd.to_timedelta(k[3], "s"),
            "prediction": pd.to_timedelta(k[4], "h"),
            "städte": np.array(["Köln", "東京", "a b", "<b>", "x", None], object)[k[5]],
            "day": pd.Categorical(pd.Timestamp("2024-03-30") + pd.to_timedelta(k[6], "D")),
            "nothing": np.nan,
        }
    )
    model = zoo.make(name, n_estimators=30).fit(rows, np.sin(3 * k).sum(axis=0))
    assert model.feature_importances_[:-1].all()
    assert_agrees(model, rows.astype({"day": "M8[us]"}), path)
    assert [port.name for port in onnx.load(path).graph.output] == ["prediction_"]


def test_unnamed_numbers_are_one_input_even_if_some_are_categories(path):
    rows = np.random.default_rng(0).integers(9, size=(300, 3)) * 10.0
    for listed in None, [1]:
        model = zoo.make("forest", categorical_features=listed).fit(rows, np.sin(rows).sum(axis=1))
        assert_agrees(model, rows, path)


def test_thousands_of_levels_in_deep_trees_copy_no_subtree(path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"shop": [f"shop {k}" for k in rng.integers(3000, size=9000)], "x": rng.random(9000)})
    assert_agrees(
        RandomForest(n_estimators=2, random_state=0).fit(rows, rng.normal(size=9000)), rows[:500], path
    )
    assert path.stat().st_size < 5e6


@pytest.mark.parametrize(
    "labels, expected",
    [
        (np.array([False, True]), np.array([False, True])),
        (np.array([3, 5], np.uint8), np.array([3, 5])),
        (np.array([2.0, 4.0]), np.array([2.0, 4.0])),
        (np.array([1, 2**64 - 1], np.uint64), np.array(["1", str(2**64 - 1)], object)),
        ([dt.date(2024, 1, 1), dt.date(2024, 1, 2)], np.array(["2024-01-01", "2024-01-02"], object)),
    ],
)
def test_class_labels(labels, expected, path):
    rows = np.array([[0.0], [1.0]])
    assert_array_equal(
        run(DecisionTree("Classification").fit(rows, labels), rows, path)[0], expected, strict=True
    )


def test_the_graph_names_no_level_that_it_does_not_use(path):
    rows = pd.DataFrame({"broker": ["ALPHA", "BRAVO", "CHARLIE", "DELTA"] * 5})
    assert_agrees(DecisionTree(max_depth=1).fit(rows, rows.broker == "BRAVO"), rows, path)
    assert [name for name in rows.broker[:4] if name.encode() in path.read_bytes()] == ["BRAVO"]


@pytest.mark.parametrize(
    "settings, response, width",
    [
        ({"loss": "tweedie"}, np.floor(np.exp(y)), 1),
        ({"loss": "quantile", "quantile": [0.45, 0.5, 0.55]}, y, 3),
        ({"task": "Classification"}, y > 0, 1),
        ({"task": "Classification"}, zoo.thirds(y), 3),
    ],
)
def test_the_default_booster_with_offsets(settings, response, width, path):
    offset = np.random.default_rng(0).normal(size=(400, width)) / 3
    model = GradientBoosting(random_state=0, **settings).fit(X, response, offset=offset)
    assert_agrees(model, queries, path, offset=offset[: len(queries)])


@pytest.mark.parametrize("kind", [RandomForestRegressor, GradientBoostingRegressor])
def test_another_librarys_model_is_refused(kind, path):
    rows = np.arange(400.0)[:, None]
    with pytest.raises(ValueError, match="Only trees that this library grew"):
        from_model(kind(n_estimators=2, random_state=0).fit(rows, y), rows, y).to_onnx(path)


def test_sets_of_tens_of_thousands_of_levels_load(path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"shop": pd.Categorical(rng.integers(60_000, size=120_000))})
    assert_agrees(DecisionTree(max_depth=4).fit(rows, rng.normal(size=120_000)), rows[:5000], path)


def test_a_tree_too_deep_for_a_runtime_is_refused(path):
    rows = np.arange(5100.0)[:, None]
    assert_agrees(DecisionTree().fit(rows[:4900], np.arange(4900) % 2), rows, path)
    with pytest.raises(ValueError, match="paths of up to 5,100 tests"):
        DecisionTree().fit(rows, np.arange(5100) % 2).to_onnx(path)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_text_may_be_spelt_in_any_way_that_the_training_rows_had(dtype, path):
    rows = pd.DataFrame(
        {"deed": pd.Series(["WD ", "Cash", " cash", "CASH", "New  build", "?"] * 9, dtype=dtype)}
    )
    model = DecisionTree().fit(rows, [1, 2, 2, 2, 3, 4] * 9)
    model.save(path)
    for each in model, load(path):
        assert_agrees(each, rows, path)
