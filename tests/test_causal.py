import pickle

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from scipy.stats import linregress
from sklearn.base import clone

from treeweights_nb import load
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
    samples = [confounded(seed, 500, continuous) for seed in range(200)]
    forest = small(n_estimators=40, min_samples_leaf=20)
    estimates, errors = np.transpose([forest.fit(*sample).average_effect() for sample in samples])
    assert np.polyfit(samples[0][2], samples[0][1], 1)[0] > 1.5
    assert abs(estimates.mean() - 1) < 0.04
    assert 0.92 <= np.mean(abs(estimates - 1) < 1.96 * errors) <= 0.97
    scores = np.array([true_scores(*sample, continuous) for sample in samples])
    assert np.sqrt(np.mean((estimates - scores.mean(axis=1)) ** 2)) < errors.mean()
    assert errors.mean() == pytest.approx(scores.std() / 500**0.5, rel=0.15)


@pytest.mark.parametrize("sampling", ["honest_tree", "honest_forest"])
def test_effects_are_weighted_slopes(sampling):
    X, y, t = confounded(0, 400)
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": np.where(X[:, 2] < 0.1, np.nan, X[:, 1]), "c": np.where(X[:, 2] > 0.5, "u", "v")}
    )
    forest = small(sampling=sampling, local_linear=False).fit(frame, y, t == 1, np.arange(400) % 4)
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


def three_arms(seed, n=1500):
    """Against arm a, b has the effect 3 x1 and c the effect -1; x0 makes c likelier."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 3))
    chances = np.column_stack([0.5 - 0.3 * X[:, 0], np.full(n, 0.3), 0.2 + 0.3 * X[:, 0]])
    arm = (rng.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    y = 4 * X[:, 0] + 3 * X[:, 1] * (arm == 1) - (arm == 2) + rng.normal(size=n) / 2
    return X, y, np.array(["a", "b", "c"])[arm], chances


def encouraged(seed, n=1500):
    """The effect is 4 x1. The keen take the treatment and do well anyway; the instrument moves half the rows."""
    rng = np.random.default_rng(seed)
    X, keen = rng.uniform(size=(n, 3)), rng.uniform(size=n)
    z = rng.binomial(1, 0.3 + 0.4 * X[:, 0])
    t = keen > 0.75 - 0.5 * z
    return X, 2 * X[:, 0] + 4 * X[:, 1] * t + 2 * keen + rng.normal(size=n) / 3, t, z


def fitted_design(kind, n=1500, **settings):
    """A forest, the arguments of its fit, and the centred response, treatment and instrument."""
    weight, more = 1 + np.arange(n) % 3, {}
    if kind == "arms":
        X, y, t, _ = three_arms(0, n)
    elif kind == "instrument":
        X, y, t, more["instrument"] = encouraged(0, n)
    else:
        X, y, t = confounded(0, n, continuous=True)
    data = {"X": X, "y": y, "treatment": t, "sample_weight": weight} | more
    forest = small(**settings).fit(**data)
    assert not forest.fit_.target.trend.is_flat
    if kind == "arms":
        z = t = ((t[:, None] == forest.arms_) - forest.propensity_)[:, 1:]
    else:
        z = t = (t - forest.propensity_)[:, None]
    if more:
        z = (more["instrument"] - forest.fit_.target.study.expected_instrument)[:, None]
        z = z * (weight @ (z * t)) / (weight @ z**2)
    return forest, data, (y - forest.expected_y_, t, z)


def plain_effect(forest, centred, w, trend_at_point):
    """One weighted regression with a local linear term, in NumPy."""
    (y, t, z), target = centred, forest.fit_.target
    D, V = (np.column_stack([np.ones(len(y)), each, each * target.unseen_trend]) for each in (t, z))
    k = t.shape[1]
    ridge = np.diag(np.repeat([0, target.ridge], [1 + k, k]))
    theta = np.linalg.solve((V.T * w) @ D / w.sum() + ridge, (V.T * w) @ y / w.sum())
    return theta[1 : 1 + k] + theta[1 + k :] * trend_at_point


DESIGNS = ["dose", "arms", "instrument"]


@pytest.mark.parametrize("kind", DESIGNS)
def test_effects_are_one_weighted_regression(kind):
    forest, data, centred = fitted_design(kind)
    target, X = forest.fit_.target, data["X"][:20].copy()
    X[0], X[1] = np.nan, 50
    for effects, W, trend in (
        (forest.predict(X), forest.predict_weights(X), target.trend(X)),
        (forest.predict()[:20], forest.predict_weights(oob=True)[:20], target.unseen_trend),
    ):
        expected = [plain_effect(forest, centred, w, g) for w, g in zip(W, trend)]
        np.testing.assert_allclose(effects.reshape(20, -1), expected, atol=1e-9)
    np.testing.assert_array_equal(forest.predict(X[3]), forest.predict(X)[3:4])


@pytest.mark.parametrize("kind", DESIGNS)
def test_influence_is_the_derivative_of_the_effect(kind):
    forest, data, centred = fitted_design(kind, 600, n_estimators=10)
    point = data["X"][:1]
    w, trend = forest.predict_weights(point)[0], forest.fit_.target.trend(point)[0]
    ups, downs = (
        np.array([plain_effect(forest, centred, w * (1 + step), trend) for step in size * np.eye(600)])
        for size in (1e-5, -1e-5)
    )
    np.testing.assert_allclose(forest.influence(point).reshape(600, -1), (ups - downs) / 2e-5, atol=1e-7)


@pytest.mark.parametrize("kind", DESIGNS)
def test_every_design_is_saved_shipped_and_restored(kind, tmp_path):
    forest, data, _ = fitted_design(kind, 600, n_estimators=40)
    X, path = data["X"], tmp_path / "effects.npz"
    forest.save(path)
    np.testing.assert_array_equal(load(path).predict(X, return_std=True), forest.predict(X, return_std=True))
    with pytest.raises(ValueError, match="training rows"):
        load(path).average_effect()
    for whole in load(path, **data), pickle.loads(pickle.dumps(forest)):
        assert str(whole.summary()) == str(forest.summary())
    if kind == "instrument":
        with pytest.raises(ValueError, match="instrument differs"):
            load(path, **data | {"instrument": 1 - data["instrument"]})


@pytest.mark.parametrize("kind", DESIGNS)
def test_onnx_gives_the_same_effects(kind, tmp_path):
    forest, data, _ = fitted_design(kind, 600, n_estimators=20)
    X = data["X"][:50].copy()
    X[0], X[1], X[2] = np.nan, np.inf, -np.inf
    forest.to_onnx(tmp_path / "effects.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "effects.onnx").run(None, {"X": X})
    np.testing.assert_allclose(found, forest.predict(X), rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("ends", [(1.7e308, 1.79e308), (-1.7e308, 1.7e308), (1.7e9, 1.7e9 + 1), (0, 1e-7)])
def test_the_trend_takes_any_scale_and_infinite_ends(ends):
    X, y, t = confounded(0, 600)
    X[:, 1] = X[:, 1].round(2)
    moved = X.copy()
    moved[:, 1] = ends[0] * (1 - X[:, 1]) + ends[1] * X[:, 1]
    plain, awkward = (small(min_samples_leaf=20).fit(each, y, t) for each in (X, moved))
    assert not awkward.fit_.target.trend.is_flat
    assert np.std(awkward.predict() - plain.predict()) < 0.02  # a value midway between two may change sides
    X[:, 1] = np.select([X[:, 1] < 0.05, X[:, 1] > 0.95], [-np.inf, np.inf], X[:, 1])
    assert np.mean((small(min_samples_leaf=20).fit(X, y, t).predict() - plain.predict()) ** 2) < 0.05


def test_each_arm_has_its_own_effect():
    X, y, arm, chances = three_arms(1, 3000)
    truth = np.column_stack([3 * X[:, 1], np.full(3000, -1)])
    for propensity in None, chances, pd.DataFrame(chances[:, ::-1], columns=["c", "b", "a"]):
        forest = small(n_estimators=200).fit(X, y, arm, propensity=propensity)
        assert np.mean((forest.predict() - truth) ** 2) < 0.02
        assert abs(forest.propensity_ - chances).mean() < (0.03 if propensity is None else 1e-12)
    for target, rows in ("all", [arm != "", arm != ""]), ("treated", [arm == "b", arm == "c"]):
        estimate, error = forest.average_effect(target)
        assert (
            abs(estimate - [truth[rows[k], k].mean() for k in (0, 1)]) < 3 * error
        ).all() and error.max() < 0.05
    assert forest.neighbors(X[:1])["treatment"][0] == arm[forest.neighbors(X[:1])["row"][0]]


def test_labels_are_compared_with_the_first():
    X, y, t = confounded(1, 300)
    expected, words = small().fit(X, y, t).predict(X), np.array(["control", "none"])[t]
    for same in words, list(words), pl.Series(words), pd.Series(t, dtype="category"), t.astype(str):
        np.testing.assert_array_equal(small().fit(X, y, same).predict(X), expected)
    for turned in (
        pd.Categorical(words, ["none", "unused", "control"]),
        pl.Series(words, dtype=pl.Enum(["none", "control"])),
    ):
        forest = small().fit(X, y, turned)
        assert forest.arms_.tolist() == ["none", "control"] and forest.average_effect()[0] < -0.5
    assert small().fit(X, y, pd.Series(np.arange(300) % 3, dtype="category")).predict(X).shape == (300, 2)
    assert small().fit(X, y, np.arange(300) % 3).predict(X).shape == (300,)


def test_an_instrument_removes_hidden_confounding():
    X, y, t, z = encouraged(1, 4000)
    assert small().fit(X, y, t).average_effect()[0] > 2.5
    forest = small(n_estimators=300).fit(X, y, t, instrument=z)
    assert np.mean((forest.predict() - 4 * X[:, 1]) ** 2) < 0.06
    for target in "all", "overlap":
        estimate, error = forest.average_effect(target)
        assert abs(estimate - 2) < 3 * error < 0.25
    y, t, z = y - forest.expected_y_, t - forest.propensity_, z - forest.fit_.target.study.expected_instrument
    assert estimate == pytest.approx(np.cov(z, y)[0, 1] / np.cov(z, t)[0, 1])
    ((slope, error, strength),) = forest.instrument_strength()
    assert slope == pytest.approx(np.polyfit(z, t, 1)[0]) and strength == pytest.approx((slope / error) ** 2)
    assert error == pytest.approx(linregress(z, t).stderr, rel=0.1)


def test_a_weak_instrument_is_reported():
    X, y, t, z = encouraged(2, 500)
    with pytest.warns(UserWarning, match="Weak instrument"):
        small().fit(X, y, t, instrument=z[::-1])


def test_leaves_are_sized_to_a_rare_arm():
    errors, covered = [], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, t = rng.uniform(size=(1000, 3)), np.arange(1000) < 38
        truth = 4.0 * (X[:, 0] > 0.5)
        forest = small(n_estimators=300).fit(X, truth * t + rng.normal(size=1000), t)
        effect, error = forest.predict(return_std=True)
        errors.append(np.mean((effect - truth) ** 2))
        covered.append(np.mean(abs(effect - truth) < 1.96 * error))
    assert np.mean(errors) < 1 and np.mean(covered) > 0.7  # flat effects: an error of 4, and 38% covered


def test_the_defaults_beat_small_leaves_without_a_trend():
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(2000, 20)), rng.integers(2, size=2000)
    truth = X[:, 7] + np.logaddexp(0, X[:, 15])
    y = t * truth + rng.normal(size=2000)
    tuned, plain = (
        np.mean((small(n_estimators=200, **settings).fit(X, y, t).predict() - truth) ** 2)
        for settings in ({}, {"min_samples_leaf": 5, "local_linear": False})
    )
    assert tuned < plain / 2


def test_intervals_cover_the_effects():
    found = []
    for seed in range(20):
        X, y, t = confounded(seed, 1500)
        effect, error = small(n_estimators=400).fit(X, y, t).predict(X[:200], return_std=True)
        found.append((abs(effect - 2 * X[:200, 1]), error))
    misses, errors = np.hstack(found)
    assert np.mean(misses**2) < 0.03 and np.mean(misses < 1.96 * errors) >= 0.92 and errors.mean() < 0.2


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
        ({}, {"treatment": ["drug"] * 50}, "'drug', so there is nothing to compare"),
        ({}, {"treatment": ["drug", None] * 25}, "treatment contains a missing"),
        ({}, {"treatment": pd.Categorical(np.arange(50))}, "at most 20 arms"),
        ({}, {"treatment": list("abcde") * 10, "propensity": 0.2}, "a chance for each of the arms"),
        ({}, {"treatment": list("abcde") * 10, "propensity": [0.3] * 5}, "add up to 1"),
        ({}, {"treatment": list("abcde") * 10, "instrument": np.arange(50)}, "cannot tell 5 arms apart"),
        ({}, {"instrument": np.ones(50)}, "cannot move the treatment"),
        ({}, {"X": np.arange(50) % 2, "treatment": np.arange(50) % 2}, "No overlap"),
        ({"min_samples_leaf": "best"}, {}, "min_samples_leaf must be"),
        ({"local_linear": "yes"}, {}, "local_linear must be"),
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
