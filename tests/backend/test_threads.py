"""The CPU kernels when their rows are split between threads."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_info, threadpool_limits

import cobra_gpu as cg
from cobra_gpu.backend import cpu, threads
from cobra_gpu.matrices import open_matrix
from tests import oracles
from tests.backend import test_primitives as primitives


@pytest.fixture
def split(monkeypatch):
    """Make the kernels use a number of threads, however small the input and the machine."""
    monkeypatch.setattr(threads, "VALUES_PER_THREAD", 1)
    monkeypatch.setattr("cobra_gpu.backend.cpu_products.MOST_TILE_CELLS", 30)
    return lambda count: monkeypatch.setattr(threads, "thread_count", lambda: count)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return rng.normal(size=(300, 40)), rng.integers(3, size=300), rng.integers(4, size=300)


@pytest.mark.parametrize("count", [2, 7, 100])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "name", ["add_sums", "subtract", "sparse_weights", "survey", "log1p", "products", "taking_and_joining"]
)
def test_any_thread_count(split, count, sparse, name):
    split(count)
    getattr(primitives, f"test_{name}")(primitives.Case(cpu(), (70, 129), sparse, "float64"))


def test_calls_from_several_threads_give_the_same_bits(split, data):
    split(3)
    with ThreadPoolExecutor(6) as pool:
        first, *others = pool.map(lambda _: cg.correct(*data), range(12))
    oracles.assert_parity(first, oracles.cobra(*data), data[0])
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own_pool(split, data):
    split(2)
    expected = cg.correct(*data)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(cg.correct, data).get(60), expected)


@pytest.mark.parametrize("limit", threads.LIMITS)
def test_environment_limits_the_threads(monkeypatch, limit):
    for name in threads.LIMITS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(threads, "_quota", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    assert threads.thread_count() == 16
    monkeypatch.setenv(limit, "3")
    assert threads.thread_count() == 3


def test_blas_gets_its_threads_back_after_overlapping_and_failed_calls(split, data):
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    split(2)
    cg.correct(*data[:2])  # every BLAS is loaded by now
    with threadpool_limits(2, "blas"):
        before = counts()
        with cpu().iterating():
            assert counts() <= {1}
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: cg.correct(*data[:2]), range(8)))
        with pytest.raises(ZeroDivisionError), cpu().iterating():
            _ = 1 / 0
        assert counts() == before


def test_the_kernels_also_run_uncompiled():
    program = """
import numpy as np, scipy.sparse, cobra_gpu as cg
X, batch = np.arange(80.0).reshape(40, 2), np.arange(40) % 2
corrected = cg.correct(scipy.sparse.csr_array(X), batch, np.zeros(40))
np.testing.assert_allclose(corrected, X + 1 - 2 * batch[:, None], atol=1e-12)
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)


@pytest.mark.parametrize("store", [np.array, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_threads_that_share_a_pass_give_what_one_does(split, monkeypatch, store):
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.random(150) ** 8, (900, 150)).astype(np.float64)  # a few common genes, and many rare
    logs, genes = np.log1p(X), rng.permutation(150)[:100]
    split(3)
    monkeypatch.setattr("cobra_gpu.backend.cpu_backend.THREAD_VALUES", 2_000)
    monkeypatch.setattr("cobra_gpu.matrices.local.TABLE_COST", 0)
    with open_matrix(store(X)) as matrix:
        values = matrix.log1p(np.ones(900))
        oracles.assert_near(values.gram(), logs.T @ logs, 1e-13)
        oracles.assert_near(values.genes(genes).matmul(np.eye(100)), logs[:, genes], 1e-15)
        for picked, expected in [(values, logs), (values.genes(genes), logs[:, genes])]:
            oracles.assert_near(oracles.dense(picked.collect()), expected, 1e-15)
        oracles.assert_near(matrix.into_result().minus(np.ones((1, 1, 150))).collect(), X - 1, 0)


def test_the_logarithm_is_numpys_over_the_whole_range():
    rng = np.random.default_rng(0)
    X = np.vstack([np.exp(rng.uniform(-700, 700, (20, 500))), np.arange(500.0)])
    with open_matrix(X) as matrix:
        np.testing.assert_allclose(matrix.log1p(np.ones(len(X))).collect(), np.log1p(X), rtol=1e-15)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("store", [sp.csr_array, sp.csc_array])
def test_a_matrix_that_stores_nothing(split, count, store):
    split(count)
    with open_matrix(store((50, 40))) as matrix:
        logs = matrix.log1p(np.ones(50))
        assert not matrix.survey().totals.any()
        assert not any(each.any() for each in (logs.gram(), logs.gram(np.ones((40, 2))), logs.group_sums()))
        assert logs.snapshot()[0].nnz == logs.genes(np.arange(3)).collect().nnz == 0
