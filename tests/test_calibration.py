"""Intervals and sets keep their word, measured over seeds."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from treeweights_nb import DecisionTree, RandomForest, load
from treeweights_nb.fitted.calibration import Scores
from treeweights_nb.forest.fit import ForestFit

SAMPLING = [{"sampling": name} for name in ("bootstrap", "subsample", "honest_tree", "honest_forest")]


def noisy(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 2))
    return X, 3 * X[:, 1] + (0.1 + X[:, 0]) * rng.normal(size=n)


def misses(bounds, y, weight=None):
    """The shares below and above."""
    return np.average([y < bounds[:, 0], y > bounds[:, 1]], axis=1, weights=weight)


@pytest.mark.parametrize("options", [*SAMPLING, {"leaf_rows": "all"}, {"task": "Quantile"}], ids=str)
def test_intervals_cover_and_widen_with_the_noise(options):
    (X, y), (X_new, y_new) = noisy(1, 4000), noisy(2, 4000)
    forest = RandomForest(min_samples_leaf=10, random_state=0, **options).fit(X, y)
    for level in (0.5, 0.9):
        bounds = forest.predict_interval(X_new, level)
        assert 1 - misses(bounds, y_new).sum() == pytest.approx(level, abs=0.03)
    width = np.diff(bounds)[:, 0]
    assert width[X_new[:, 0] > 0.8].mean() > 2.5 * width[X_new[:, 0] < 0.2].mean()


def test_each_tail_of_a_skewed_response_misses_its_share_and_none_is_negative():
    found = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.uniform(size=(4000, 3))
        y = rng.lognormal(2 * X[:, 0], 1)
        forest = RandomForest(random_state=seed).fit(X[:1500], y[:1500])
        found.append(misses(forest.predict_interval(X[1500:]), y[1500:]))
        assert forest.predict_interval(X[1500:], 0.995).min() >= 0
    assert np.mean(found, axis=0) == pytest.approx([0.05, 0.05], abs=0.012)


@pytest.mark.parametrize("design", ["unrelated", "rare and noisy"])
def test_intervals_cover_by_weight(design):
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, rare = rng.normal(size=(8000, 3)), (rng.random(8000) < 0.05) & (design != "unrelated")
        y = X[:, 0] + rng.normal(size=8000) * (1 + 3 * rare)
        weight = rng.lognormal(size=8000) if design == "unrelated" else 1 + 18 * rare
        forest = RandomForest(random_state=seed).fit(X[:2000], y[:2000], weight[:2000])
        found.append(misses(forest.predict_interval(X[2000:]), y[2000:], weight[2000:]).sum())
    assert 0.08 < np.mean(found) < 0.12


@pytest.mark.parametrize("n", [12, 40, 200])
def test_calibrate_holds_its_level_on_few_rows(n):
    model, (X_new, y_new) = DecisionTree(max_depth=3).fit(*noisy(0, 500)), noisy(1, 500)
    found = [
        misses(model.calibrate(*noisy(2 + seed, n)).predict_interval(X_new), y_new).sum()
        for seed in range(150)
    ]
    assert np.mean(found) == pytest.approx(0.1, abs=0.025)


def test_calibrate_follows_a_drift_and_is_stored_until_the_next_fit(tmp_path):
    (X, y), (recent, y_recent), (X_new, y_new) = (noisy(seed, 2000) for seed in range(3))
    forest = RandomForest(random_state=0).fit(X, y)
    predicted, before = forest.predict(X_new), forest.predict_interval(X_new)
    after = forest.calibrate(recent, y_recent + 2).predict_interval(X_new)
    assert misses(before, y_new + 2).sum() > 0.5 and misses(after, y_new + 2) == pytest.approx(0.05, abs=0.02)
    assert_array_equal(forest.predict(X_new), predicted)
    forest.save(tmp_path / "forest")
    for twin in load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest)):
        assert_array_equal(twin.predict_interval(X_new), after)
    assert_array_equal(forest.fit(X, y).predict_interval(X_new), before)


def test_a_bounded_number_of_rows_calibrates(monkeypatch):
    asked, predict_unseen = [], ForestFit.predict_unseen
    monkeypatch.setattr(
        ForestFit,
        "predict_unseen",
        lambda fit, rows, *more: asked.append(len(rows)) or predict_unseen(fit, rows, *more),
    )
    forest = RandomForest(n_estimators=20, max_depth=4).fit(*noisy(0, 50_000))
    for level in 0.5, 0.9:
        forest.predict_interval([0.5, 0.5], level)
    assert asked == [10_000]


def test_thinned_scores_give_the_rank_or_a_slightly_safer_one():
    scores = Scores.of(np.random.default_rng(0).permutation(9999) + 1.0, np.ones(9999), np.arange(9999))
    for level in 0.5, 0.8, 0.9, 0.99, 0.9999:
        assert 0 <= scores.bound(level) - round(level * 10_000) <= (1 - level) * 50


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_sets_cover_each_class_and_marginal_ones_the_whole(class_weight):
    by_class, marginal = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        y = rng.choice(3, 6000, p=[0.8, 0.15, 0.05])
        X, truth = rng.normal(size=(6000, 3)) + np.eye(3)[y], np.eye(3, dtype=bool)[y[3000:]]
        forest = RandomForest(
            "Classification", min_samples_leaf=5, class_weight=class_weight, random_state=seed
        )
        forest.fit(X[:3000], y[:3000])
        by_class.append((forest.predict_set(X[3000:]) & truth).sum(axis=0) / truth.sum(axis=0))
        marginal.append(forest.predict_set(X[3000:], by_class=False)[truth].mean())
    assert np.mean(by_class, axis=0) == pytest.approx(0.91, abs=0.025)
    assert np.mean(marginal) == pytest.approx(0.9, abs=0.015)


def test_default_forests_rule_a_rare_class_out_where_it_is_unlikely(tmp_path):
    found = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(8000, 3))
        y = rng.random(8000) < 1 / (1 + np.exp(5 - 2 * X[:, 0]))
        forest = RandomForest("Classification", random_state=seed).fit(X[:4000], y[:4000])
        sets = forest.predict_set(X[4000:])
        found.append([sets[y[4000:], 1].mean(), sets[~y[4000:], 0].mean(), sets[:, 1].mean()])
    rare, common, kept = np.mean(found, axis=0)
    assert rare > 0.88 and common > 0.88 and kept < 0.45
    forest.calibrate(X[4000:], y[4000:]).save(tmp_path / "forest")
    assert_array_equal(load(tmp_path / "forest").predict_set(X), forest.predict_set(X))


def test_intervals_cover_on_a_discrete_table():
    found = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.integers(4, size=(9000, 3))
        y = X[:, 0] + rng.normal(size=9000)
        found.append(
            misses(
                RandomForest(n_estimators=300, random_state=seed)
                .fit(X[:4000], y[:4000])
                .predict_interval(X[4000:]),
                y[4000:],
            ).sum()
        )
    assert np.mean(found) == pytest.approx(0.1, abs=0.012)


def test_a_class_that_calibration_lacks_is_never_ruled_out():
    x, labels = np.arange(90.0), np.repeat(["a", "b", "c"], 30)
    tree = DecisionTree("Classification").fit(x, labels).calibrate(x[30:], np.char.upper(labels[30:]))
    assert tree.predict_set([45, 75]).tolist() == [[True, True, False], [True, False, True]]
    with pytest.raises(ValueError, match=r"\['d'\], which the model was not fitted on"):
        tree.calibrate([1, 2], ["a", "d"])
