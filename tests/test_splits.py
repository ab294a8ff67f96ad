"""Every split is the best there is: against brute force, and against scikit-learn."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from treeweights_nb import DecisionTree, GradientBoosting, RandomForest


def impurities(criterion, y, weights):
    """The weighted impurity of each row of `weights`, straight from its definition."""
    mass = weights.sum(axis=1, keepdims=True)
    if criterion == "squared_error":
        return sum(
            (weights * (column - (weights @ column)[:, None] / mass) ** 2).sum(axis=1) for column in y.T
        )
    by_class = weights @ (y == np.unique(y))
    if criterion == "gini":
        return (by_class * (1 - by_class / mass)).sum(axis=1)
    return -(by_class * np.log2(np.where(by_class > 0, by_class / mass, 1))).sum(axis=1)


def gains(criterion, y, w, lefts):
    return (
        impurities(criterion, y, w[None])
        - impurities(criterion, y, lefts * w)
        - impurities(criterion, y, ~lefts * w)
    )


def all_cuts(X, min_leaf):
    """Every threshold of every column, with the missing rows on either side."""
    cuts = [X[:, f] <= np.append(np.unique(X[:, f]), -np.inf)[:, None] for f in range(X.shape[1])]
    cuts += [left | np.isnan(column) for left, column in zip(cuts, X.T) if np.isnan(column).any()]
    lefts = np.vstack(cuts)
    return lefts[np.minimum(lefts.sum(axis=1), (~lefts).sum(axis=1)) >= min_leaf]


def nodes_of(tree, X):
    """Each node with its rows, and which of them go left (None in a leaf)."""
    nodes, waiting = tree.trees_.nodes, [(0, np.arange(len(X)))]
    while waiting:
        at, rows = waiting.pop()
        threshold, jump, question = nodes[at].item()
        x = X[rows, question >> 2]
        left = np.where(np.isnan(x), not question & 1, x <= threshold) if jump else None
        yield at, rows, left
        if jump:
            waiting += [(at + jump, rows[left]), (at + jump + 1, rows[~left])]


@pytest.mark.parametrize("decades", [0, 1, 6])
@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(2, 60) | st.integers(60, 450),
    d=st.integers(1, 18),
    n_values=st.sampled_from([2, 7, 60, 10**9]),
    width=st.integers(1, 4),
    min_leaf=st.sampled_from([1, 1, 3, 20]),
    missing=st.sampled_from([0, 0, 0.2]),
    signal=st.sampled_from([0, 1, 10]),
)
def test_every_split_attains_the_best_gain(
    criterion, decades, seed, n, d, n_values, width, min_leaf, missing, signal
):
    rng = np.random.default_rng(seed)
    X = rng.integers(n_values, size=(n, d)) / n_values
    y = signal * np.sin(5 * X[:, :1]) + rng.standard_t(3, size=(n, width))
    task = "Regression" if criterion == "squared_error" else "Classification"
    if task == "Classification":
        y = np.floor(y[:, :1]) % (width + 1)
    X[rng.random(X.shape) < missing] = np.nan
    w = 10 ** rng.uniform(-decades, decades, n)
    tree = DecisionTree(task, criterion=criterion, min_samples_leaf=min_leaf, random_state=seed)
    tree.fit(X, y if task == "Regression" else y[:, 0], w)
    for at, rows, left in nodes_of(tree, X):
        cuts = all_cuts(X[rows], min_leaf)
        if left is None:
            assert len(cuts) == 0 or (y[rows] == y[rows[0]]).all()
            continue
        best, taken = (
            gains(criterion, y[rows], w[rows], cuts).max(),
            gains(criterion, y[rows], w[rows], left[None])[0],
        )
        rounding = 1e-9 * best + 1e-14 * w[rows].sum() * (y[rows] ** 2 + 1).max()
        assert min(left.sum(), (~left).sum()) >= min_leaf
        assert taken >= best - rounding
        assert abs(tree.trees_.gain[at] - taken) <= rounding
        threshold, x = tree.trees_.nodes["threshold"][at], X[rows, tree.trees_.column[at]]
        if np.isfinite(threshold):
            assert threshold == np.nanmax(x[left]) / 2 + np.nanmin(x[~left]) / 2


@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), n=st.integers(10, 400), n_levels=st.integers(2, 9))
def test_a_stump_finds_the_best_set_of_levels(criterion, seed, n, n_levels):
    rng = np.random.default_rng(seed)
    level, w = rng.integers(n_levels, size=n), rng.uniform(0.1, 3, n)
    y = rng.normal(size=n_levels)[level] + rng.normal(size=n)
    task = "Regression" if criterion == "squared_error" else "Classification"
    y = y if task == "Regression" else (y > np.median(y)) * 1.0
    X = np.where(level == 0, np.nan, level)[:, None]
    leaves = (
        DecisionTree(task, criterion=criterion, max_depth=1, categorical_features=[0]).fit(X, y, w).apply(X)
    )
    lefts = np.array(list(product([False, True], repeat=n_levels)))[:, level]
    best = gains(criterion, y[:, None], w, lefts[lefts.any(axis=1) & ~lefts.all(axis=1)]).max()
    assert gains(criterion, y[:, None], w, leaves[None] == 1)[0] == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("criterion", ["squared_error", "gini", "entropy"])
def test_partitions_equal_scikit_learns_down_to_the_first_tie(criterion, weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 12)).astype(np.float32).astype(float)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=len(X))
    w = rng.uniform(0.1, 5, len(X)) if weighted else np.ones(len(X))
    task, peer = (
        ("Regression", DecisionTreeRegressor)
        if criterion == "squared_error"
        else ("Classification", DecisionTreeClassifier)
    )
    y = y if task == "Regression" else np.digitize(y, [-1, 1])
    ours = DecisionTree(task, criterion=criterion, random_state=0).fit(X, y, w)
    theirs = peer(criterion=criterion, random_state=0).fit(X, y, w)
    path = theirs.decision_path(X).tocsc()
    their_rows = [frozenset(rows) for rows in np.split(path.indices, path.indptr[1:-1])]
    their_left = {
        rows: their_rows[child] for rows, child in zip(their_rows, theirs.tree_.children_left) if child > 0
    }
    n_equal = 0
    for _, rows, left in nodes_of(ours, X):
        if left is not None and frozenset(rows) in their_left:
            other = np.isin(rows, list(their_left[frozenset(rows)]))
            if (other == left).all() or (other != left).all():
                n_equal += 1
            else:
                both = gains(criterion, y[rows, None], w[rows], np.array([left, other]))
                assert both[0] == pytest.approx(both[1], rel=1e-9)
    assert n_equal > ours.get_n_leaves() / 2


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 4},
        {"min_samples_split": 150},
        {"min_samples_split": 0.1},
        {"min_samples_leaf": 0.02},
        {"max_leaf_nodes": 23},
        {"max_leaf_nodes": 23, "max_depth": 5},
        {"min_impurity_decrease": 0.03},
        {"ccp_alpha": 0.03},
    ],
)
def test_growth_limits_mean_what_they_mean_in_scikit_learn(limits, n_outputs):
    rng = np.random.default_rng(1)
    X, w = rng.integers(10_000, size=(1500, 4)) / 1024, rng.uniform(0.5, 2, 1500)
    y = (3 * np.sin(X[:, :n_outputs]) + X[:, 3:] + rng.normal(size=(1500, n_outputs))).squeeze()
    ours, theirs = DecisionTree(**limits).fit(X, y, w), DecisionTreeRegressor(**limits).fit(X, y, w)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-11)
    if "min_samples_split" not in limits:  # there, two columns can cut off the same single row
        np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-11)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5.5, 2: 0.3}])
def test_class_weights_mean_what_they_mean_in_scikit_learn(class_weight):
    X, y = datasets.make_classification(
        2000, 6, n_informative=4, n_classes=3, weights=[0.1, 0.3], random_state=0
    )
    X = X.astype(np.float32)
    ours = DecisionTree("Classification", max_depth=3, class_weight=class_weight).fit(X, y)
    theirs = DecisionTreeClassifier(max_depth=3, class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize(
    "load, task, peer",
    [
        (datasets.load_diabetes, "Regression", RandomForestRegressor),
        (datasets.load_breast_cancer, "Classification", RandomForestClassifier),
        (datasets.load_digits, "Classification", RandomForestClassifier),
    ],
)
def test_forest_errors_are_level_with_scikit_learns(load, task, peer):
    differences = []
    for seed in range(6):
        X, X_test, y, y_test = train_test_split(*load(return_X_y=True), test_size=0.5, random_state=seed)
        ours, theirs = RandomForest(task, random_state=seed).fit(X, y), peer(random_state=seed).fit(X, y)
        differences.append(ours.score(X_test, y_test) - theirs.score(X_test, y_test))
    assert abs(np.mean(differences)) < 0.01


@pytest.mark.parametrize("task", ["Regression", "Classification"])
@pytest.mark.parametrize("options", [{}, {"l2_regularization": 3.0, "subsample": 0.7}])
def test_boosting_treats_levels_alike_with_and_without_bins(task, options):
    """Every number has a bin of its own here, so only the rules for levels could part the two growers."""
    rng, n = np.random.default_rng(0), 4000
    sizes = [12, 60, 600]  # the last column has rare levels, which are pooled
    codes = np.column_stack([(size * rng.random(n) ** 3).astype(int) for size in sizes])
    X = np.c_[np.where(rng.random(codes.shape) < [0, 0.05, 0], np.nan, codes), rng.integers(4, size=n)]
    y = (
        sum(rng.normal(size=size)[column] for size, column in zip(sizes, codes.T))
        + X[:, 3]
        + rng.normal(size=n)
    )
    y, w = y > np.median(y) if task == "Classification" else y, rng.uniform(0.5, 2, n)
    shared = {"n_estimators": 8, "max_leaf_nodes": 10, "categorical_features": [0, 1, 2], "random_state": 0}
    binned, exact = (
        GradientBoosting(task, max_bins=bins, **shared, **options).fit(X[:3000], y[:3000], w[:3000])
        for bins in (255, None)
    )
    answer = "decision_function" if task == "Classification" else "predict"
    np.testing.assert_allclose(getattr(exact, answer)(X), getattr(binned, answer)(X), atol=1e-9)
