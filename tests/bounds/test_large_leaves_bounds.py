"""The kernels for large leaves stay within their arrays, whatever the forest and the question."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from treeweights_nb import RandomForest
from treeweights_nb.weights import matrix
from treeweights_nb.weights.lazy import keep_largest

pytestmark = pytest.mark.filterwarnings("ignore")
pick = st.sampled_from


@settings(max_examples=60)
@given(
    n=pick([400, 1, 2, 33, 130, 1100]),
    n_trees=pick([5, 1, 2]),
    depth=pick([0, 1, 3, None]),
    filling=pick([{}, {"leaf_rows": "all"}, {"sampling": "subsample"}, {"max_samples": 20_000}]),
    is_weighted=st.booleans(),
    oob=st.booleans(),
    k=pick([1, 7, 256]),
)
def test_every_shorter_way(n, n_trees, depth, filling, is_weighted, oob, k):
    rng = np.random.default_rng(n)
    X = np.column_stack([rng.normal(size=n), rng.integers(2, size=n)])
    X[rng.random(n) < 0.1, 0] = np.nan
    weight = np.r_[1, rng.integers(3, size=n - 1) * 10 ** rng.uniform(-3, 3, n - 1)] if is_weighted else None
    forest = RandomForest(n_estimators=n_trees, max_depth=depth, random_state=0, **filling)
    forest.fit(X, np.fmax(X[:, 0] - 1, 0), weight)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrix.LeafMatrix, "visits", 1e12)  # every shorter way now seems worth while
        weights, asked = forest.fit_.weights(None if oob else X, True, 1), None if oob else X
        whole = weights.build(sparse=True)
        assert_array_equal(weights.build(top_k=k), keep_largest(whole, k).toarray())
        assert_allclose(weights.sums_of_squares(), whole.power(2).sum(axis=1), rtol=1e-9)
        assert_allclose(weights.by_label(np.zeros(n, int)).build()[:, 0], whole.sum(axis=1))
        forest.predict(asked, quantile=[0, 1]), forest.predict_cdf(asked, [-1, 0, 9]), forest.sample(asked)
        forest.predict_local_linear(asked, ridge=0.1), forest.similarity(X, top_k=k)
        forest.neighbors(asked, k, oob=oob, return_std=n_trees > 3)
