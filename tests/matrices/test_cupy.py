"""CuPy's containers, as rapids-singlecell holds them."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cobra_gpu as cg
from cobra_gpu.matrices import open_matrix
from tests import oracles, tiers

pytestmark = pytest.mark.gpu

rng = np.random.default_rng(0)
COUNTS = rng.poisson(0.7, (90, 12)).astype(np.float32)
COUNTS[:5] = 0  # so that the first chunk stores nothing
OBS = pd.DataFrame(
    {"batch": rng.integers(3, size=90), "type": rng.integers(2, size=90), "age": rng.normal(size=90)},
    index=map(str, range(90)),
)
LOGS = oracles.log_normalize(COUNTS)
EXPECTED = oracles.cobra(LOGS, OBS["batch"], OBS["type"], OBS[["age"]])
ROWS = (5, 40, 45)
KINDS = ["C", "F", "csr", "csc"]


@pytest.fixture(autouse=True)
def cp():
    tiers.backend("gpu")
    import cupy

    return cupy


def to_gpu(values, kind):
    import cupy
    import cupyx.scipy.sparse

    if kind in ("C", "F"):
        return cupy.array(values, order=kind)
    return getattr(cupyx.scipy.sparse, f"{kind}_matrix")(getattr(sp, f"{kind}_matrix")(values))


def in_chunks(values, kind, genes=(12,)):
    meta = to_gpu(values[:1, :1], kind)
    return da.from_array(values, chunks=(ROWS, genes)).map_blocks(to_gpu, kind, meta=meta)


def corrected(X, **options):
    adata = ad.AnnData(X, obs=OBS)
    cg.pp.cobra(adata, "batch", label_key="type", covariates=["age"], **options)
    return adata


@pytest.mark.parametrize("device", ["auto", "cpu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_the_result_stays_on_the_gpu(cp, kind, dtype, device):
    X = to_gpu(COUNTS.astype(dtype), kind)
    adata = corrected(X, device=device)
    assert isinstance(adata.X, cp.ndarray)
    assert adata.X.dtype == dtype
    assert adata.uns["cobra"]["device"] == ("cuda" if device == "auto" else "cpu")
    oracles.assert_parity(adata.X.get(), EXPECTED, LOGS)
    assert adata.layers["counts"] is X
    np.testing.assert_array_equal(oracles.dense(X.get()), COUNTS)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_host_data_visits_the_gpu_and_comes_back(container):
    adata = corrected(container(COUNTS), device="cuda")
    assert type(adata.X) is np.ndarray
    oracles.assert_parity(adata.X, EXPECTED, LOGS)


@pytest.mark.parametrize("kind", KINDS)
def test_normalising_keeps_the_container(kind):
    X = to_gpu(COUNTS, kind)
    result = cg.pp.normalize(ad.AnnData(X, obs=OBS), "batch", method="log", inplace=False)
    assert type(result) is type(X)
    oracles.assert_parity(result.get(), LOGS, LOGS)


def test_unsorted_and_repeated_entries_are_added_up_in_a_copy(cp):
    import cupyx.scipy.sparse

    halves = sp.hstack([sp.csr_matrix(COUNTS / 2)] * 2, format="csr")
    arrays = halves.data, halves.indices % 12, halves.indptr
    X = cupyx.scipy.sparse.csr_matrix(tuple(map(cp.array, arrays)), shape=COUNTS.shape)
    oracles.assert_parity(corrected(X).X.get(), EXPECTED, LOGS)
    np.testing.assert_array_equal(X.indices.get(), arrays[1])


def test_unsorted_rows_are_read_where_they_are(cp):
    import cupyx.scipy.sparse

    order = rng.permutation(300)
    values = sp.random_array((400, 300), density=0.3, format="csr", dtype=np.float32, rng=0)
    arrays = values.data, order[values.indices].astype(np.int32), values.indptr
    X, pool = (
        cupyx.scipy.sparse.csr_matrix(tuple(map(cp.array, arrays)), shape=values.shape),
        cp.cuda.MemoryPool(),
    )
    with cp.cuda.using_allocator(pool.malloc), open_matrix(X) as matrix:
        sums = matrix.group_sums()
    assert pool.total_bytes() <= 8 * values.nnz  # a pool keeps all that it has ever held
    np.testing.assert_allclose(sums.get()[0, 0, order], oracles.dense(values).sum(axis=0))


@pytest.mark.parametrize("hold", [to_gpu, in_chunks])
@pytest.mark.parametrize("kind", ["C", "csr"])
def test_picking_cells_and_genes(kind, hold):
    cells, genes, right = np.array([0, 7, 8, 89]), np.array([9, 2, 4]), rng.normal(size=(3, 2))
    with open_matrix(hold(COUNTS, kind)) as matrix:
        product = matrix.genes(genes).cells(cells).matmul(right)
    np.testing.assert_allclose(product.get(), COUNTS[np.ix_(cells, genes)] @ right, atol=1e-12)


@pytest.mark.parametrize("genes", [(12,), (5, 7)])
@pytest.mark.parametrize("kind", ["C", "csr"])
def test_dask_chunks_stay_lazy_and_on_the_gpu(cp, kind, genes):
    result = corrected(in_chunks(COUNTS, kind, genes)).X
    assert isinstance(result._meta, cp.ndarray)  # rapids-singlecell's PCA insists on both
    assert result.chunks == (ROWS, (12,))
    oracles.assert_parity(result.compute().get(), EXPECTED, LOGS)


def test_normalised_dask_chunks_stay_sparse():
    X = in_chunks(COUNTS, "csr")
    result = cg.pp.normalize(ad.AnnData(X, obs=OBS), "batch", method="log", inplace=False)
    assert type(result._meta) is type(X._meta)
    oracles.assert_parity(result.compute().get(), LOGS, LOGS)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_on_a_stream_of_the_callers(cp, device):
    with cp.cuda.Stream(non_blocking=True):
        results = [corrected(X, device=device).X.get() for X in (to_gpu(COUNTS, "C"), to_gpu(COUNTS, "csr"))]
    for result in results:
        oracles.assert_parity(result, EXPECTED, LOGS)


def test_the_callers_allocator_is_used_and_left_in_place(cp):
    sizes, before = [], cp.cuda.get_allocator()

    def allocate(size):
        sizes.append(size)
        return cp.cuda.malloc_managed(size)

    X = to_gpu(COUNTS, "csr")
    with cp.cuda.using_allocator(allocate):
        result = corrected(X).X
    assert result.nbytes in sizes
    assert cp.cuda.get_allocator() == before
    oracles.assert_parity(result.get(), EXPECTED, LOGS)
