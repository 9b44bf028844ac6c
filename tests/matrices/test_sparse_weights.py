import dask.array
import numpy as np
import pytest
import scipy.sparse

from cobra_gpu.matrices import SparseWeights, open_matrix


@pytest.mark.parametrize(
    "store", [np.asarray, scipy.sparse.csr_array, lambda X: dask.array.from_array(X, 17)]
)
def test_both_passes_take_sparse_weights(store):
    rng = np.random.default_rng(0)
    X, groups, table = rng.poisson(0.5, (60, 9)) * 1.0, rng.integers(3, size=60), rng.normal(size=(3, 8, 9))
    weights = SparseWeights(rng.integers(8, size=(60, 3)), rng.random((60, 3)), 8)
    dense = np.einsum("im,imk->ik", weights.values, np.eye(8)[weights.columns])
    with open_matrix(store(X)) as matrix:
        sums, rest = matrix.group_sums(groups, 3, weights), matrix.minus(table, groups, weights)
        expected = X - np.einsum("ik,ikg->ig", dense, table[groups])
        np.testing.assert_allclose(sums, np.einsum("is,ik,ig->skg", np.eye(3)[groups], dense, X))
        np.testing.assert_allclose(rest.collect(), expected)
        np.testing.assert_allclose(rest.cells(np.array([3, 40])).collect(), expected[[3, 40]])
