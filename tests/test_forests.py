"""Trees and forests on the inputs that break other libraries, and on bad ones."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from treeweights_nb import DecisionTree, RandomForest

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 16))
y = X[:, 0] + np.sin(3 * X[:, 1]) + rng.normal(size=400) / 3
labels = np.digitize(y, [-1, 1])


def forest(task="Regression", **settings):
    return RandomForest(task, **{"n_estimators": 30, "random_state": 0} | settings)


def tree(task="Regression", **settings):
    return DecisionTree(task, **{"random_state": 0} | settings)


both = pytest.mark.parametrize("make", [tree, forest])


@pytest.mark.parametrize(
    "x",
    [
        [1.0, np.nextafter(1, 2)],
        [0, 1e-7],
        [0, 5e-324],
        [1.7e308, 1.79e308],
        [-1.7e308, 1.7e308],
        1.7e9 + np.arange(400),
    ],
    ids=lambda x: str(x[1]),
)
def test_any_two_floats_are_told_apart(x):
    for model in (tree(), forest(sampling=None, n_estimators=2), tree("Classification")):
        assert_array_equal(model.fit(x, np.arange(len(x))).predict(x), np.arange(len(x)))


@both
@pytest.mark.parametrize("scale, shift", [(1e-9, 0), (1e100, 0), (1, 1e9)])
def test_units_of_y_do_not_matter(make, scale, shift):
    exact = np.round(y * 2**20) / 2**20  # so that the shift loses nothing
    plain, moved = make().fit(X, exact), make().fit(X, exact * scale + shift)
    assert_array_equal(moved.apply(X), plain.apply(X))
    assert_allclose(moved.predict(X), plain.predict(X) * scale + shift, rtol=1e-14, atol=1e-14 * scale)


def test_missing_values_take_a_learned_direction_or_the_heavier_child():
    assert_array_equal(
        tree().fit([0, 0, 0, np.nan, np.nan], [0, 0, 0, 1, 1]).predict([0, 7, np.nan]), [0, 0, 1]
    )
    for label in (0, 1):
        x = [1, 2, 3, 4, 5, 6, np.nan]
        assert (
            tree("Classification", max_depth=1).fit(x, [0, 0, 0, 1, 1, 1, label]).predict([np.nan]) == label
        )
        assert tree().fit([1, 2], [0, 1], sample_weight=[1.5, 1 + label]).predict([np.nan]) == label


@both
def test_an_unseen_category_is_missing_alone_and_in_a_batch(make):
    frame = pd.DataFrame({"town": np.array(["a", "b", "c", None])[labels + (X[:, 5] > 1)], "x": X[:, 0]})
    model = make().fit(frame, y)
    new = pd.DataFrame({"x": 0.3, "town": ["zzz", None, "b"]})
    batch = model.predict(new)
    assert batch[0] == batch[1]
    assert_array_equal([model.predict(new.iloc[[i]])[0] for i in range(3)], batch)
    with pytest.raises(ValueError, match="town"):
        model.predict(new[["x"]])


def test_thousands_of_levels_are_learned_and_identifiers_are_not():
    level = rng.integers(2000, size=40_000)
    effect = rng.normal(size=2000)
    frame = pd.DataFrame({"level": pd.Categorical(level), "id": pd.Categorical(np.arange(40_000))})
    model = forest(min_samples_leaf=5, n_estimators=10).fit(
        frame[:30_000], (effect[level] + rng.normal(size=40_000))[:30_000]
    )
    assert np.mean((model.predict(frame[30_000:]) - effect[level[30_000:]]) ** 2) < 0.15


@both
@pytest.mark.parametrize(
    "task, rows, response",
    [
        ("Classification", X, np.full(400, "only")),
        ("Classification", X[:1], np.array([True])),
        ("Regression", X[:1], np.array([2.5])),
        ("Regression", X, np.full(400, 0.5)),
    ],
)
def test_trees_that_never_split(make, task, rows, response):
    model = make(task).fit(rows, response)
    assert_array_equal(model.predict(X[:3]), response[[0, 0, 0]])
    assert_allclose(model.predict_weights(X[:3]).sum(axis=1), 1)
    assert_allclose(model.similarity(X[:3]), 1)
    assert not model.feature_importances_.any()


@pytest.mark.parametrize(
    "settings", [{}, {"sampling": "subsample"}, {"leaf_rows": "all", "min_samples_leaf": 0.02}]
)
@pytest.mark.parametrize("task", ["Regression", "Classification"])
def test_rows_of_zero_weight_are_as_if_absent(settings, task):
    weight = rng.integers(3, size=400) / 2
    kept, response = weight > 0, y if task == "Regression" else labels
    settings = settings | {"class_weight": None if task == "Regression" else "balanced", "n_estimators": 100}
    whole = forest(task, **settings).fit(X, response, weight)
    part = forest(task, **settings).fit(X[kept], response[kept], weight[kept])
    W = whole.predict_weights(X)
    assert not W[:, ~kept].any()
    assert_allclose(W[:, kept], part.predict_weights(X), atol=1e-14)
    assert whole.oob_score_ == pytest.approx(part.oob_score_)


def test_sqrt_of_sixteen_columns_is_four():
    """Column 0 wins whenever it is drawn, which is 4 times in 16."""
    model = forest(n_estimators=4000, max_depth=1, max_features="sqrt", sampling=None).fit(X, X[:, 0])
    assert np.mean(model.trees_.column[model.trees_.roots[:-1]] == 0) == pytest.approx(4 / 16, abs=0.02)


def test_constant_columns_do_not_use_up_the_draw():
    padded = np.c_[np.ones((400, 30)), X[:, 0]]
    assert_array_equal(tree(max_features=1).fit(padded, y).predict(padded), y)


def test_each_tree_keeps_to_its_subspace():
    used = [
        frozenset(np.flatnonzero(t.feature_importances_))
        for t in forest(max_features_per_tree=3).fit(X, y).estimators_
    ]
    assert {len(columns) for columns in used} == {3} and len(set(used)) > 20


@both
def test_a_second_fit_is_a_fresh_one_and_owns_its_data(make):
    model = make(max_features=0.5, min_samples_leaf=0.01)
    settings, rows, response = model.get_params(), X.copy(), y.copy()
    model.fit(X[:20, :3], y[:20]).fit(rows, response)
    rows[:], response[:] = 0, 0
    fresh = make(max_features=0.5, min_samples_leaf=0.01).fit(X, y)
    assert model.get_params() == settings
    assert_array_equal(model.predict_weights(), fresh.predict_weights())
    assert_array_equal(model.influence(X[:2]), fresh.influence(X[:2]))


def test_warm_start_continues_the_same_forest_and_refuses_other_data():
    model = forest(n_estimators=10, warm_start=True).fit(X, y).set_params(n_estimators=30)
    with pytest.raises(ValueError, match="first fit"):
        model.fit(X[::-1], y[::-1])
    assert_array_equal(model.fit(X, y).predict_weights(X), forest().fit(X, y).predict_weights(X))
    with pytest.raises(ValueError, match="cannot remove"):
        model.set_params(n_estimators=5).fit(X, y)


def test_a_joblib_backend_grows_the_same_forest():
    with joblib.parallel_config(backend="loky"):
        remote = forest(n_estimators=4, n_jobs=2).fit(X, y)
    assert_array_equal(remote.predict(X), forest(n_estimators=4).fit(X, y).predict(X))


def test_progress_bar(capsys):
    forest().fit(X, y)
    assert capsys.readouterr().err == ""
    forest(verbose=True).fit(X, y)
    assert "30/30" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name, value",
    [
        ("task", "Ranking"), ("criterion", "gini"), ("criterion", "best"), ("criterion", 3), ("n_estimators", 0),
        ("n_estimators", 2.5), ("n_estimators", 10**12), ("max_depth", -1), ("min_samples_split", 1),
        ("min_samples_leaf", 0), ("min_samples_leaf", 1.5), ("max_leaf_nodes", 1), ("min_impurity_decrease", np.nan),
        ("max_features", 17), ("max_features", "half"), ("max_features", True), ("ccp_alpha", -1),
        ("class_weight", "balanced"), ("sampling", "jackknife"), ("max_samples", 0), ("max_samples", 1.5),
        ("honest_fraction", 1), ("leaf_rows", "some"), ("max_features_per_tree", 0), ("voting", "loud"),
        ("oob_score", "yes"), ("random_state", -1), ("n_jobs", 0), ("verbose", "loud"),
    ],
)  # fmt: skip
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        forest(**{name: value}).fit(X, y)


@both
@pytest.mark.parametrize(
    "arguments, cause",
    [
        ((X, y, np.zeros(400)), "zero"),
        ((X, y, np.r_[-1, np.ones(399)]), "negative"),
        ((X, np.r_[np.nan, y[1:]]), "NaN|missing"),
        ((X, y[1:]), "399"),
        ((X[:0], y[:0]), "0 sample|no rows"),
        ((X[:, :, None], y), "1 or 2 dimensions"),
        ((X, y * 1e130, np.full(400, 1e200)), "float64"),
    ],
)
def test_bad_data_is_named_and_loses_nothing(make, arguments, cause):
    model = make().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=cause):
        model.fit(*arguments)
    assert_array_equal(model.predict(X), before)


@both
def test_bad_calls_are_named(make):
    with pytest.raises(NotFittedError):
        make().predict_weights()
    model = make().fit(X, y)
    with pytest.raises(ValueError, match="16 features"):
        model.predict(X[:, :3])
    with pytest.raises(ValueError, match="top_k"):
        model.predict_weights(top_k=0)
    for flag in ("sparse", "scale", "oob"):
        with pytest.raises(ValueError, match=flag):
            model.predict_weights(**{flag: "no"})
    with pytest.raises(ValueError, match="training rows"):
        model.predict_weights(X, oob=True)
    assert not hasattr(model, "predict_proba")
