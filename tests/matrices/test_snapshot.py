import dask.array
import numpy as np
import pytest
import scipy.sparse as sp

from cobra_gpu.matrices import open_matrix
from tests import oracles

COUNTS = np.random.default_rng(0).poisson(0.6, (40, 7)).astype(np.float32)
FACTORS = np.linspace(1, 2, 40)
LOGS = np.log1p(COUNTS * FACTORS[:, None])


@pytest.mark.parametrize("store", [np.array, sp.csr_matrix, sp.csc_array, dask.array.from_array])
def test_a_snapshot_holds_the_values_and_outlives_the_result(store):
    X = store(COUNTS)
    with open_matrix(X) as matrix:
        assert matrix.snapshot()[0] is X
        assert matrix.cells(np.array([1, 2])).snapshot()[0].shape == (2, 7)
        container, logs = matrix.log1p(FACTORS).snapshot()
        result = logs.into_result().minus(np.ones((1, 1, 7))).collect()
    assert type(container) is type(X)
    oracles.assert_parity(np.asarray(result), LOGS - 1, LOGS)
    oracles.assert_parity(np.asarray(container) if matrix.is_lazy else container, LOGS, LOGS)


@pytest.mark.parametrize("store", [sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("flaw", [None, "unsorted", "zero"])
def test_indices_are_shared_only_where_tidying_in_place_is_harmless(store, flaw):
    X = store(COUNTS)
    if flaw == "zero":
        X.data[0] = 0
    if flaw == "unsorted":
        X = store((X.data[::-1], X.indices[::-1].copy(), X.nnz - X.indptr[::-1]), X.shape)
    before = X.toarray()
    with open_matrix(X) as matrix:
        container, collected = matrix.log1p(FACTORS).snapshot()[0], matrix.log1p(FACTORS).collect()
    assert np.shares_memory(container.indices, X.indices) == (flaw is None)
    assert not np.shares_memory(collected.indices, X.indices)
    container.sort_indices()
    container.eliminate_zeros()
    np.testing.assert_array_equal(X.toarray(), before)


def test_the_survey_finds_both_extremes(tier):
    with open_matrix(np.array([[1.0, -2.5], [7.0, -0.5]]), tier) as matrix:
        survey = matrix.survey()
    assert (survey.minimum, survey.maximum, survey.negative) == (-2.5, 7, True)
