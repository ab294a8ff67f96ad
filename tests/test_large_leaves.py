"""Each shorter way for large leaves, against NumPy on the dense weights. A spy shows that the shorter way was taken."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from treeweights_nb import DecisionTree, RandomForest
from treeweights_nb.runtime import threads
from treeweights_nb.targets import linear, polynomial, quantile
from treeweights_nb.weights import matrix

pytestmark = pytest.mark.filterwarnings("ignore:.*(every tree's sample|exact copies)")

N = 2400
LEVELS = [1, 0.5, 0, 0.13]
TABLES = ["discrete", "mostly zero", "shallow"]
FITS = ["plain", "weighted", "grouped", "honest", "all rows", "all rows weighted"]


@functools.lru_cache(2)
def case(table, fit):
    """A forest with large leaves, its rows, and new rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * N, 3))
    y = X[:, 0] + X[:, 1] ** 2 + rng.normal(size=2 * N)
    if table == "discrete":
        X = np.column_stack([X[:, 0] > 0, X[:, 1] > 0.5, np.ones(2 * N)])
    elif table == "mostly zero":
        y = np.where(X[:, 0] + X[:, 1] / 5 > 1.6, y, 0)
    else:
        X[rng.random(X.shape) < 0.1] = np.nan
    settings = {"n_estimators": 21, "max_features": 2, "max_depth": 2 if table == "shallow" else None}
    settings |= {"sampling": "honest_tree", "honest_fraction": 0.1} if fit == "honest" else {}
    settings |= {"leaf_rows": "all"} if "all rows" in fit else {}
    weight = rng.exponential(size=N) * (rng.random(N) > 0.05) if "weighted" in fit else None
    if fit == "all rows weighted":
        weight[7] = 1e7
    groups = np.arange(N) // 4 if fit == "grouped" else None
    forest = RandomForest(random_state=0, **settings).fit(X[:N], y[:N], weight, groups=groups)
    return forest, X[:N], y[:N], X[N:]


@pytest.fixture(params=[(table, fit) for table in TABLES for fit in FITS], ids=", ".join, scope="module")
def fitted(request):
    return request.param, *case(*request.param)


@pytest.fixture(params=["new", "out of bag"], scope="module")
def asked(fitted, request):
    """The argument `X`, the points, their dense weights, and some of the rows that have any."""
    _, forest, X, _, new = fitted
    argument = new if request.param == "new" else None
    W = forest.predict_weights(argument, oob=argument is None)
    return argument, X if argument is None else new, W, np.flatnonzero(~np.isnan(W).any(axis=1))[::7]


@pytest.fixture
def spy(monkeypatch):
    def watch(module, name):
        calls, function = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.append(name) or function(*given))
        return calls

    return watch


def places_at(W, levels):
    running = W.cumsum(axis=1)
    return np.array([row.searchsorted(np.maximum(own - 1e-12, 1e-300)) for row, own in zip(running, levels)])


def test_quantiles_and_distribution(fitted, asked, spy):
    (_, forest, _, y, _), (X, _, W, some), searched = fitted, asked, spy(quantile, "bisect_leaves")
    order = np.argsort(y, kind="stable")
    expected = y[order][places_at(W[some][:, order], np.tile(LEVELS, (len(some), 1)))]
    assert_array_equal(forest.predict(X, quantile=LEVELS)[some], expected)
    assert searched
    searched.clear()
    limits = np.array([0, -50, y[7], 1.5, 50])
    assert_allclose(forest.predict_cdf(X, limits)[some], W[some] @ (y[:, None] <= limits), atol=1e-12)
    assert searched


def test_draws(fitted, asked):
    (_, forest, _, y, _), (X, _, W, some) = fitted, asked
    known, levels = ~np.isnan(W).any(axis=1), np.zeros((N, 3))
    levels[known] = np.random.default_rng(5).random((known.sum(), 3))
    assert_array_equal(forest.sample(X, 3, random_state=5)[some], y[places_at(W[some], levels[some])])


def largest(A, k):
    kept = np.zeros_like(A)
    rows = np.argsort(-A, kind="stable")[:, :k]
    np.put_along_axis(kept, rows, np.take_along_axis(A, rows, axis=1), axis=1)
    return kept


@pytest.mark.parametrize("k", [1, 12])
def test_heaviest_rows_keep_their_bits_and_ties(fitted, asked, spy, k):
    (_, forest, *_), (X, _, W, some), pruned = fitted, asked, spy(matrix, "find_largest")
    found = forest.predict_weights(X, oob=X is None, top_k=k, sparse=True)
    assert_array_equal(found[some].toarray(), largest(W[some], k))
    assert found.has_canonical_format
    assert pruned or X is not None or k > 1


def test_a_rare_class_is_pruned_for_new_rows_and_similarities(spy):
    X, pruned = np.random.default_rng(0).normal(size=(4000, 6)), spy(matrix, "find_largest")
    forest = RandomForest("Classification", n_estimators=30, random_state=0).fit(X, X[:, 0] + X[:, 1] / 5 > 2)
    for ask in forest.predict_weights, lambda points, **more: forest.similarity(points, X, **more):
        assert_array_equal(ask(X, top_k=10, sparse=True)[::20].toarray(), largest(ask(X[::20]), 10))
        assert pruned
        pruned.clear()


def test_unscaled_weights_and_similarities(fitted):
    _, forest, X, _, new = fitted
    expected = largest(forest.predict_weights(new[::7], scale=False), 5)
    assert_array_equal(forest.predict_weights(new, scale=False, top_k=5)[::7], expected)
    assert_array_equal(forest.similarity(new, X, top_k=5)[::7], largest(forest.similarity(new[::7], X), 5))


def test_sums_of_squares(fitted, asked, spy):
    ((_, fit), forest, *_), (X, _, W, some), counted = fitted, asked, spy(matrix, "squares_from_overlaps")
    sums = forest.fit_.weights(X, True, 2).sums_of_squares()
    assert_allclose(sums[some], (W[some] ** 2).sum(axis=1), rtol=1e-11)
    sets = np.eye(3)[np.arange(N) % 3]
    in_sets = forest.fit_.weights(X, True, 2).sums_of_squares(sets)
    assert_allclose(in_sets[some], W[some] ** 2 @ sets, rtol=1e-11)
    if X is None:
        assert bool(counted) == ("all rows" not in fit)
    else:
        assert_array_equal(forest.effective_sample_size(X), 1 / sums)


def test_totals_by_label(fitted, asked, spy):
    ((_, fit), forest, _, y, _), (X, _, W, some), pooled = fitted, asked, spy(matrix, "pool_rows")
    labels = np.where(np.arange(N) % 100 == 0, 3, np.arange(N) % 3)
    table = forest.neighbors(X, oob=X is None, by=labels)
    found, totals = np.zeros((2, N, 4))
    places = table["query"], table["label"].astype(int)
    found[places] = table["weight"]
    totals[places] = table["weight"] * table["y"]
    assert_allclose(found[some], W[some] @ np.eye(4)[labels], atol=1e-13)
    assert_allclose(totals[some], W[some] @ (np.eye(4)[labels] * y[:, None]), atol=1e-12)
    assert bool(pooled) == (X is not None or "all rows" not in fit)


def test_errors_of_listed_weights(fitted, asked):
    (_, forest, *_), (X, *_, some) = fitted, asked
    labels = np.arange(N) % 2
    for by in None, labels:
        table = forest.neighbors(X, k=2, oob=X is None, by=by, return_std=True)
        for query in some[:5]:
            q = (weights := forest.fit_.weights(X, True, 1)).queries(slice(query, query + 1))
            parts = np.zeros((11, N))
            for m in range(21):
                alone = q._replace(leaves=np.where(np.arange(21)[:, None] == m, q.leaves, np.int32(-1)))
                parts[m // 2] += matrix.LeafMatrix(weights.filling, lambda _, q=alone: q, (1, N)).build()[0]
            parts = parts[parts.any(axis=1)] if by is None else parts[parts.any(axis=1)] @ np.eye(2)[labels]
            squares = ((parts - np.outer(parts.sum(axis=1), parts.sum(axis=0))) ** 2).sum(axis=0)
            listed = np.asarray(table["query"]) == query
            columns = np.asarray(table["row" if by is None else "label"], int)[listed]
            expected = np.sqrt(squares[columns] * len(parts) / (len(parts) - 1))
            assert_allclose(np.asarray(table["std"])[listed], expected, atol=1e-7, rtol=1e-9)


def plain_plane(w, X, y, x, ridge):
    X, y, w = X[w > 0], y[w > 0], w[w > 0]
    means = np.nansum(w[:, None] * X, axis=0) / (w @ ~np.isnan(X))
    centred, offset = np.nan_to_num(X - means), np.nan_to_num(x - means)
    C = centred.T * w @ centred
    ridge = X.shape[1] * (w @ w) if ridge is None else ridge
    penalty = np.diag(ridge * (np.diag(C) + offset**2) + 1e-14)
    return w @ y + offset @ np.linalg.solve(C + penalty, centred.T * w @ (y - w @ y))


@pytest.mark.parametrize("ridge", [0.05, None])
def test_planes(fitted, asked, spy, ridge):
    ((_, fit), forest, X, y, _), (argument, points, W, some) = fitted, asked
    within, of = spy(linear, "_add_within"), forest.fit_.neighbourhoods
    known = np.flatnonzero(~np.isnan(W).any(axis=1))
    near = of.out_of_bag(known) if argument is None else of.around(points)
    found = linear.map_planes(lambda planes: planes.fit(3, ridge)[:, 0, 0], near, [0, 1, 2], ridge is None)
    expected = [plain_plane(W[i], X, y, points[i], ridge) for i in some[:60]]
    assert_allclose(np.concatenate(found)[known.searchsorted(some[:60])], expected, atol=1e-8)
    assert bool(within) == (argument is not None or "all rows" not in fit)


def test_parabolas(fitted, asked, spy):
    ((_, fit), forest, X, y, _), (argument, points, W, some) = fitted, asked
    replaced = spy(polynomial, "_three_points")
    found = forest.fit_.estimate(polynomial.Polynomial(np.arange(3)), argument, 1)[:, 0]
    for i in some[:60]:
        rows = (W[i] > 0) & ~np.isnan(X[:, 0])
        if np.isnan(points[i, 0]) or not rows.any():
            assert_allclose(found[i, 0], W[i] @ y, atol=1e-10)
        elif W[i].max() < 0.99:
            degree = min(len(np.unique(X[rows, 0])) - 1, 2)
            terms = np.polyfit(X[rows, 0] - points[i, 0], y[rows], degree, w=np.sqrt(W[i, rows]))[::-1]
            assert_allclose(found[i], np.pad(terms, (0, 2 - degree)) * [1, 1, 2], atol=1e-7, rtol=1e-7)
    assert replaced or argument is not None or "all rows" in fit


def test_two_values_far_from_zero_give_a_line_and_no_curvature():
    rng = np.random.default_rng(0)
    X = np.column_stack([1.7e9 + rng.integers(2, size=N) / 3, rng.normal(size=N)])
    y = 3 * (X[:, 0] - 1.7e9) + rng.normal(size=N)
    forest = RandomForest("Gradient", n_estimators=30, max_depth=1, random_state=0).fit(X, y)
    found = forest.predict(order=[1, 2])
    W, is_high = forest.predict_weights(oob=True), X[:, 0] > 1.7e9
    low, high = (W @ (y * side) / (W @ side) for side in (~is_high, is_high))
    assert_allclose(found[:, 0], (high - low) / np.ptp(X[:, 0]), rtol=1e-5)
    assert not found[:, 1].any()


def test_pooled_planes_at_extreme_scales():
    _, X, y, _ = case("mostly zero", "plain")
    plain, scaled = (
        RandomForest(n_estimators=30, max_depth=2, random_state=0)
        .fit(form, y)
        .predict_local_linear(ridge=0.1)
        for form in (X, X * [2.0**600, 2.0**-600, 1])
    )
    assert_allclose(scaled, plain, atol=1e-12)


def test_a_lone_tree_and_one_tree_of_a_forest():
    forest, X, y, new = case("discrete", "weighted")
    for tree in forest.estimators_[3], DecisionTree().fit(X, y, np.linspace(0, 1, N)):
        W, order = tree.predict_weights(new), np.argsort(y)
        assert_array_equal(tree.predict(new, quantile=0.3), y[order][places_at(W[:, order], np.full(N, 0.3))])
        assert_allclose(tree.effective_sample_size(new), 1 / (W**2).sum(axis=1))
        assert_array_equal(tree.predict_weights(new, top_k=3), largest(W, 3))
        expected = [plain_plane(w, X, y, x, 0.1) for w, x in zip(W[:9], new)]
        assert_allclose(tree.predict_local_linear(new, ridge=0.1)[:9], expected, atol=1e-8)


def test_half_of_many_equal_weights_is_a_half():
    y = np.arange(400_000.0)
    tree = DecisionTree().fit(np.zeros(len(y) + 1), np.append(y, -1), np.append(np.full(len(y), 0.1), 0))
    assert_array_equal(tree.predict([0], quantile=[0.25, 0.5, 0.75]), [[99_999, 199_999, 299_999]])


def test_threads_change_no_bit():
    forest, _, _, new = case("shallow", "weighted")
    answers = [
        [
            forest.set_params(n_jobs=n_jobs).effective_sample_size(new),
            forest.predict_weights(new, top_k=3),
            forest.predict_cdf(new, [0, 1]),
            forest.predict_local_linear(new, ridge=0.1),
        ]
        for n_jobs in (1, 3)
    ]
    for one, other in zip(*answers):
        assert_array_equal(one, other)


def test_a_long_call_shows_its_progress_only_to_a_watcher(monkeypatch, capsys):
    forest, _, _, new = case("shallow", "plain")
    bars, tqdm = [], threads.tqdm
    monkeypatch.setattr(
        threads, "tqdm", lambda **given: bars.append(tqdm(**given | {"delay": 0})) or bars[-1]
    )
    forest.predict_weights(new)
    assert not capsys.readouterr().err
    monkeypatch.setattr(threads, "is_interactive", lambda: True)
    forest.predict_weights(new)
    assert f"/{N}" in capsys.readouterr().err
    assert bars[-1].n == N
