import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from treeweights_nb.causal import CausalForest


def confounded(seed, n=2000, continuous=False):
    """The effect is 2 x1, so 1 on average, and x0 raises both the treatment and the response."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 3))
    t = (
        2 * X[:, 0] + (0.5 + X[:, 1]) * rng.normal(size=n)
        if continuous
        else rng.binomial(1, 0.2 + 0.6 * X[:, 0])
    )
    return X, 5 * X[:, 0] + 2 * X[:, 1] * t + rng.normal(size=n), t


def true_scores(X, y, t, continuous):
    """The doubly robust scores of somebody who knows how `confounded` works."""
    e = 2 * X[:, 0] if continuous else 0.2 + 0.6 * X[:, 0]
    variance = (0.5 + X[:, 1]) ** 2 if continuous else e * (1 - e)
    return 2 * X[:, 1] + (t - e) / variance * (y - 5 * X[:, 0] - 2 * X[:, 1] * t)


def small(**settings):
    return CausalForest(**{"n_estimators": 100, "random_state": 0} | settings)


@pytest.mark.parametrize("continuous", [False, True])
def test_the_average_effect_is_recovered_under_confounding(continuous):
    samples = [confounded(seed, continuous=continuous) for seed in range(20)]
    estimates, errors = np.transpose([small().fit(*sample).average_effect() for sample in samples])
    assert np.polyfit(samples[0][2], samples[0][1], 1)[0] > 1.5
    assert abs(estimates.mean() - 1) < 0.04
    assert np.mean(abs(estimates - 1) < 1.96 * errors) >= 0.85
    scores = np.array([true_scores(*sample, continuous) for sample in samples])
    assert np.sqrt(np.mean((estimates - scores.mean(axis=1)) ** 2)) < errors.mean()
    assert errors.mean() == pytest.approx(scores.std() / 2000**0.5, rel=0.15)


@pytest.mark.parametrize("sampling", ["honest_tree", "honest_forest"])
def test_effects_are_weighted_slopes(sampling):
    X, y, t = confounded(0, 400)
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": np.where(X[:, 2] < 0.1, np.nan, X[:, 1]), "c": np.where(X[:, 2] > 0.5, "u", "v")}
    )
    forest = small(sampling=sampling).fit(frame, y, t == 1, np.arange(400) % 4)
    y, t = y - forest.expected_y_, t - forest.propensity_
    for effects, W in (
        (forest.predict(frame), forest.predict_weights(frame)),
        (forest.predict(), forest.predict_weights(oob=True)),
    ):
        np.testing.assert_allclose(effects, [np.polyfit(t, y, 1, w=np.sqrt(w))[0] for w in W], atol=1e-10)
        assert not W[:, ::4].any()
    np.testing.assert_array_equal(forest.predict(return_std=True)[0], forest.predict())


def test_the_average_is_the_augmented_inverse_propensity_mean():
    X, y, t = confounded(1, 500)
    e = 0.2 + 0.6 * X[:, 0]
    forest = small().fit(X, y, t, propensity=e)
    untreated = forest.expected_y_ - e * forest.predict()
    treated = untreated + forest.predict()
    scores = treated - untreated + t * (y - treated) / e - (1 - t) * (y - untreated) / (1 - e)
    np.testing.assert_allclose(forest.average_effect(), (scores.mean(), scores.std(ddof=1) / 500**0.5))


def test_influence_is_the_derivative_of_the_effect():
    X, y, t = confounded(2, 150)
    forest = small(n_estimators=10).fit(X, y, t)
    filling = [
        tree.members[tree.start[0] : tree.start[-1]]
        for tree in (forest.trees_.select(m, m + 1) for m in range(10))
    ]
    leaves, (y, t) = forest.apply(X), forest.fit_.target.residuals(forest.fit_.training)

    def effect(c):
        w = np.zeros(150)
        for m, rows in enumerate(filling):
            near = rows[leaves[rows, m] == leaves[0, m]]
            w[near] += c[near] / len(near)
        return np.polyfit(t, y, 1, w=np.sqrt(w))[0]

    numeric = [(effect(1 + step) - effect(1 - step)) / 2e-5 for step in 1e-5 * np.eye(150)]
    np.testing.assert_allclose(forest.influence(X[:1])[0], numeric, atol=1e-7)


def test_intervals_cover_the_effects():
    X, y, t = confounded(3, 4000)
    effect, error = small(n_estimators=1000).fit(X, y, t).predict(return_std=True)
    assert np.mean((effect - 2 * X[:, 1]) ** 2) < 0.06
    assert np.mean(abs(effect - 2 * X[:, 1]) < 1.96 * error) > 0.88 and error.mean() < 0.3


def test_units_threads_zero_weights_and_pickles():
    X, y, t = confounded(4, 500)
    expected = np.array(small(n_jobs=1).fit(X, y, t).predict(X, return_std=True))
    again = pickle.loads(pickle.dumps(clone(small(n_jobs=3)).fit(X, y, t)))
    np.testing.assert_array_equal(again.predict(X, return_std=True), expected)
    for unit in (1e4, 1e-9):
        scaled = small().fit(X, unit * y, 3 + 2 * t).predict(X, return_std=True)
        np.testing.assert_allclose(scaled, expected * unit / 2, rtol=1e-6)
    padded = small().fit(np.r_[X, X], np.r_[y, y + 99], np.r_[t, t + 7], np.repeat([1, 0], 500))
    np.testing.assert_allclose(padded.predict(X, return_std=True), expected, rtol=1e-6)
    np.testing.assert_allclose(padded.average_effect(), again.average_effect())


@pytest.mark.parametrize("n_ones", [0, 2])
def test_a_nearly_constant_response_has_finite_errors(n_ones):
    X, _, t = confounded(5, 300)
    forest = small().fit(X, np.arange(300) < n_ones, t)
    assert (
        np.isfinite(forest.predict(X, return_std=True)).all() and np.isfinite(forest.average_effect()).all()
    )


def test_poor_overlap_is_reported_but_a_rare_treatment_is_not(recwarn):
    X, y, _ = confounded(6, 3000)
    small().fit(X, y, np.random.default_rng(0).random(3000) < 0.04).average_effect()
    assert not recwarn.list
    with pytest.warns(UserWarning, match="overlap") as caught:
        small().fit(X, y, X[:, 0] > 0.5)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("settings", "changes", "message"),
    [
        ({}, {"treatment": np.ones(50)}, "nothing to compare"),
        ({}, {"treatment": np.r_[np.nan, np.ones(49)]}, "treatment contains a missing"),
        ({}, {"treatment": np.arange(49)}, "treatment has 49"),
        ({}, {"treatment": ["drug", "placebo"] * 25}, "treatment must hold numbers"),
        ({}, {"treatment": np.eye(50)[:, :2]}, "one column as treatment"),
        ({}, {"y": np.eye(50)[:, :2]}, "one column as y"),
        ({}, {"propensity": 1}, "strictly between"),
        ({"sampling": "bootstrap"}, {}, "sampling must be one of"),
    ],
)
def test_bad_input(settings, changes, message):
    arguments = dict(zip(("X", "y", "treatment"), confounded(7, 50)))
    with pytest.raises(ValueError, match=message):
        small(**settings).fit(**arguments | changes)
