import math
import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy
from sklearn.tree import DecisionTreeRegressor

from treeweights_nb import ClassCriterion, Criterion, DecisionTree, RandomForest

NUMERIC = [
    "squared_error",
    "absolute_error",
    "poisson",
    "quantile",
    "mmd",
    "partial_linear",
    "partial_quadratic",
]


def absolute_loss(x, y, w):
    return sum(min(w @ abs(column - centre) for centre in column) for column in y.T)


def poisson_loss(x, y, w):
    mean = np.average(y, axis=0, weights=w)
    return np.sum(w @ xlogy(y, y / mean)) if mean.all() else np.inf


def polynomial_loss(degree):
    def loss(x, y, w):
        design, y = np.vander(x - x.mean(), degree + 1) * np.sqrt(w)[:, None], y * np.sqrt(w)[:, None]
        return np.sum((y - design @ np.linalg.lstsq(design, y, rcond=1e-9)[0]) ** 2)

    return loss


def best_gain(loss, X, y, w, min_leaf):
    """Every threshold of every column, with missing values on either side."""
    sides = [
        (x <= cut) | (np.isnan(x) & nan_left)
        for x in X.T
        for cut in np.unique(x)
        for nan_left in (False, True)
    ]
    allowed = [left for left in sides if min_leaf <= left.sum() <= len(y) - min_leaf]
    lowest = min(sum(loss(X[rows, 0], y[rows], w[rows]) for rows in (left, ~left)) for left in allowed)
    return loss(X[:, 0], y, w) - lowest


class Variance(Criterion):
    convex = True

    def score(self, total, weight):
        return total * total / weight


class OwnPoisson(Criterion):
    convex = True

    def score(self, total, weight):
        return total * math.log(total / weight) if total > 0 else -np.inf


LOSSES = [
    ("absolute_error", absolute_loss),
    ("poisson", poisson_loss),
    ("partial_linear", polynomial_loss(1)),
    ("partial_quadratic", polynomial_loss(2)),
    (Variance(), polynomial_loss(0)),
    (OwnPoisson(), poisson_loss),
]


@pytest.mark.parametrize(("criterion", "loss"), LOSSES, ids=lambda value: str(value)[:17])
@pytest.mark.parametrize("seed", range(6))
def test_the_root_split_is_the_best_by_the_definition(criterion, loss, seed):
    rng, n = np.random.default_rng(seed), (15, 70)[seed > 1]
    X = rng.normal(size=(n, 3)).round(1 + seed % 2)
    X[rng.random(n) < 0.2, 1] = np.nan
    y = rng.poisson(2, (n, 1 + seed % 2)) * rng.uniform(0.5, 1, (n, 1)) + (seed == 4)
    w = rng.lognormal(0, seed / 3, n)
    tree = DecisionTree(criterion=criterion, max_depth=1, min_samples_leaf=4).fit(X, y, w)
    assert tree.trees_.gain[0] == pytest.approx(best_gain(loss, X, y, w, 4), rel=1e-5)


@pytest.mark.parametrize("criterion", ["absolute_error", "poisson"])
def test_gains_match_scikit_learn(criterion):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4)).astype(np.float32)
    y, w = np.exp(X[:, 0] + rng.normal(size=600)), rng.uniform(0.5, 2, 600)
    settings = {"criterion": criterion, "max_depth": 4, "min_samples_leaf": 8}
    ours, theirs = (
        kind(**settings).fit(X, y, sample_weight=w) for kind in (DecisionTree, DecisionTreeRegressor)
    )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-9)


@pytest.mark.parametrize("criterion", NUMERIC)
@pytest.mark.parametrize("column", ["level", "gappy"])
def test_categories_and_missing_values_are_found(criterion, column):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"x": rng.normal(size=400), "level": rng.choice(list("abcdef"), 400), "gappy": rng.normal(size=400)}
    )
    frame.loc[rng.random(400) < 0.5, "gappy"] = np.nan
    frame.loc[::17, "x"] = np.nan
    marked = frame.level.isin(list("adf")) if column == "level" else frame.gappy.isna()
    y = 1 + 5 * marked.to_numpy() + rng.random(400)
    leaves = DecisionTree(criterion=criterion, max_depth=1, random_state=0).fit(frame, y).apply(frame)
    np.testing.assert_array_equal(leaves == leaves[0], marked == marked[0])


@pytest.mark.parametrize("criterion", NUMERIC)
def test_units_and_threads_do_not_change_the_trees(criterion):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(300, 3)), rng.integers(1, 2**12, 300) / 2**6

    def leaves(y, n_jobs=1):
        settings = {"n_estimators": 4, "min_samples_leaf": 6, "random_state": 0}
        return RandomForest(criterion=criterion, n_jobs=n_jobs, **settings).fit(X, y).apply(X)

    np.testing.assert_array_equal(leaves(y, 3), leaves(y))
    np.testing.assert_array_equal(leaves(y * 1e-9), leaves(y))
    if criterion != "poisson":
        np.testing.assert_array_equal(leaves(y + 1e9), leaves(y))


@pytest.mark.parametrize("criterion", NUMERIC)
def test_degenerate_data_and_zero_weights(criterion):
    for x, y in (([1.0], [3.0]), (np.arange(30), np.full(30, 3.0)), (np.zeros(30), np.full(30, 3.0))):
        assert RandomForest(criterion=criterion, n_estimators=3).fit(x, y).predict([2.0]) == pytest.approx(3)
    rng = np.random.default_rng(3)
    X, y, kept = rng.normal(size=(120, 2)), rng.random(120), rng.random(120) < 0.7
    forest = RandomForest(criterion=criterion, n_estimators=4, min_samples_leaf=5, random_state=0)
    np.testing.assert_allclose(
        forest.fit(X, y + 99 * ~kept, kept).predict(X), forest.fit(X[kept], y[kept]).predict(X)
    )


def test_quantile_bands_split_a_response_that_is_mostly_at_its_maximum():
    y = np.where(np.arange(100) < 3, 0.0, 1.0)
    np.testing.assert_array_equal(
        DecisionTree(criterion="quantile").fit(np.arange(100), y).predict([0, 50]), [0, 1]
    )


@pytest.fixture
def data():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(2000, 3))
    return X, 3 + X[:, 0] + rng.normal(size=2000)


def test_a_users_criterion_matches_the_built_in_on_threads_and_pickles(data):
    settings = {"n_estimators": 8, "min_samples_leaf": 5, "random_state": 0}
    own = pickle.loads(pickle.dumps(RandomForest(criterion=Variance(), n_jobs=4, **settings).fit(*data)))
    built_in = RandomForest(n_jobs=1, **settings).fit(*data)
    np.testing.assert_array_equal(own.predict_weights(data[0][:50]), built_in.predict_weights(data[0][:50]))


def test_a_users_class_criterion_may_call_a_jitted_helper(data):
    square = numba.njit(lambda value: value * value)

    class OwnGini(ClassCriterion):
        def score(self, total, weight):
            return square(total) / weight

    X, labels = data[0], np.digitize(data[1], [2, 4])
    own, built_in = (
        DecisionTree("Classification", criterion=criterion, max_depth=3, random_state=0).fit(X, labels)
        for criterion in (OwnGini(), "gini")
    )
    np.testing.assert_array_equal(own.predict_proba(X), built_in.predict_proba(X))


def test_an_edited_cell_or_global_is_compiled_again():
    cell = "class Edited(Criterion):\n  def score(self, total, weight):\n    return {} * FACTOR * total**2 / weight"
    notebook = {"Criterion": Criterion, "FACTOR": 1.0, "__name__": "__main__"}

    def gain():
        return DecisionTree(criterion=notebook["Edited"]()).fit([0, 1], [0, 2]).trees_.gain[0]

    exec(cell.format(1), notebook)
    assert gain() == 2
    exec(cell.format(3), notebook)
    assert gain() == 6
    notebook["FACTOR"] = 10.0
    assert gain() == 60


def plain_helper(value):
    return value * value


def with_methods(**methods):
    return type("Mine", (Criterion,), {"score": Variance.score} | methods)()


def describes_nothing(self, y, weight, amounts):
    amounts[0, 0] = 1.0


def overruns_in_small_nodes(self, y, weight, amounts):
    for i in range(len(y)):
        amounts[0, i] = y[i, 0] + 0 * y[5, 0]
    return 1


MISTAKES = [
    (Variance, r"criterion=Variance\(\)"),
    (plain_helper, "subclass of treeweights_nb.Criterion"),
    (Criterion(), "must define the method `score`"),
    (with_methods(ordered=True), "must define the method `score_prefixes`"),
    (with_methods(score=lambda total, weight: total), r"def score\(self, total, weight\)"),
    (with_methods(score=staticmethod(lambda total, weight: total)), "undecorated"),
    (
        with_methods(joint=True, score=lambda self, total, weight: np.sum(total**2) / weight),
        "creates an array",
    ),
    (with_methods(score=lambda self, total, weight: np.zeros(3)[0]), "creates an array"),
    (
        with_methods(score=lambda self, total, weight: plain_helper(total)),
        "plain Python function `plain_helper`",
    ),
    (with_methods(score=lambda self, total, weight: totl), "`totl` is not defined"),  # noqa: F821
    (with_methods(score=lambda self, total, weight: self.power), "no numeric attribute `power`"),
    (with_methods(score=lambda self, total, weight: total[0]), "joint = True"),
    (with_methods(score=lambda self, total, weight: None), "must return a number"),
    (with_methods(describe=describes_nothing), "must return a number"),
    (with_methods(describe=lambda self, y, weight, amounts: 1), "unset"),
    (with_methods(describe=lambda self, y, weight, amounts: 2), "`width` allows"),
    (with_methods(describe=overruns_in_small_nodes), r"(?s)out of range.*y\[5, 0\]"),
    (with_methods(joint=True, score=lambda self, total, weight: total[1]), r"(?s)out of range.*total\[1\]"),
    (with_methods(score=lambda self, total, weight: math.sqrt(-weight)), "NaN at every cut"),
    (with_methods(convex=True, score=lambda self, total, weight: -total * total / weight), "not convex"),
    (with_methods(responses=lambda self, X, y, weight, rng: y[:3]), "matrix of 2000 rows"),
    ("gini", "does not suit"),
]


@pytest.mark.parametrize(("criterion", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_explained(data, criterion, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message) as caught:
        RandomForest(criterion=criterion, n_estimators=4, n_jobs=2).fit(*data)
    assert len(str(caught.value)) < 600
