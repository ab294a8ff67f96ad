import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from treeweights_nb import DecisionTree, RandomForest
from treeweights_nb.targets.linear import planes_around


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (400, 3))
    y = np.column_stack([np.sin(3 * X[:, 0]) + X[:, 1], X[:, 0] ** 3]) + rng.normal(size=(400, 2)) / 10
    return X, y, rng.lognormal(size=400)


def parabola(w, x, y, at):
    rows = (w > 0) & ~np.isnan(x)
    return np.polyfit(x[rows] - at, y[rows], 2, w=np.sqrt(w[rows]))[::-1].T * [1, 1, 2]


@pytest.mark.parametrize(
    "model", [DecisionTree("Gradient"), RandomForest("Gradient", n_estimators=10, random_state=0)]
)
def test_derivatives_are_those_of_the_weighted_parabola(data, model):
    X, y, w = data
    X[::9, 0] = np.nan
    W, found = model.fit(X, y, w).predict_weights(X[:9]), model.predict(X[:9], order=[0, 1, 2])
    np.testing.assert_allclose(
        found[1:], [parabola(W[i], X[:, 0], y, X[i, 0]) for i in range(1, 9)], atol=1e-8
    )
    np.testing.assert_allclose(found[0, :, 0], W[0] @ y)
    assert np.isnan(found[0, :, 1:]).all()
    np.testing.assert_array_equal(model.predict(X[:9]), found[..., 0])
    np.testing.assert_array_equal(model.predict(X[:9], order=2), found[..., 2])


def test_out_of_bag_values_are_local_fits(data):
    X, y = data[0], data[1][:, 0]
    forest = RandomForest("Gradient", n_estimators=40, random_state=0).fit(X, y)
    expected = [parabola(w, X[:, 0], y, x)[0] for w, x in zip(forest.predict_weights(oob=True), X[:, 0])]
    np.testing.assert_allclose(forest.oob_prediction_, expected, atol=1e-9)


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1), (0, 1e-100), (0, 1e150)])
def test_the_units_of_x_do_not_matter(origin, unit):
    x = np.arange(400.0)
    tree = DecisionTree("Gradient").fit(origin + unit * x, abs(x - 200.5) * x)
    at = [origin + unit * 300]
    np.testing.assert_allclose(
        tree.predict(at, order=[0, 1, 2])[0] * [1, unit, unit**2], [29850, 399.5, 2], rtol=1e-7
    )
    np.testing.assert_allclose(
        tree.fit(origin + unit * x, 2 * x).predict_local_linear(at, ridge=0), 600, rtol=1e-7
    )


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ([1], [5], [5, 0, 0]),
        ([0.1] * 3, [1, 2, 6], [3, 0, 0]),
        ([0.1, 0.1, 1.1], [1, 3, 4], [5.8, 2, 0]),
        ([np.nan] * 2, [1, 3], [2, 0, 0]),
    ],
)
def test_too_few_distinct_values_lower_the_degree(x, y, expected):
    np.testing.assert_allclose(
        DecisionTree("Gradient").fit(x, y).predict([2], order=[0, 1, 2]), [expected], atol=1e-12
    )


def test_local_linear_without_a_ridge_is_weighted_least_squares(data):
    X, y, w = data
    forest = RandomForest(n_estimators=20, min_samples_leaf=10, random_state=0).fit(X, y, w)
    values, slopes = forest.predict_local_linear(X[:5], features=[2, 0], ridge=0, return_slopes=True)
    for i, weights in enumerate(forest.predict_weights(X[:5])):
        plane = LinearRegression().fit(X[:, [2, 0]], y, weights)
        np.testing.assert_allclose(values[i], plane.predict(X[[i]][:, [2, 0]])[0], atol=1e-9)
        np.testing.assert_allclose(slopes[i], plane.coef_, atol=1e-9)
    np.testing.assert_allclose(forest.predict_local_linear(X, ridge=1e15), forest.predict(X), atol=1e-12)


def test_local_linear_on_a_messy_frame(data):
    X, y = data[0], data[1][:, 0]
    frame = pd.DataFrame({"a": X[:, 0], "twin": X[:, 0], "b": X[:, 1], "flat": 0.1, "none": np.nan})
    frame["kind"] = np.where(X[:, 2] > 0, "up", "down")
    frame.loc[::7, "b"] = np.nan
    forest = RandomForest(n_estimators=20, min_samples_leaf=30, random_state=0).fit(frame, y)
    values, slopes = forest.predict_local_linear(frame, return_slopes=True)
    assert np.mean((values - y) ** 2) < np.mean((forest.predict(frame) - y) ** 2)
    np.testing.assert_allclose(*forest.predict_local_linear(frame, ridge=0.1, return_slopes=True)[1].T[:2])
    np.testing.assert_array_equal(slopes[:, 3:], np.zeros((400, 2)))
    np.testing.assert_array_equal(
        forest.predict_local_linear(frame, "b"), forest.predict_local_linear(frame, [2])
    )
    np.testing.assert_array_equal(forest.predict_local_linear(frame[3:4]), values[3:4])
    for features, message in (
        (["kind"], "categorical"),
        (["c"], "not a column"),
        ([9], "not a column"),
        ([], "at least one"),
    ):
        with pytest.raises(ValueError, match=message):
            forest.predict_local_linear(frame, features)
    with pytest.raises(ValueError, match="'kind' is categorical"):
        DecisionTree("Gradient").fit(frame[["kind", "a"]], y)


DESIGNS = {
    "softplus": (lambda X: np.logaddexp(0, 6 * X[:, 0]), 0.8),
    "linear": (lambda X: X[:, :4].sum(axis=1) * 2, 0.6),
    "step": (lambda X: 3.0 * (X[:, 0] > 0), 1.05),
    "flat": (lambda X: 0 * X[:, 0], 1.02),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_local_linear_is_no_worse_than_the_forest(design):
    (truth, bound), errors = DESIGNS[design], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, new = rng.uniform(-1, 1, (2, 600, 20))
        forest = RandomForest(n_estimators=50, min_samples_leaf=10, max_features=7, random_state=seed)
        forest.fit(X, truth(X) + rng.normal(size=600))
        errors.append(
            [np.mean((f(new) - truth(new)) ** 2) for f in (forest.predict_local_linear, forest.predict)]
        )
    linear, plain = np.mean(errors, axis=0)
    assert linear < bound * plain


def test_local_linear_without_bags_slopes_the_columns_that_the_splits_use(data):
    X = data[0]
    tree = DecisionTree(min_samples_leaf=40).fit(X, 3 * X[:, 1] + data[1][:, 1] / 10)
    assert tree.predict_local_linear(X, return_slopes=True)[1].any(axis=0).tolist() == [False, True, False]
    assert tree.predict_local_linear(X, ridge=0.1, return_slopes=True)[1].all()
    assert tree.predict_local_linear(X, [0, 2], return_slopes=True)[1].all()


@pytest.mark.parametrize("settings", [{}, {"leaf_rows": "all"}, {"sampling": "honest_tree"}])
@pytest.mark.parametrize("groups", [None, np.arange(400) // 4])
def test_local_linear_out_of_bag_uses_the_out_of_bag_weights(data, settings, groups):
    X, y, w = data
    forest = RandomForest(n_estimators=60, min_samples_leaf=10, random_state=0, **settings)
    W = forest.fit(X, y, w, groups=groups).predict_weights(oob=True)
    expected = [LinearRegression().fit(X, y, W[i]).predict(X[[i]])[0] for i in range(5)]
    np.testing.assert_allclose(forest.predict_local_linear(ridge=0)[:5], expected, atol=1e-9)
    assert np.mean((forest.predict_local_linear() - y) ** 2) < np.mean((forest.oob_prediction_ - y) ** 2)


def test_local_linear_influence_is_the_derivative_by_a_weight(data):
    X, y, _ = data
    near = (
        RandomForest(n_estimators=5, min_samples_leaf=10, random_state=0)
        .fit(X * [1, 50, 1], y)
        .fit_.neighbourhoods.around(X[:1])
    )
    block = near.weights().build(sparse=True)

    def planes(change):
        moved = block.copy()
        moved.data += change * ((np.arange(block.nnz) == 3) - block.data)
        return next(planes_around(near, [1, 0], moved, slice(1)))

    expected = (planes(1e-6).fit(2, 0.3) - planes(-1e-6).fit(2, 0.3))[0] / 2e-6
    for at in np.ndindex(2, 3):
        h = planes(0).influence(0.3, *at)
        assert h[3] - block.data @ h == pytest.approx(expected[at], rel=1e-5)


def test_local_linear_errors_match_the_spread_over_samples():
    points, results = np.random.default_rng(99).uniform(-1, 1, (20, 3)), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 1, (500, 3))
        forest = RandomForest(
            n_estimators=300, sampling="honest_tree", min_samples_leaf=15, random_state=seed
        )
        forest.fit(X, 2 * X[:, 0] + rng.normal(size=500), rng.uniform(0.5, 2, 500))
        found = forest.predict_local_linear(points, [0], 0.01, return_slopes=True, return_std=True)
        results.append([each.ravel() for each in found])
    values, slopes, errors, slope_errors = np.swapaxes(results, 0, 1)
    assert 0.85 < errors.mean() / values.std(axis=0, ddof=1).mean() < 1.4
    assert 0.85 < slope_errors.mean() / slopes.std(axis=0, ddof=1).mean() < 1.4
    assert np.mean(abs(values - 2 * points[:, 0]) < 1.96 * errors) > 0.9


def test_one_local_fit_does_not_copy_the_training_table():
    X = np.random.default_rng(0).random((20_000, 40))
    forest = RandomForest(n_estimators=2, min_samples_leaf=20, max_features=2, random_state=0).fit(X, X[:, 0])
    forest.predict_local_linear(X[:1])
    peaks = []
    for call in (lambda: forest.effective_sample_size(X[:1]), lambda: forest.predict_local_linear(X[:1])):
        tracemalloc.start()
        call()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < X.nbytes / 20


def test_local_linear_with_extreme_features_and_a_constant_response(data):
    X, y = data[0].copy(), data[1][:, 0]
    X[::50, 1], X[1::50, 1] = np.inf, -np.inf
    forest = RandomForest(n_estimators=20, min_samples_leaf=10, random_state=0)
    for ridge in (None, 0.1):
        assert abs(forest.fit(X, y).predict_local_linear(X, ridge=ridge)).max() < 2 * abs(y).max()
        np.testing.assert_allclose(forest.fit(X, np.full(400, 0.1)).predict_local_linear(X, ridge=ridge), 0.1)
    with pytest.raises(ValueError, match="honest"):
        forest.predict_local_linear(X, return_std=True)


def test_local_linear_is_missing_where_no_row_is_out_of_bag(data):
    forest = RandomForest(n_estimators=3, sampling="subsample", max_samples=1.0).fit(*data)
    with pytest.warns(UserWarning, match="every tree's sample"):
        assert np.isnan(forest.predict_local_linear()).all()


def test_bad_requests(data):
    tree = DecisionTree("Gradient").fit(*data)
    for order in (3, -1, 0.5, [[1]]):
        with pytest.raises(ValueError, match="order must"):
            tree.predict(data[0], order=order)
    with pytest.raises(ValueError, match="polynomial"):
        tree.influence(data[0])
