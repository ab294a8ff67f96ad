import numpy as np
import pytest

from treeweights_nb import DecisionTree, RandomForest

SCHEMES = ["honest_tree", "honest_forest"]


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(201, 2)), rng.integers(5, size=201)])
    y = X[:, 0] + X[:, 2] % 2 + rng.normal(size=201)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y, rng.lognormal(size=201) * (rng.random(201) < 0.9)


def honest(sampling, **settings):
    defaults = {"n_estimators": 61, "categorical_features": [2], "random_state": 0}
    return RandomForest(sampling=sampling, **defaults | settings)


@pytest.mark.parametrize("sampling", SCHEMES)
@pytest.mark.parametrize(
    "settings", [{}, {"max_samples": 0.9, "n_estimators": 200}, {"honest_fraction": 0.95}]
)
def test_the_law_holds_and_no_leaf_is_empty(data, sampling, settings):
    X, y, w = data
    forest = honest(sampling, **settings).fit(X, y, w)
    W = forest.predict_weights(X)
    np.testing.assert_allclose(W @ y, forest.predict(X), atol=1e-12)
    np.testing.assert_allclose(W.sum(axis=1), 1)
    np.testing.assert_allclose(forest.predict_weights(oob=True) @ y, forest.oob_prediction_, atol=1e-12)
    assert not W[:, w == 0].any()
    assert np.all(np.diff(forest.trees_.start)[forest.trees_.is_leaf] > 0)


@pytest.mark.parametrize(
    "criterion", ["squared_error", "absolute_error", "poisson", "quantile", "mmd", "partial_linear"]
)
def test_filling_rows_responses_change_no_weight(data, criterion):
    X, y = data[0], abs(data[1])
    W = honest("honest_forest", criterion=criterion).fit(X, y).predict_weights(X)
    changed = np.where(W.any(axis=0), 100 * y[::-1], y)
    assert (changed != y).sum() > 90
    np.testing.assert_array_equal(
        honest("honest_forest", criterion=criterion).fit(X, changed).predict_weights(X), W
    )


@pytest.mark.parametrize("sampling", SCHEMES)
def test_out_of_bag_excludes_both_halves(data, sampling):
    X, y, _ = data
    before = honest(sampling).fit(X, y).oob_prediction_
    for row in range(6):
        after = honest(sampling).fit(X, y + 1000 * (np.arange(len(y)) == row)).oob_prediction_
        assert after[row] == before[row] and not np.array_equal(after, before)


def test_refit_leaves_gives_the_means_of_the_new_rows(data):
    X, y, w = data
    tree = DecisionTree().fit(X, y, sample_indices=np.arange(100))
    grown, filling = tree.get_n_leaves(), np.arange(100, 201)[w[100:] > 0]
    leaves = tree.refit_leaves(X, y, sample_indices=np.arange(100, 201), sample_weight=w).apply(X)
    assert len(set(leaves[filling])) == tree.get_n_leaves() < grown
    expected = [np.average(y[filling], weights=w[filling] * (leaves[filling] == leaf)) for leaf in leaves]
    np.testing.assert_allclose(tree.predict(X), expected, atol=1e-12)


def test_refit_leaves_forgets_the_old_quantiles():
    tree = DecisionTree("Quantile", max_depth=0).fit([0, 1, 2], [1, 2, 3])
    assert tree.predict([0]) == 2
    assert tree.refit_leaves([0, 1, 2], [9, 7, 8]).predict([0]) == 8


@pytest.mark.parametrize("sampling", SCHEMES)
@pytest.mark.parametrize("unit", [1e4, 1e-9, 1e120])
def test_standard_errors_are_finite_and_scale_with_y(data, sampling, unit):
    X, y = data[0], np.zeros(201)
    y[[3, 150]] = 1
    for response in (y, data[1]):
        forest = honest(sampling, min_samples_leaf=5)
        plain, scaled = (forest.fit(X, response * u).predict(X, return_std=True)[1] for u in (1, unit))
        assert np.isfinite(plain).all() and plain.any()
        np.testing.assert_allclose(scaled / unit, plain, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("sampling", SCHEMES)
def test_the_standard_error_of_an_unsplit_forest_is_that_of_a_mean(sampling):
    y = np.random.default_rng(0).normal(size=400)
    forest = RandomForest(sampling=sampling, n_estimators=2000, random_state=0).fit(np.zeros(400), y)
    filling = y[forest.predict_weights([0])[0] > 0]
    assert forest.predict([0], return_std=True)[1] == pytest.approx(
        filling.std() / len(filling) ** 0.5, rel=0.12
    )


def test_standard_errors_for_several_outputs_and_for_classes(data):
    X, labels = data[0], data[1] > 0
    mean, std = honest("honest_tree").fit(X, np.c_[data[1], -2 * data[1]]).predict(X, return_std=True)
    np.testing.assert_allclose(std[:, 1], 2 * std[:, 0])
    forest = honest("honest_tree", task="Classification").fit(X, labels)
    shares, std = forest.predict_proba(X, return_std=True)
    np.testing.assert_array_equal(shares, forest.predict_proba(X))
    np.testing.assert_allclose(std[:, 0], std[:, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTree(), "honest_tree"),
        (honest("bootstrap"), "honest_tree"),
        (honest("honest_tree", max_samples=0.8), "at most half"),
        (honest("honest_tree", n_estimators=3), "at least 4 trees"),
        (honest("honest_tree", task="Classification"), "predict_proba"),
    ],
)
def test_standard_errors_are_refused_where_they_would_be_wrong(data, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(data[0], data[1].round()).predict(data[0], return_std=True)


@pytest.mark.parametrize(
    ("task", "asked"), [("Quantile", {"quantile": [0.2, 0.5]}), ("Gradient", {"order": [0, 1, 2]})]
)
def test_standard_errors_of_local_estimates_match_their_spread_over_data_sets(task, asked):
    def estimate(seed):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 1, (800, 2))
        y = X[:, 0] + rng.normal(size=800)
        X[::10, 0] = np.nan
        forest = RandomForest(
            task, sampling="honest_tree", n_estimators=300, min_samples_leaf=40, random_state=seed
        )
        return forest.fit(X, y).predict(np.linspace([-0.7, 0.7], [0.7, -0.7], 8), return_std=True, **asked)

    estimates, errors = np.swapaxes([estimate(seed) for seed in range(40)], 0, 1)
    np.testing.assert_allclose(errors.mean(axis=(0, 1)) / estimates.std(axis=0).mean(axis=0), 1, atol=0.25)


@pytest.mark.parametrize("task", ["Quantile", "Gradient"])
def test_local_standard_errors_on_gaps_and_constants(data, task):
    X, y, w = data
    forest = honest("honest_tree", task=task).fit(X, np.c_[y, np.ones(201)], w)
    estimates, errors = forest.predict(X, return_std=True)
    np.testing.assert_array_equal(estimates, forest.predict(X))
    assert np.all(errors[:, 0] > 0) and np.all(errors[:, 1] < 1e-15)
    with pytest.raises(ValueError, match="honest_tree"):
        forest.estimators_[0].predict(X, return_std=True)
