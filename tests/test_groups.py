"""Rows of one group are drawn, left out and counted together."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from treeweights_nb import CausalForest, RandomForest


def panel(seed, n_groups, size=10):
    """Features and a response that are mostly the group's own."""
    rng, groups = np.random.default_rng(seed), np.arange(n_groups).repeat(size)
    X = rng.normal(size=(n_groups, 3))[groups] + rng.normal(size=(len(groups), 3)) / 50
    return X, X[:, 0] + rng.normal(size=n_groups)[groups] + rng.normal(size=len(groups)) / 3, groups


@pytest.mark.parametrize("sampling", ["bootstrap", "subsample", "honest_tree", "honest_forest"])
def test_groups_are_drawn_and_divided_whole(sampling):
    X, y, groups = panel(0, 40, 5)
    order = np.random.default_rng(0).permutation(200)
    forest = RandomForest(n_estimators=8, sampling=sampling, random_state=0).fit(
        X[order], y[order], groups=groups[order]
    )
    trees = forest.trees_
    for rows in [*forest.estimators_samples_, *np.split(trees.members, trees.start[trees.roots[1:-1]])]:
        counts = np.bincount(order[rows], minlength=200).reshape(40, 5)
        assert (counts == counts[:, :1]).all() and 0 < np.count_nonzero(counts) < 200
    assert {len(rows) for rows in forest.estimators_samples_} == {200 if sampling == "bootstrap" else 100}


def test_labels_of_any_type_give_the_same_forest_and_single_rows_are_no_groups():
    X, y, groups = panel(0, 20)

    def fitted(groups):
        return RandomForest(n_estimators=30, random_state=0).fit(X, y, groups=groups).oob_prediction_

    for labels in [f"id {99 - g}" for g in groups], pd.Series(groups * 1.5), pd.Categorical(-groups):
        assert_array_equal(fitted(labels), fitted(groups))
    assert_array_equal(fitted(np.arange(200)[::-1]), fitted(None))


@pytest.mark.parametrize("leaf_rows", ["sample", "all"])
def test_out_of_bag_results_speak_of_new_groups(leaf_rows):
    gaps, coverage = [], []
    for seed in range(8):
        X, y, groups = panel(seed, 800, 5)
        forest = RandomForest(leaf_rows=leaf_rows, random_state=seed).fit(
            X[:2000], y[:2000], groups=groups[:2000]
        )
        low, high = forest.predict_interval(X[2000:]).T
        gaps.append(forest.oob_score_ - forest.score(X[2000:], y[2000:]))
        coverage.append(np.mean((low <= y[2000:]) & (y[2000:] <= high)))
    assert abs(np.mean(gaps)) < 0.05 and 0.88 < np.mean(coverage) < 0.92


def test_standard_errors_match_the_spread_over_panels():
    means, errors = [], []
    for seed in range(60):
        rng, groups = np.random.default_rng(seed), np.arange(100).repeat(8)
        x, y = (
            rng.random(100)[groups] + rng.random(800) / 20,
            rng.normal(size=100)[groups] + rng.normal(size=800) / 2,
        )
        forest = RandomForest(
            n_estimators=300, sampling="honest_tree", min_samples_leaf=30, random_state=seed
        )
        mean, error = forest.fit(x, y, groups=groups).predict(np.linspace(0.2, 0.8, 7), return_std=True)
        means, errors = [*means, mean], [*errors, error]
    assert np.sqrt(np.mean(np.square(errors)) / np.var(means)) == pytest.approx(1, abs=0.15)


@pytest.mark.filterwarnings("ignore:.*overlap")
@pytest.mark.parametrize("describes_clusters", [False, True])
def test_effects_of_clusters_randomised_as_wholes_are_covered(describes_clusters):
    groups, results = np.arange(50).repeat(12), []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(50, 3))[groups] if describes_clusters else rng.normal(size=(600, 3))
        treated = rng.integers(2, size=50)[groups]
        y = treated + rng.normal(size=50)[groups] + rng.normal(size=600)
        forest = CausalForest(n_estimators=50, random_state=seed).fit(X, y, treated, groups=groups)
        results.append(forest.average_effect())
    estimates, errors = np.transpose(results)
    assert abs(estimates.mean() - 1) < 0.1 and np.mean(abs(estimates - 1) < 1.96 * errors) >= 0.92


def test_copies_of_continuous_rows_are_pointed_out_unless_they_are_groups():
    X, y, _ = panel(0, 100, 1)
    rows = np.tile(np.arange(100), 2)
    for ask in (lambda forest: forest.oob_score_), (lambda forest: forest.predict_interval(X)):
        with pytest.warns(UserWarning, match="50% of the training rows are exact copies.*groups="):
            ask(RandomForest(random_state=0).fit(X[rows], y[rows]))
        with warnings.catch_warnings(action="error"):
            ask(RandomForest(random_state=0).fit(X[rows], y[rows], groups=rows))
            ask(RandomForest(random_state=0).fit(X[rows].round(), y[rows]))
    with pytest.warns(UserWarning, match="exact copies"):
        CausalForest(n_estimators=50).fit(X[rows], y[rows], rows % 2, propensity=0.5)


def test_metadata_routing_passes_groups_on():
    X, y, groups = panel(0, 30)
    expected = RandomForest(n_estimators=20, random_state=0).fit(X, y, groups=groups).predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        forest = RandomForest(n_estimators=20, random_state=0).set_fit_request(groups=True)
        search = GridSearchCV(make_pipeline(forest), {"randomforest__max_depth": [None]}, cv=GroupKFold(3))
        assert_array_equal(search.fit(X, y, groups=groups).predict(X), expected)


def test_warm_start_needs_the_same_groups():
    X, y, groups = panel(0, 10)
    forest = RandomForest(n_estimators=2, warm_start=True).fit(X, y, groups=groups)
    with pytest.raises(ValueError, match="groups of the first fit"):
        forest.set_params(n_estimators=4).fit(X, y, groups=np.roll(groups, 1))
