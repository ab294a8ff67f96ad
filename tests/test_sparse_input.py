"""A sparse matrix is read as its dense twin is."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from treeweights_nb import RandomForest
from treeweights_nb.data.schema import read_table
from treeweights_nb.data.sparse import SparseRows
from treeweights_nb.data.training import row_hashes

FORMATS = ("coo", "csr", "csc", "bsr", "dia", "dok", "lil")


def twin(seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(-2, 4, (30, 6)) * (rng.random((30, 6)) < 0.3) * 1.0


def assert_reads_as(matrix, expected, **options):
    (schema, points), (dense_schema, dense_points) = (read_table(X, **options) for X in (matrix, expected))
    assert schema == dense_schema
    for rows in points, schema.encode(matrix), points[np.arange(len(points))], points[:]:
        assert type(rows) is SparseRows and rows.dtype == np.float64
        assert sparse.csr_array((rows.data, rows.indices, rows.indptr), rows.shape).has_canonical_format
        assert rows.data.all() and rows.indices.dtype == np.int32
        assert_array_equal(rows.toarray(), dense_points)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_and_dtype(form, kind):
    for dtype in bool, np.int8, np.uint64, np.float32, np.longdouble:
        X = abs(twin()).astype(dtype)
        assert_reads_as(getattr(sparse, f"{form}_{kind}")(X), X)


@pytest.mark.parametrize("dtype", [float, bool])
def test_untidy_entries_are_tidied_in_a_copy(dtype):
    parts = np.array([2, 1, 3, 0, 4, -4], dtype), np.array([2, 0, 2, 1, 0, 0]), np.array([0, 4, 6])
    matrix = sparse.csr_array(tuple(part.copy() for part in parts), (2, 3))
    assert_reads_as(matrix, matrix.toarray())
    for now, before in zip((matrix.data, matrix.indices, matrix.indptr), parts):
        assert_array_equal(now, before)


def test_gaps_infinities_and_categories():
    X = twin()
    X[:3, 0], X[3:5, 1], X[:, 2], X[7, 3] = np.nan, [np.inf, -np.inf], np.nan, np.nan
    matrix = sparse.csr_array(X)
    assert_reads_as(matrix, X)
    assert_reads_as(matrix, X, categorical_features=[3, 5])
    assert_reads_as(matrix[:, 3:], X[:, 3:], categorical_features=[0, 1, 2])
    assert_array_equal(matrix.toarray(), X)


def test_sparse_columns_of_pandas():
    X = twin()
    frame = pd.DataFrame({f"c{j}": pd.arrays.SparseArray(X[:, j], fill_value=0) for j in range(6)})
    frame = frame.assign(
        town=["a", "b", None] * 10, size=X[:, 0], rare=pd.arrays.SparseArray([1, np.nan] * 15)
    )
    frame = frame.join(pd.get_dummies(pd.Series(list("xyz") * 10), sparse=True))
    plain = pd.DataFrame({name: np.asarray(frame[name]) for name in frame})
    assert_reads_as(frame, plain)
    schema, points = read_table(plain)
    assert_array_equal(schema.encode(frame[frame.columns[::-1]]).toarray(), points)


def test_one_axis_is_a_row_or_a_column():
    X = twin()
    assert_array_equal(read_table(X)[0].encode(sparse.coo_array(X[1])).toarray(), X[1:2])
    assert_reads_as(sparse.coo_array(X[:, 0]), X[:, 0])


def test_refusals():
    with pytest.raises(ValueError, match="Complex data"):
        read_table(sparse.csr_array(twin() * 1j))
    with pytest.raises(ValueError, match="cannot tell apart"):
        read_table(sparse.csr_array(np.array([[2**53], [2**53 + 1]])))
    with pytest.raises(ValueError, match="X has 5 features"):
        read_table(twin())[0].encode(sparse.csr_array(twin()[:, :5]))
    with pytest.raises(ValueError, match="0 sample"):
        read_table(twin())[0].encode(sparse.csr_array((0, 6)))
    with pytest.raises(ValueError, match="must be < 2"):
        read_table(sparse.csr_array(([1.0], [5], [0, 1]), (1, 2)))


def test_rows_hash_alike_in_both_forms():
    assert_array_equal(row_hashes(read_table(sparse.csr_array(twin()))[1]), row_hashes(twin()))


@pytest.mark.parametrize("n_rows", [1, 7, 700])
@pytest.mark.parametrize("max_depth", [2, None])
def test_sparse_rows_reach_the_leaves_of_their_twins(max_depth, n_rows):
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 4, (1400, 150)) * (rng.random((1400, 150)) < 0.04) * 1.0
    X[:, :2], X[rng.random(X.shape) < 0.003] = rng.integers(6, size=(1400, 2)), np.nan
    forest = RandomForest(n_estimators=5, max_depth=max_depth, categorical_features=[0], random_state=0)
    forest.fit(X[700:], np.nan_to_num(X[700:]) @ rng.normal(size=150))
    assert_array_equal(forest.apply(sparse.csr_array(X[:n_rows])), forest.apply(X[:n_rows]))
