import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treeweights_nb import DecisionTree, RandomForest

LEVELS = [0.5, 0, 0.05, 0.25, 1 / 3, 0.9, 1]
SAMPLING = [{"sampling": name} for name in ("bootstrap", "subsample", "honest_tree", "honest_forest", None)]


def exact_quantile(weights, y, level):
    total = Fraction(0)
    for value, weight in sorted(zip(y[weights > 0], weights[weights > 0])):
        total += Fraction(weight)
        if total >= Fraction(level) - Fraction(1, 10**12):
            return value


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.integers(1, 150),
    st.sampled_from([*SAMPLING, {"leaf_rows": "all"}]),
    st.booleans(),
)
def test_quantiles_and_cdf_follow_exactly_from_the_weights(seed, n, sampling, weighted):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(6, size=(n, 2)), rng.normal(size=n).round(seed % 3)
    w = np.append(1, 10.0 ** rng.integers(-6, 7, n - 1) * (rng.random(n - 1) < 0.8)) if weighted else None
    forest = RandomForest("Quantile", n_estimators=1 + seed % 7, random_state=seed, **sampling).fit(X, y, w)
    W, quantiles = forest.predict_weights(X[:5]), forest.predict(X[:5], quantile=LEVELS)
    np.testing.assert_array_equal(quantiles, [[exact_quantile(row, y, q) for q in LEVELS] for row in W])
    np.testing.assert_array_equal(forest.predict(X[:5]), quantiles[:, 0])
    assert np.all(np.diff(quantiles[:, np.argsort(LEVELS)]) >= 0)
    limits = np.sort([-np.inf, np.inf, 0.05, *y])
    cdf = forest.predict_cdf(X[:5], limits)
    np.testing.assert_allclose(cdf, W @ (y[:, None] <= limits), atol=1e-13)
    assert np.all(np.diff(cdf) >= 0) and np.all(cdf[:, 0] == 0) and np.all(cdf[:, -1] == 1)


@pytest.mark.parametrize("n", [12, 300_000])
def test_the_median_of_equal_weights_is_the_lower_middle(n):
    y = np.random.default_rng(0).permutation(n) + 1
    forest = RandomForest("Quantile", n_estimators=7, sampling=None).fit(np.zeros(n), y, np.full(n, 0.1))
    np.testing.assert_array_equal(
        forest.predict([0], quantile=[0.25, 0.5, 0.75]), [[n / 4, n / 2, 3 * n / 4]]
    )


def test_row_order_does_not_matter():
    rng = np.random.default_rng(0)
    X, y, order = rng.normal(size=(300, 2)), rng.integers(5, size=300), rng.permutation(300)
    first, second = (
        DecisionTree("Quantile", random_state=0).fit(X[rows], y[rows]).predict(X, quantile=LEVELS)
        for rows in (slice(None), order)
    )
    np.testing.assert_array_equal(first, second)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    X = rng.uniform(size=(8000, 2))
    return X, 3 * X[:, 1] + (0.1 + X[:, 0]) * rng.normal(size=8000)


@pytest.mark.parametrize("leaf_rows", ["sample", "all"])
def test_out_of_bag_medians(data, leaf_rows):
    X, y = (part[:80] for part in data)
    with pytest.warns(UserWarning, match="every tree's sample"):
        forest = RandomForest("Quantile", n_estimators=4, leaf_rows=leaf_rows, oob_score=True, random_state=0)
        W = forest.fit(X, y).predict_weights(oob=True)
    expected = [np.nan if np.isnan(row).any() else exact_quantile(row, y, 0.5) for row in W]
    np.testing.assert_array_equal(forest.oob_prediction_, expected)


def test_a_forests_trees_have_their_own_quantiles(data):
    X, y = (part[:200] for part in data)
    tree = RandomForest("Quantile", n_estimators=3, random_state=0).fit(X, y).estimators_[2]
    np.testing.assert_array_equal(
        tree.predict(X), [exact_quantile(row, y, 0.5) for row in tree.predict_weights(X)]
    )


def test_samples_follow_the_weights_and_keep_outputs_together():
    y = np.column_stack([[3, 1, 2, 4], [30, 10, 20, 40]])
    draws = DecisionTree().fit(np.zeros(4), y, [1, 0, 3, 6]).sample([0, 0], 20_000, random_state=0)
    np.testing.assert_array_equal(draws[..., 1], 10 * draws[..., 0])
    np.testing.assert_allclose(
        np.bincount(draws[1, :, 0].astype(int)) / 20_000, [0, 0, 0.3, 0.1, 0.6], atol=0.01
    )
    assert not np.array_equal(draws[0], draws[1])


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_a_quantiles_standard_error_is_never_zero(level):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=1000)
    for y in rng.poisson(np.exp(2 * x - 1)), x + rng.normal(size=1000):
        forest = RandomForest("Quantile", sampling="honest_tree", min_samples_leaf=20, random_state=0).fit(
            x, y
        )
        errors = forest.predict(x[:100], quantile=level, return_std=True)[1]
        assert not (errors <= 0).any() and (np.isnan(errors).mean() > 0.5) == (level == 0.999)


def test_shapes_threads_and_pickles(data):
    X, y = data[0][:3000], np.c_[data[1], -data[1]][:3000]

    def answers(forest):
        return [
            forest.predict(X),
            forest.predict(X, quantile=[0.1, 0.2, 0.3]),
            forest.predict_cdf(X, 0.5),
            forest.predict_interval(X),
            forest.sample(X, 4, random_state=0),
        ]

    one, many = (RandomForest("Quantile", n_jobs=n_jobs, random_state=0).fit(X, y) for n_jobs in (1, 3))
    size, expected = len(pickle.dumps(one)), answers(one)
    assert [answer.shape[1:] for answer in expected] == [(2,), (2, 3), (2,), (2, 2), (4, 2)]
    assert len(pickle.dumps(one)) < 1.01 * size
    for answer, other in zip(expected, answers(pickle.loads(pickle.dumps(many)))):
        np.testing.assert_array_equal(answer, other)


def test_a_constant_response_has_an_interval_of_no_width():
    np.testing.assert_array_equal(
        RandomForest().fit(np.arange(50), np.full(50, 2)).predict_interval([1]), [[2, 2]]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.predict([0], quantile=90), "between 0 and 1"),
        (lambda f: f.predict([0], quantile=[0.5, np.nan]), "between 0 and 1"),
        (lambda f: f.predict([0], quantile="median"), "flat list"),
        (lambda f: f.predict([0], quantile=[]), "flat list"),
        (lambda f: f.predict([0], quantile=0.5, order=1), "only one"),
        (lambda f: f.predict([0], order=1), "task='Gradient'"),
        (lambda f: f.predict_interval([0], 1), "level must"),
        (lambda f: f.predict_interval([0], 0.99), "at least 99 out-of-bag rows"),
        (lambda f: f.set_params(sampling=None).fit([0, 1], [0, 1]).predict_interval([0]), "out of bag"),
        (lambda f: f.sample([0], 0), "n_samples"),
        (lambda f: f.influence([0]), "median"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call(RandomForest("Quantile").fit(np.arange(30), np.arange(30)))


def test_classifiers_lack_the_methods():
    names = ("predict_cdf", "sample", "predict_interval", "predict_local_linear")
    assert not any(hasattr(RandomForest("Classification"), name) for name in names)
    assert all(hasattr(RandomForest("quantile"), name) for name in names)
