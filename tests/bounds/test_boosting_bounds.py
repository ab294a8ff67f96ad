"""Boosting's kernels for listed columns, quantiles, batches of stages and masks stay within their arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from test_boosting_sparse import thin_table

from treeweights_nb import GradientBoosting

pick = st.sampled_from
OPTIONS = {
    "loss": pick(["absolute_error", "quantile", "huber"]),
    "quantile": st.just([0.01, 0.5, 0.99]),
    "max_bins": pick([2, 1000]),
    "max_leaf_nodes": pick([2, 64, None]),
    "min_samples_leaf": pick([1, 3, 0.4]),
    "subsample": pick([0.05, 0.7]),
    "max_features": st.just(1),
    "monotonic_cst": st.just({7: 1}),
    "interaction_cst": st.just("pairwise"),
    "categorical_features": st.just([4, 5]),
}


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    pick([1, 2, 9, 65, 700, 3000]),
    pick([30, 41, 70]),
    pick([1, 3]),
    st.booleans(),
    st.fixed_dictionaries({}, optional=OPTIONS),
)
def test_thin_tables(n, d, n_threads, is_sparse, options):
    (X, y, w), (new, _, _) = thin_table(n, n, d), thin_table(67, 0, d)
    model = GradientBoosting(n_estimators=3, random_state=0, n_jobs=n_threads, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("treeweights_nb.boost.training._team_size", lambda *_: n_threads)
        model.fit(sparse.csr_array(X) if is_sparse else X, y, w)
    np.testing.assert_array_equal(model.predict(new), list(model.staged_predict(new))[-1])
