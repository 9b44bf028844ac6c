import dask.array
import numpy as np
import pytest
import scipy.sparse

from cobra_gpu.matrices import open_matrix
from cobra_gpu.matrices.streamed import streaming


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("heights", [(23,), (0, 5, 0, 1, 17, 0), (1,) * 23])
def test_passes_go_through_the_chunks_in_order_and_the_result_stays_lazy(tier, kind, heights):
    X, reports = np.random.default_rng(0).poisson(0.7, (23, 4)).astype(float), []
    array = dask.array.from_array(X, (heights, 4)).map_blocks(kind, meta=kind(X[:0]))
    groups = np.arange(23) % 3
    with streaming(lambda *report: reports.append(report)), open_matrix(array, tier) as matrix:
        sums = tier.to_host(matrix.group_sums(groups, 3))
        some = tier.to_host(matrix.cells(np.array([0, 5, 22])).group_sums())
        result = matrix.minus(sums, groups).collect()
    expected = np.array([X[groups == group].sum(axis=0) for group in range(3)])
    np.testing.assert_array_equal(sums[:, 0], expected)
    np.testing.assert_array_equal(some[0, 0], X[[0, 5, 22]].sum(axis=0))
    np.testing.assert_array_equal(result.compute(), X - expected[groups])
    assert ("add_sums", 23, 23) in reports
