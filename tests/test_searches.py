"""Each method of search, on the shape of table that calls for it, against brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from test_splits import all_cuts, gains

from treeweights_nb import DecisionTree, RandomForest
from treeweights_nb.exact.ranks import rank_columns
from treeweights_nb.trees.layout import FLAG_BITS

TABLES = {
    "copies": lambda rng, n: rng.integers(3, size=(n, 3)),
    "few values": lambda rng, n: rng.integers([2, 3, 5, 9, 20, 60, 2, 4, 7], size=(n, 9)),
    "two continuous": lambda rng, n: rng.normal(size=(n, 2)),
    "continuous": lambda rng, n: rng.normal(size=(n, 5)),
    "mixed": lambda rng, n: rng.integers([2, 10**6, 5, 90, 300, 3, 2, 10**6, 30, 4, 2], size=(n, 11)),
    "indicators": lambda rng, n: rng.random((n, 30)) < 0.06,
    "sparse": lambda rng, n: rng.normal(size=(n, 40)).round(2) * (rng.random((n, 40)) < [0.9, *[0.05] * 39]),
    "backgrounds": lambda rng, n: np.where(
        rng.random((n, 12)) < 0.07, rng.integers(-3, 9, size=(n, 12)), [0, 1, np.nan, 2.5] * 3
    ),
}
RESPONSES = [
    ("squared_error", 1),
    ("squared_error", 3),
    ("squared_error", 19),
    ("gini", 2),
    ("gini", 4),
    ("gini", 25),
    ("entropy", 2),
    ("entropy", 25),
]


def problem(rng, table, criterion, width, n, missing=0.0):
    X = TABLES[table](rng, n).astype(float)
    signal = np.nan_to_num(X).argsort(axis=0, kind="stable").argsort(axis=0)[:, :2].sum(axis=1) / n
    y = signal[:, None] + rng.normal(size=(n, width))
    if criterion != "squared_error":
        y = (y[:, :1].argsort(axis=0).argsort(axis=0) * width // n).astype(float)
    X[rng.random(X.shape) < missing * (rng.random(X.shape[1]) < 0.6)] = np.nan
    return X, y


def fit(kind, criterion, X, y, w=None, **settings):
    task = "Classification" if criterion in ("gini", "entropy") else "Regression"
    return kind(task, criterion=criterion, **settings).fit(X, y.squeeze(), w)


def nodes_and_rows(tree, X):
    """Each node with its rows, and which of them go left (None in a leaf), found from the rows' leaves."""
    nodes, leaves = tree.trees_.nodes, tree.apply(X)
    below = [None] * len(nodes)
    for at in reversed(range(len(nodes))):
        left = at + nodes["jump"][at]
        below[at] = below[left] | below[left + 1] if left > at else leaves == at
        yield at, np.flatnonzero(below[at]), below[left][below[at]] if left > at else None


def check_splits(tree, criterion, X, y, w, min_leaf, every_column):
    for at, rows, left in nodes_and_rows(tree, X):
        if left is None:
            assert (y[rows] == y[rows[0]]).all() or len(all_cuts(X[rows], min_leaf)) == 0 or not every_column
            continue
        threshold, _, question = tree.trees_.nodes[at].item()
        x = X[rows, question >> FLAG_BITS]
        cuts = all_cuts(X[rows] if every_column else x[:, None], min_leaf)
        found = gains(criterion, y[rows], w[rows], np.vstack([left, cuts]))
        rounding = 1e-9 * found.max() + 1e-14 * w[rows].sum() * (y[rows] ** 2 + 1).max()
        assert min(left.sum(), (~left).sum()) >= min_leaf and (y[rows] != y[rows[0]]).any()
        assert found[0] >= found.max() - rounding
        assert abs(tree.trees_.gain[at] - found[0]) <= rounding
        if np.isfinite(threshold):
            assert threshold == np.nanmax(x[left]) / 2 + np.nanmin(x[~left]) / 2


@pytest.mark.parametrize("criterion, width", RESPONSES)
@pytest.mark.parametrize("table", TABLES)
def test_every_split_is_the_best_of_its_columns(table, criterion, width):
    rng = np.random.default_rng([width, len(table)])
    for n, missing, decades, min_leaf, max_features in [
        (150, 0, 0, 1, None),
        (260, 0.05, 1, 7, None),
        (120, 0.05, 6, 1, None),
        (200, 0.05, 0, 2, 1),
    ]:
        X, y = problem(rng, table, criterion, width, n, missing)
        w = 10 ** rng.uniform(-decades, decades, n)
        settings = {"min_samples_leaf": min_leaf, "max_features": max_features, "random_state": 0}
        check_splits(
            fit(DecisionTree, criterion, X, y, w, **settings), criterion, X, y, w, min_leaf, not max_features
        )


@pytest.mark.parametrize("criterion, width", [("squared_error", 1), ("gini", 3), ("entropy", 2)])
@pytest.mark.parametrize("table", ["two continuous", "mixed", "indicators"])
def test_large_nodes_and_best_first_growth(table, criterion, width):
    rng = np.random.default_rng(width)
    (X, y), w = problem(rng, table, criterion, width, 1300, 0.03), rng.uniform(0.2, 3, 1300)
    tree = fit(DecisionTree, criterion, X, y, w, max_leaf_nodes=4, min_samples_leaf=3, random_state=0)
    splits = [(rows, left) for _, rows, left in nodes_and_rows(tree, X) if left is not None]
    assert len(splits) == 3
    for rows, left in splits:
        found = gains(criterion, y[rows], w[rows], np.vstack([left, all_cuts(X[rows], 3)]))
        assert found[0] == pytest.approx(found.max(), rel=1e-9)


def test_the_tables_have_the_shapes_that_they_stand_for():
    for name, is_sparse, is_merged in [
        ("copies", 0, 1),
        ("mixed", 0, 0),
        ("sparse", 1, 0),
        ("backgrounds", 1, 1),
    ]:
        X = TABLES[name](np.random.default_rng(0), 150).astype(float)
        ranked = rank_columns(X, np.zeros(X.shape[1], np.int32), labels=np.zeros(150, int))
        assert (ranked.is_sparse, ranked.kind is not None) == (is_sparse, is_merged)


def best_by_levels(criterion, level, y, w):
    """The discounted and the plain gain of the best cut of the levels, in the order of each total's means."""
    _, level = np.unique(level, return_inverse=True)
    weight, found = np.bincount(level, w), [(-np.inf, 0)]
    for response in (y if criterion == "squared_error" else y == np.unique(y)).T if len(weight) > 1 else ():
        amount = w * (response - np.average(response, weights=w))
        total, squares = np.bincount(level, amount), np.bincount(level, amount**2)
        noise = (squares / weight).sum() / (total**2 / weight).sum()
        discount = max(1 - (1 - 3 / len(weight)) * noise, 1e-3) if len(weight) > 3 else 1
        place = (total / weight).argsort().argsort()[level]
        best = gains(criterion, y, w, place <= np.arange(len(weight) - 1)[:, None]).max()
        found.append((best * discount, best))
    return max(found)


@pytest.mark.parametrize(
    "criterion, width", [("squared_error", 1), ("squared_error", 9), ("gini", 2), ("gini", 3)]
)
@pytest.mark.parametrize("sizes, share", [([2, 6, 3], 1), ([2, 7, 40, 12], 1), ([2, 5, 9, 4, 6, 8], 0.1)])
def test_levels_compete_by_their_discounted_gains(criterion, width, sizes, share):
    """The small tables are merged, and the last is sparse."""
    rng, n = np.random.default_rng(width), 3000 if width == 3 else 400
    codes = rng.integers(sizes, size=(n, len(sizes))) * (rng.random((n, len(sizes))) < share)
    y = rng.normal(size=(n, width)) + sum(rng.normal(size=(40, width))[column] for column in codes.T) / 3
    y, w = y.argmax(axis=1)[:, None] * 1.0 if criterion == "gini" else y, rng.uniform(0.2, 3, n)
    X = np.where(rng.random(codes.shape) < 0.02 * share, np.nan, codes)
    depth = 1 if width == 3 else 5  # deeper, levels that lack a class tie, and their order is anybody's guess
    settings = {"max_depth": depth, "categorical_features": list(range(len(sizes))), "random_state": 0}
    tree = fit(DecisionTree, criterion, X, y, w, **settings)
    for at, rows, left in nodes_and_rows(tree, X):
        if left is not None:
            offers = np.array([best_by_levels(criterion, x, y[rows], w[rows]) for x in X[rows].T])
            discounted, plain = offers[tree.trees_.column[at]]
            assert discounted == pytest.approx(offers[:, 0].max(), rel=1e-8)
            assert_allclose(
                [tree.trees_.gain[at], gains(criterion, y[rows], w[rows], left[None])[0]], plain, 1e-8
            )


@pytest.mark.parametrize("criterion, width", [*RESPONSES[::2], ("absolute_error", 1), ("poisson", 1)])
@pytest.mark.parametrize("table", ["sparse", "backgrounds", "few values"])
def test_a_sparse_matrix_grows_the_forest_of_its_dense_twin(table, criterion, width):
    rng = np.random.default_rng(0)
    X, y = problem(
        rng, table, criterion if criterion in ("gini", "entropy") else "squared_error", width, 300, 0.01
    )
    X[:, 1] = np.abs(X[:, 1]).round()
    settings = {
        "n_estimators": 9,
        "categorical_features": [1],
        "max_features_per_tree": 0.8,
        "random_state": 0,
    }
    one, twin = (
        fit(RandomForest, criterion, rows, np.abs(y), n_jobs=n_jobs, **settings).trees_
        for rows, n_jobs in ((X, 1), (csr_array(X), 2))
    )
    for name in ("nodes", "sets", "gain", "members"):
        assert getattr(one, name).tobytes() == getattr(twin, name).tobytes()


@pytest.mark.parametrize("criterion", ["absolute_error", "poisson", "quantile", "mmd"])
def test_listed_entries_split_as_whole_columns_do(criterion, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = problem(rng, "sparse", "squared_error", 1, 500, 0.01)
    X[:, 1], w = np.abs(X[:, 1] * 2).round(), rng.uniform(0.5, 2, 500)
    settings = {"max_depth": 4, "min_samples_leaf": 8, "categorical_features": [1], "random_state": 0}
    listed = fit(DecisionTree, criterion, X, np.abs(y), w, **settings)
    monkeypatch.setattr("treeweights_nb.exact.ranks._MOST_FOREGROUND", 0)
    assert_array_equal(listed.apply(X), fit(DecisionTree, criterion, X, np.abs(y), w, **settings).apply(X))


def test_a_tree_keeps_to_its_own_columns_of_a_sparse_table():
    X, y = problem(np.random.default_rng(0), "indicators", "squared_error", 1, 400)
    trees = RandomForest(n_estimators=12, max_features_per_tree=4, random_state=0).fit(X, y[:, 0]).trees_
    for tree in (trees.select(m, m + 1) for m in range(12)):
        assert len(set(tree.column[~tree.is_leaf])) == 4


@pytest.mark.parametrize(
    "settings", [{}, {"sampling": "honest_tree"}, {"ccp_alpha": 0.004}, {"leaf_rows": "all"}]
)
def test_a_tree_does_not_depend_on_its_batch(settings):
    X, y = problem(np.random.default_rng(0), "few values", "squared_error", 1, 200)
    few, many = (
        RandomForest(n_estimators=n, categorical_features=[3], random_state=0, n_jobs=1, **settings)
        .fit(X, y)
        .trees_
        for n in (6, 40)
    )
    many = many.select(0, 6)
    for name in ("roots", "nodes", "gain", "value", "start"):
        assert getattr(few, name).tobytes() == getattr(many, name).tobytes()
    assert_array_equal(few.members, many.members[: len(few.members)])
