"""Boosting on sparse matrices, and on dense columns that are mostly one value."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from treeweights_nb import GradientBoosting
from treeweights_nb.boost import entries
from treeweights_nb.boost.binned import bin_columns


def thin_table(n, seed=0, d=70):
    """Columns of every kind, nearly all of them mostly one value. Columns 4 and 5 hold codes of categories."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)).round(2) * (rng.random((n, d)) < rng.uniform(0, 0.18, d))
    X[:, 0], X[:, 4] = rng.normal(size=n), rng.integers(5, size=n)
    X[:, 1] = np.where(rng.random(n) < 0.9, 3, 5 * rng.random(n))
    X[:, 2] = np.where(rng.random(n) < 0.9, np.nan, rng.normal(size=n))
    X[:, 5], X[:, 6:20] = rng.integers(9, size=n) * (rng.random(n) < 0.15), X[:, 6:20] > 0
    y = np.nansum(X[:, 1:] * rng.normal(size=d - 1), axis=1) + X[:, 5] % 2 * 3 + rng.normal(size=n)
    X[:, 15:30][rng.random((n, 15)) < 0.01] = np.nan
    return X, y, rng.uniform(0.5, 2, n)


def tree_bytes(model):
    return [array.tobytes() for array in model.trees_]


OPTIONS = [
    {},
    {"n_estimators": "auto"},
    {"max_bins": None, "subsample": 0.8},
    {"task": "Classification", "subsample": 0.6, "max_features": 0.3},
    {"loss": "quantile", "quantile": [0.2, 0.7], "n_iter_no_change": 2},
    {"monotonic_cst": {7: 1, 33: -1}, "interaction_cst": "pairwise", "min_samples_leaf": 0.01},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_a_sparse_matrix_gives_the_model_of_its_dense_twin(options):
    (X, y, w), (new, _, _) = thin_table(700), thin_table(300, 1)
    y = np.digitize(y, [-1, 3]) if "task" in options else y
    options = {"n_estimators": 12, "categorical_features": [4, 5], "random_state": 0} | options
    twin, model = (GradientBoosting(**options).fit(form, y, w) for form in (X, sparse.csc_array(X)))
    assert sparse.issparse(model.fit_.training.X) and tree_bytes(model) == tree_bytes(twin)
    for one in (twin, model):
        for rows in (slice(None), slice(1)):
            assert_array_equal(one.predict(sparse.csr_array(new[rows])), twin.predict(new[rows]))
    assert_array_equal(model.train_loss_, twin.train_loss_)
    if model.fit_.has_influence:
        assert_array_equal(model.influence(sparse.csr_array(new[:5])), twin.influence(new[:5]))
    if model.fit_.has_linear_weights:
        assert_allclose(
            model.predict_weights(sparse.csr_array(new[:9])) @ y, twin.predict(new[:9]), atol=1e-9
        )
    if model.n_estimators == "auto":
        assert_array_equal(model.oob_prediction_, twin.oob_prediction_)
        assert_array_equal(model.predict_interval(sparse.csr_array(new)), twin.predict_interval(new))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from([3, 60, 400, 2500]),
    st.sampled_from([1, 3, 20]),
    st.sampled_from([2, 20, 255, 1000]),
    st.sampled_from([2, 31, None]),
    st.sampled_from([1, 0.6]),
)
def test_listing_columns_changes_no_tree(n, min_leaf, max_bins, max_leaves, subsample):
    X, y, w = thin_table(n, n + min_leaf)
    model = GradientBoosting(
        n_estimators=3, max_bins=max_bins, min_samples_leaf=min_leaf, max_leaf_nodes=max_leaves
    )
    model.set_params(subsample=subsample, categorical_features=[4, 5], random_state=0)
    assert entries.part_columns(X).entries
    listed = tree_bytes(model.fit(X, y, w))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entries, "_FEWEST_COLUMNS", 10**6)
        assert listed == tree_bytes(model.fit(X, y, w))


@pytest.mark.parametrize("kept_bytes", [1, 2**28])
def test_threads_and_memory_for_histograms_never_change_a_bit(kept_bytes, monkeypatch):
    X, y, w = thin_table(6000)
    model = GradientBoosting(n_estimators=4, subsample=0.8, min_samples_leaf=2, random_state=0, n_jobs=1)
    expected = tree_bytes(model.fit(sparse.csr_array(X), y, w))
    monkeypatch.setattr("treeweights_nb.boost.training.count_threads", lambda _: 8)
    monkeypatch.setattr("treeweights_nb.boost.histogram_trees._KEPT_BYTES", kept_bytes)
    for n_jobs in (2, 5):
        assert tree_bytes(model.set_params(n_jobs=n_jobs).fit(sparse.csr_array(X), y, w)) == expected


@pytest.mark.parametrize("d", [1, 40])
@pytest.mark.parametrize("n_entries", [0, 3])
def test_a_matrix_with_nothing_to_split_predicts_the_mean(d, n_entries):
    X, y = (
        sparse.csr_array((np.ones(n_entries), (np.arange(n_entries), [0] * n_entries)), (90, d)),
        np.arange(90.0),
    )
    assert_allclose(GradientBoosting(n_estimators=3).fit(X, y).predict(X), y.mean())


def test_rare_columns_get_no_bins():
    X = sparse.random_array((2000, 3000), density=0.005, format="csr", rng=np.random.default_rng(0))
    slots = bin_columns(X, np.zeros(3000, int), 255, min_leaf=15).slots
    counts, used = np.bincount(X.indices), slots[slots["column"] >= 0]
    assert sorted(used["column"]) == np.flatnonzero(counts >= 15).tolist()
    assert_array_equal(used["n_edges"], counts[used["column"]] - 15 + 2)


def test_memory_follows_the_entries():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 10_000), density=0.001, format="csr", rng=rng)  # 1.6 GB if dense
    y, model = X @ rng.normal(size=10_000), GradientBoosting(n_estimators=3, min_samples_leaf=5)
    model.fit(X[:2000], y[:2000]).predict(X[:2000])  # compiling takes memory too
    tracemalloc.start()
    try:
        assert model.fit(X, y).score(X, y) > 0
        model.predict_weights(X[:2]), model.influence(X[:2])
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
