"""Weights and similarity against their formulas, under every option."""

import sys
import tracemalloc

import numpy as np
import psutil
import pytest
import zoo
from numpy.testing import assert_allclose, assert_array_equal

from treeweights_nb import DecisionTree, RandomForest
from treeweights_nb.weights import lazy

N = 120
OPTIONS = [
    {},
    {"max_samples": 0.4},
    {"max_samples": 300},
    {"sampling": "subsample"},
    {"sampling": None, "max_features": 1},
    {"leaf_rows": "all"},
    {"leaf_rows": "all", "sampling": "subsample", "min_samples_leaf": 4},
    {"max_features_per_tree": 2, "max_depth": 3},
    {"ccp_alpha": 0.02},
    {"max_leaf_nodes": 6, "min_impurity_decrease": 0.001},
    {"min_samples_split": 1000},
    {"sampling": "honest_tree"},
    {"sampling": "honest_forest", "min_samples_leaf": 2},
]
GROUPS = np.random.default_rng(0).integers(40, size=N)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)


def make_data(task, weighted):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(N + 30, 3)), rng.integers(6, size=N + 30)]
    y = np.c_[X[:, 0] + X[:, 3] % 2, X[:, 1]][:N] + rng.normal(size=(N, 2)) / 2
    X[rng.random(X.shape) < 0.05] = np.nan
    weight = {"no": np.ones(N), "mild": rng.uniform(0.2, 3, N), "wild": 10 ** rng.uniform(-6, 6, N)}[weighted]
    weight[::10] *= weighted == "no"
    if task == "Regression":
        return X[:N], X[N:], y, y, weight, weight
    labels = np.digitize(y[:, 0], [-0.5, 1.5])
    balance = weight.sum() / 3 / np.bincount(labels, weight)
    return (
        X[:N],
        X[N:],
        np.array(["a", "b", "c"])[labels],
        np.eye(3)[labels],
        weight,
        weight * balance[labels],
    )


def row_counts(forest, weight, groups=None):
    """c_mi, and whether tree m's sample left row i, and all of its group, out."""
    drawn = np.array([np.bincount(sample, minlength=N) for sample in forest.estimators_samples_])
    out = drawn == 0 if groups is None else drawn @ (groups[:, None] == groups) == 0
    if "honest" in str(forest.sampling):  # nothing public says which half fills the leaves
        trees = forest.trees_
        lists = np.split(trees.members, trees.start[trees.roots[1:-1]])
        filling = np.array([np.bincount(members, minlength=N) for members in lists])
        assert np.all(filling <= drawn) and np.all(filling.sum(axis=1) < drawn.sum(axis=1))
        return filling, out
    return np.broadcast_to(weight > 0, drawn.shape) if forest.leaf_rows == "all" else drawn, out


def by_the_rule(counted, weight):
    """The weights, from c_mi L_m as (trees, queries, rows). A tree with nothing for a query does not count."""
    a = (counted / np.maximum(counted.sum(axis=2, keepdims=True), 1)).mean(axis=0)
    return weight * a / np.where(a.any(axis=1), a @ weight, 1)[:, None]


def shared(forest, A, B):
    """L_m(a, b), as (trees, A, B)."""
    return forest.apply(A).T[:, :, None] == forest.apply(B).T[:, None, :]


def top(W, k):
    """The k largest of each row. Entries that differ only by rounding may tie, so callers compare sorted rows."""
    return np.sort(W, axis=1)[:, -k:]


def check_forms(build, expected, operator=None):
    close(build(), expected)
    sparse = build(sparse=True)
    close(sparse.toarray(), expected)
    assert sparse.nnz == np.count_nonzero(expected) and sparse.has_canonical_format
    kept = build(top_k=5)
    close(top(kept, 5), top(expected, 5))
    close(kept[kept > 0], expected[kept > 0])
    assert np.count_nonzero(kept, axis=1).max() <= 5
    assert_array_equal(build(top_k=5, sparse=True).toarray(), kept)
    if operator is not None:
        rng = np.random.default_rng(0)
        v, u = rng.normal(size=(expected.shape[1], 3)), rng.normal(size=len(expected))
        close(operator @ v, expected @ v)
        close(operator.T @ u, expected.T @ u)


@pytest.mark.parametrize("weighted, groups", [("no", None), ("mild", None), ("wild", None), ("mild", GROUPS)])
@pytest.mark.parametrize("task", ["Regression", "Classification"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_forest_follows_the_formulas(options, task, weighted, groups):
    X, X_new, y, targets, sample_weight, weight = make_data(task, weighted)
    class_weight = "balanced" if task == "Classification" else None
    forest = RandomForest(
        task, n_estimators=70, categorical_features=[3], class_weight=class_weight, random_state=0, **options
    )
    forest.fit(X, y, sample_weight, groups=groups)
    c, out = row_counts(forest, weight, groups)
    counted = c[:, None, :] * shared(forest, X_new, X)
    W = by_the_rule(counted, weight)
    check_forms(lambda **form: forest.predict_weights(X_new, **form), W, forest.weight_operator(X_new))
    close(forest.predict_weights(X_new, scale=False), weight * counted.sum(axis=0))
    close(forest.predict_weights(), forest.predict_weights(X))
    close(getattr(forest, "predict_proba", forest.predict)(X_new), W @ targets)
    close(forest.effective_sample_size(X_new), 1 / (W**2).sum(axis=1))
    assert not W[:, weight == 0].any()

    S = shared(forest, X_new, X).mean(axis=0)
    check_forms(lambda **form: forest.similarity(X_new, X, **form), S, forest.similarity_operator(X_new, X))
    close(forest.similarity(None, X_new), S.T)
    close(forest.similarity(X_new), shared(forest, X_new, X_new).mean(axis=0))
    if forest.sampling is None:
        for call in (forest.predict_weights, forest.similarity, forest.weight_operator):
            with pytest.raises(ValueError, match="sampling=None"):
                call(oob=True)
        return

    both, L = out[:, :, None] & out[:, None, :], shared(forest, X, X)
    check_forms(
        lambda **form: forest.similarity(oob=True, **form),
        (L & both).sum(axis=0) / np.maximum(both.sum(axis=0), 1),
    )
    others = 1 - np.eye(N) if groups is None else ~out[:, None, :]
    counted, defined = c[:, None, :] * L * others * out[:, :, None], out.any(axis=0)
    W = by_the_rule(counted, weight)
    if defined.all():
        check_forms(
            lambda **form: forest.predict_weights(oob=True, **form), W, forest.weight_operator(oob=True)
        )
        close(forest.predict_weights(oob=True, scale=False), weight * counted.sum(axis=0))
        close(forest.oob_prediction_, W @ targets)
    else:
        with pytest.warns(UserWarning, match="in every tree's sample"):
            close(forest.predict_weights(oob=True)[defined], W[defined])
            close(forest.oob_prediction_[defined], (W @ targets)[defined])


@pytest.mark.parametrize("task", ["Regression", "Classification"])
def test_tree_follows_the_formulas(task):
    X, X_new, y, targets, weight, _ = make_data(task, "mild")
    tree = DecisionTree(task, min_samples_leaf=4).fit(X, y, weight)
    L = tree.apply(X_new)[:, None] == tree.apply(X)
    W = L * weight / (L @ weight)[:, None]
    check_forms(lambda **form: tree.predict_weights(X_new, **form), W, tree.weight_operator(X_new))
    check_forms(lambda **form: tree.similarity(X_new, X, **form), L * 1.0, tree.similarity_operator(X_new, X))
    close(getattr(tree, "predict_proba", tree.predict)(X_new), W @ targets)


@pytest.mark.parametrize("task", ["Regression", "Classification"])
def test_influence_matches_finite_differences(task):
    X, X_new, y, targets, weight, _ = make_data(task, "mild")
    forest = RandomForest(
        task, n_estimators=10, sampling="subsample", min_samples_leaf=4, random_state=0
    ).fit(X, y, weight)
    counted = row_counts(forest, weight)[0][:, None, :] * shared(forest, X_new, X)

    def predict(e):
        return by_the_rule(counted, weight * (1 + e)) @ targets

    slopes = [(predict(e) - predict(-e)) / 2e-5 for e in 1e-5 * np.eye(N)]
    assert_allclose(forest.influence(X_new), np.stack(slopes, axis=1), atol=1e-9)


def test_rows_never_out_of_bag_are_nan_in_every_form():
    X, _, y, _, _, _ = make_data("Regression", "no")
    with pytest.warns(UserWarning, match="in every tree's sample") as caught:
        forest = RandomForest(n_estimators=3, oob_score=True, random_state=0).fit(X, y[:, 0])
        predicted, score = forest.oob_prediction_, forest.oob_score_
    assert len(caught) == 1
    never = ~row_counts(forest, np.ones(N))[1].any(axis=0)
    assert never.any() and (np.isnan(predicted) == never).all()
    close(score, 1 - np.mean((predicted - y[:, 0])[~never] ** 2) / y[~never, 0].var())
    with pytest.warns(UserWarning):
        forms = (
            forest.predict_weights(oob=True),
            forest.predict_weights(oob=True, sparse=True),
            forest.weight_operator(oob=True),
        )
    for W in forms:
        close(W @ y[:, 0], predicted)
    assert not forms[0].diagonal().any() and not forms[1].diagonal().any()


def test_many_blocks_and_threads_give_identical_bits():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12_000, 5)), rng.normal(size=12_000)
    results = []
    for n_jobs in (1, 3):
        forest = RandomForest(n_estimators=50, min_samples_leaf=10, random_state=0, n_jobs=n_jobs).fit(X, y)
        W, S = forest.predict_weights(oob=True, sparse=True), forest.similarity(X[:6000], sparse=True)
        results.append(
            [forest.predict(X), W.data, W.indices, S.data, S.indices, forest.weight_operator().T @ y]
        )
    for one, three in zip(*results):
        assert_array_equal(one, three)
    close(W @ y, forest.oob_prediction_)
    close(forest.predict_weights(X[:3000]) @ y, forest.predict(X[:3000]))
    assert_array_equal([forest.predict(row)[0] for row in X[:20]], results[0][0][:20])


def test_one_large_leaf_is_refused_before_it_is_built(monkeypatch):
    x = np.random.default_rng(1).random(40_000)
    tree = DecisionTree().fit(x, np.where(x < 0.15, 0, x))  # one leaf of 6,000 rows
    monkeypatch.setattr(lazy, "available_memory", lambda: 2e8)
    tracemalloc.start()
    with pytest.raises(MemoryError, match=r"3\d,\d\d\d,\d\d\d non-zeros or more is past the 0.2 GB"):
        tree.predict_weights(sparse=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


def test_many_small_leaves_are_refused_as_they_add_up(monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(2, 5000, 4))
    forest = RandomForest(n_estimators=30, min_samples_leaf=30, max_features=1, random_state=0).fit(
        X, y[:, 0]
    )
    monkeypatch.setattr(lazy, "available_memory", lambda: 2e7)
    with pytest.raises(MemoryError, match="or more is past"):
        forest.predict_weights(sparse=True)
    assert forest.predict_weights(sparse=True, top_k=5).nnz == 25_000


@pytest.mark.skipif(sys.platform != "linux", reason="containers are Linux's")
def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "CONTAINER_LIMITS", [tmp_path / "memory.max"])
    (tmp_path / "memory.max").write_text("max\n")
    unlimited = lazy.available_memory()
    (tmp_path / "memory.max").write_text(f"{psutil.Process().memory_info().rss + 10**8}\n")
    assert 5e7 < lazy.available_memory() < 1.5e8 < unlimited


@pytest.mark.parametrize("name", ["forest", "boosted"])
def test_operators_take_any_batch_and_check_every_shape(name):
    X, y = zoo.table(60)
    model, v = zoo.make(name).fit(X, y), np.random.default_rng(0).normal(size=(3, 60, 2))
    W, operator = model.predict_weights(X[:7]), model.weight_operator(X[:7])
    close(operator._matmat(v), W @ v)  # what SciPy 1.18 and later pass on
    close(operator._matvec(v[..., 0]), v[..., 0] @ W.T)
    close(operator._rmatvec(v[:, :7, 0]), v[:, :7, 0] @ W)
    close(operator @ v[0, :, :1], W @ v[0, :, :1])
    assert (operator @ v[0, :, :0]).shape == (7, 0)
    for call, wrong in (operator._matmat, v[0].T), (operator._matvec, v[0, :59, 0]):
        with pytest.raises(ValueError, match="cannot multiply"):
            call(wrong)


def test_results_too_large_are_refused_with_the_alternatives():
    x = np.arange(1_000_000.0)
    tree = DecisionTree(max_depth=1).fit(x, x)
    for call in (tree.predict_weights, tree.similarity):
        with pytest.raises(MemoryError, match=r"8,000\.0 GB.*sparse=True"):
            call()
        with pytest.raises(MemoryError, match=r"limit of 2\*\*31.*operator"):
            call(sparse=True)
    close(tree.weight_operator() @ x, tree.predict(x))
