import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from treeweights_nb import DecisionTree, RandomForest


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
    np.testing.assert_allclose(slopes[:, 0], slopes[:, 1])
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


def test_bad_requests(data):
    tree = DecisionTree("Gradient").fit(*data)
    for order in (3, -1, 0.5, [[1]]):
        with pytest.raises(ValueError, match="order must"):
            tree.predict(data[0], order=order)
    with pytest.raises(ValueError, match="polynomial"):
        tree.influence(data[0])
