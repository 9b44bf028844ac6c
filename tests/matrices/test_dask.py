import os
import signal
from contextlib import suppress
from functools import partial

import anndata as ad
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from distributed.protocol import pickle

import cobra_gpu as cg
from tests import oracles

rng = np.random.default_rng(0)
COUNTS = rng.poisson(0.7, (90, 12)).astype(np.float32)
BATCH, TYPE = np.sort(rng.integers(3, size=90)), rng.integers(3, size=90)  # so chunks lack some groups
COVARIATES = {"age": rng.normal(size=90)}
EXPECTED = oracles.cobra(COUNTS, BATCH, TYPE, COVARIATES)
UNEVEN = (0, 1, 30, 0, 9, 20, 5, 25, 0)


@pytest.mark.parametrize("genes", [(12,), (5, 7)])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix, sp.csr_array, sp.csc_matrix])
def test_uneven_and_empty_chunks(tier, container, genes):
    X = da.from_array(COUNTS, chunks=(UNEVEN, genes)).map_blocks(container, meta=container(COUNTS[:0, :0]))
    result = cg.correct(X, BATCH, TYPE, COVARIATES, device=tier)
    assert result.chunks == (UNEVEN, (12,))
    assert type(result._meta) is np.ndarray
    oracles.assert_parity(result.compute(), EXPECTED, COUNTS)


def test_the_result_is_lazy():
    reads = []
    X = da.from_array(COUNTS, chunks=(30, 12)).map_blocks(lambda x: reads.append(1) or x, meta=COUNTS[:0, :0])
    model = cg.Cobra().fit(X, BATCH, TYPE, COVARIATES)
    reads.clear()
    result = model.transform(X, BATCH, TYPE, COVARIATES)
    assert not reads
    oracles.assert_parity(result[:30].compute(), EXPECTED[:30], COUNTS)
    assert len(reads) == 1


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_normalising_keeps_the_kind_of_chunk(container):
    X = da.from_array(COUNTS, chunks=(UNEVEN, 12)).map_blocks(container, meta=container(COUNTS[:0, :0]))
    adata = ad.AnnData(X, obs=pd.DataFrame({"batch": BATCH}, index=map(str, range(90))))
    cg.pp.normalize(adata, "batch")
    result, expected = adata.X.compute(), oracles.paper_normalize(COUNTS, BATCH)
    assert type(result) is type(container(COUNTS))
    oracles.assert_parity(result, expected, expected)


def test_a_task_gets_only_its_own_metadata():
    cells = np.arange(100_000)
    result = cg.correct(da.ones((len(cells), 3), chunks=(5_000, 3)), cells % 4, cells % 3)
    sizes = [len(pickle.dumps(task)) for task in dict(result.dask).values()]
    assert max(sizes) < 5_000 * 20  # a stratum and a weight for each of its cells
    assert sum(sizes) < len(cells) * 20


def test_a_non_finite_value_is_located():
    X = COUNTS.copy()
    X[41, 7] = np.nan
    with pytest.raises(ValueError, match="cell 41 has nan for gene 7"):
        cg.correct(da.from_array(X, chunks=(UNEVEN, 5)), BATCH, TYPE)


def test_unknown_chunk_sizes_are_refused():
    X = da.from_array(COUNTS)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        cg.correct(X[X[:, 0] >= 0], BATCH, TYPE)


def die_once(block, marker):
    with suppress(FileExistsError):
        marker.touch(exist_ok=False)
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return block


def test_on_worker_processes_when_one_is_killed_in_each_pass(tmp_path):
    marker = tmp_path / "killed"
    X = da.from_array(COUNTS, chunks=(UNEVEN, 12)).map_blocks(
        partial(die_once, marker=marker), meta=COUNTS[:0, :0]
    )
    settings = {"temporary-directory": str(tmp_path), "distributed.comm.timeouts.connect": "10s"}
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with dask.config.set(settings), LocalCluster(**options) as cluster, Client(cluster):
        lazy = cg.correct(X, BATCH, TYPE, COVARIATES)
        marker.unlink()
        result = lazy.compute()
    assert marker.exists()
    oracles.assert_parity(result, EXPECTED, COUNTS)
    np.testing.assert_array_equal(result, cg.correct(X, BATCH, TYPE, COVARIATES).compute())
