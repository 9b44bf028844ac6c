"""How often host data crosses the bus, as the software driver counts it."""

import dask.array
import numpy as np
import pytest
import scipy.sparse as sp

import cobra_gpu as cg
from cobra_gpu.backend import choice
from cobra_gpu.matrices import open_matrix
from cobra_gpu.matrices.streamed import streaming
from tests import oracles
from tests.tiers import software

pytestmark = [pytest.mark.gpu, pytest.mark.software_driver]

COUNTS = np.random.default_rng(0).poisson(0.25, (200, 1000)).astype(np.float32)
LOGS = np.log1p(COUNTS.astype(float))
GENES, CELLS = np.arange(0, 1000, 10), np.arange(0, 200, 20)


@pytest.fixture(params=[np.asarray, sp.csr_array])
def X(request, monkeypatch):
    monkeypatch.setattr(choice.cuda(), "block_values", lambda resident: 15_000)
    assert choice.why_no_gpu() is None
    return request.param(COUNTS)


def crossings(X, work):
    """The bytes that are uploaded, less the small arguments that data on the GPU needs too, in units of X."""
    import cupy

    tallies = []
    for values in (cupy.asarray(COUNTS), X):
        with software.counting() as tally, open_matrix(values, "cuda") as matrix:
            work(matrix.log1p(np.ones(200)))
        tallies.append(tally["uploaded"])
    return (tallies[1] - tallies[0]) / (8 * X.nnz if sp.issparse(X) else X.nbytes)


def every_pass(logs):
    oracles.assert_parity(logs.group_sums().get()[0, 0], LOGS.sum(axis=0), 1e4 * LOGS.sum(axis=0))
    oracles.assert_parity(
        logs.cells(CELLS).minus(np.ones((1, 1, 1000))).collect().get(), LOGS[CELLS] - 1, LOGS
    )
    np.testing.assert_allclose(logs.genes(GENES).group_sums().get()[0, 0], LOGS[:, GENES].sum(axis=0), 1e-6)
    result = logs.minus(np.ones((1, 1, 1000))).collect()
    oracles.assert_parity(result if isinstance(result, np.ndarray) else result.get(), LOGS - 1, LOGS)


def test_what_fits_crosses_once(X):
    assert 1 <= crossings(X, every_pass) < 1.02


def test_what_does_not_fit_stays_in_part(X, monkeypatch):
    monkeypatch.setattr(choice.cuda(), "free_bytes", lambda: 400_000)
    assert 1.2 < crossings(X, every_pass) < 1.9


def test_genes_and_cells_are_picked_before_the_upload(X):
    def twice(logs):
        some = logs.genes(GENES).cached()
        return some.group_sums(), some.group_sums(squared=True)

    assert crossings(X, twice) < 0.12
    assert crossings(X, lambda logs: logs.cells(CELLS)) < 0.06


def test_a_streamed_file_is_read_once_for_all_reductions():
    reads = []
    X = dask.array.from_array(COUNTS, (50, -1)).map_blocks(lambda x: reads.append(1) or x, meta=COUNTS[:0])
    with streaming(lambda *_: None), open_matrix(X, "cuda") as matrix:
        matrix.survey()
        reads.clear()
        sums = matrix.log1p(np.ones(200)).cached().group_sums()
    np.testing.assert_allclose(sums.get()[0, 0], LOGS.sum(axis=0), 1e-6)
    assert not reads


def test_a_labelled_correction_of_data_on_the_gpu_waits_once():
    X, cells = choice.cuda().asarray(LOGS), np.arange(200)
    with software.counting() as tally:
        cg.correct(X, cells % 2, cells % 3, {"age": np.sqrt(cells)})
    assert tally["waits"] == 1


@pytest.mark.filterwarnings("ignore:.*clusters of one batch")
def test_a_label_free_correction_waits_at_most_40_times():
    adata = cg.datasets.atlas(300, 60, n_batches=3, n_types=3, density=0.3)
    X = choice.cuda().asarray(adata.X.log1p().toarray())
    with software.counting() as tally:
        cg.correct(X, adata.obs["batch"])
    assert 0 < tally["waits"] <= 40
