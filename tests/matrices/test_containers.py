"""Every way to hold a matrix gives the same correction, and none is changed by it."""

import copy
import pickle
import subprocess
import sys

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

import cobra_gpu as cg
from cobra_gpu.matrices import open_matrix
from tests import oracles

rng = np.random.default_rng(0)
COUNTS = rng.poisson(0.7, (60, 23)).astype(np.float32)
BATCH, TYPE = rng.integers(3, size=60), rng.integers(3, size=60)
EXPECTED = oracles.cobra(COUNTS, BATCH, TYPE)


def read_only(X):
    X = X.copy()
    for array in (X.data, X.indices, X.indptr) if sp.issparse(X) else (X,):
        array.flags.writeable = False
    return X


def wide_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def untidy(kind, X):
    """Each entry split in two, plus explicit zeros, in random order."""
    X = X.T if kind is sp.csc_array else X
    rows, columns = (np.tile(index.ravel(), 2) for index in np.indices(X.shape))
    data = np.r_[np.minimum(X, 1).ravel(), (X - np.minimum(X, 1)).ravel()]
    order = np.lexsort([rng.random(len(rows)), rows])
    return kind((data[order], columns[order], np.arange(len(X) + 1) * 2 * X.shape[1]), shape=COUNTS.shape)


CONTAINERS = {
    **{
        kind.__name__: kind
        for kind in (sp.csr_array, sp.csr_matrix, sp.csc_array, sp.csc_matrix, sp.coo_array)
    },
    **{kind.__name__: kind for kind in (sp.coo_matrix, sp.lil_array, np.asfortranarray, pd.DataFrame)},
    **{
        name: lambda X, name=name: X.astype(name)
        for name in ("float16", "float64", "uint8", "int64", ">f4", ">f8")
    },
    "np.matrix": lambda X: X.view(np.matrix),
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "Fortran integers": lambda X: np.asfortranarray(X, np.int16),
    "Fortran float16": lambda X: np.asfortranarray(X, np.float16),
    "read-only": read_only,
    "read-only CSR": lambda X: read_only(sp.csr_array(X)),
    "integer CSR": lambda X: sp.csr_array(X.astype(np.int32)),
    "integer CSC": lambda X: sp.csc_array(X.astype(np.uint8)),
    "int64 indices": lambda X: wide_indices(sp.csr_array(X)),
    "int64 indices, CSC": lambda X: wide_indices(sp.csc_array(X)),
    "untidy CSR": lambda X: untidy(sp.csr_array, X),
    "untidy CSC": lambda X: untidy(sp.csc_array, X),
    "repeated but sorted CSR": lambda X: untidy(sp.csr_array, X).sorted_indices(),
    "repeated but sorted CSC": lambda X: untidy(sp.csc_array, X).sorted_indices(),
    "nullable DataFrame": lambda X: pd.DataFrame(X).astype("Int32"),
}


@pytest.fixture(params=[1 << 22, 70], ids=["one block", "many blocks"])
def backend(request, tier, monkeypatch):
    monkeypatch.setattr(type(tier), "block_values", lambda self, resident: request.param)
    return tier


def contents(X):
    if sp.issparse(X) and X.format in ("csr", "csc"):
        return pickle.dumps([X.data.tolist(), X.indices.tolist(), X.indptr.tolist()])
    return oracles.dense(X).tobytes()


@pytest.mark.parametrize("name", CONTAINERS)
def test_gives_the_same_result_and_is_unchanged(backend, name):
    X = CONTAINERS[name](COUNTS)
    before = contents(copy.deepcopy(X))
    result = cg.correct(X, BATCH, TYPE, device=backend)
    assert type(result) is np.ndarray
    assert result.dtype == (np.float64 if name in ("float64", ">f8") else np.float32)
    oracles.assert_parity(result, EXPECTED, COUNTS)
    with open_matrix(X, backend) as matrix:  # unlike sums, a logarithm shows whether entries were merged
        oracles.assert_parity(
            matrix.log1p(np.ones(60)).collect(), np.log1p(COUNTS, dtype=float), np.log1p(COUNTS)
        )
    assert contents(X) == before


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("store", ["h5", "zarr"])
def test_on_disk(backend, tmp_path, store, sparse):
    group = h5py.File(tmp_path / "x", "w") if store == "h5" else zarr.open_group(tmp_path / "x", mode="w")
    ad.io.write_elem(group, "X", sp.csr_array(COUNTS) if sparse else COUNTS)
    X = ad.io.sparse_dataset(group["X"]) if sparse else group["X"]
    oracles.assert_parity(cg.correct(X, BATCH, TYPE, device=backend), EXPECTED, COUNTS)


def test_a_fortran_array_wider_than_one_tile():
    X = rng.normal(size=(60, 300))
    oracles.assert_parity(cg.correct(np.asfortranarray(X), BATCH, TYPE), oracles.cobra(X, BATCH, TYPE), X)


def test_the_result_stays_on_the_device(backend):
    result = cg.correct(backend.asarray(COUNTS), BATCH, TYPE, device=backend)
    assert backend.owns(result)
    oracles.assert_parity(backend.to_host(result), EXPECTED, COUNTS)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_steps_and_reductions_compose(backend, container):
    factors, genes, cells = rng.random(60), np.array([7, 2, 11]), np.array([0, 1, 30, 59])
    expected, right = np.log1p(COUNTS * factors[:, None])[:, genes], rng.normal(size=(3, 2))
    with open_matrix(container(COUNTS.astype(np.float64)), backend) as matrix:
        lazy = matrix.log1p(factors).genes(genes)
        for values in (lazy, lazy.cached()):
            np.testing.assert_allclose(backend.to_host(values.matmul(right)), expected @ right)
            np.testing.assert_allclose(backend.to_host(values.gram()), expected.T @ expected)
            np.testing.assert_allclose(backend.to_host(values.gram(right)), expected.T @ expected @ right)
            np.testing.assert_allclose(
                backend.to_host(values.cells(cells).matmul(right)), expected[cells] @ right
            )


def test_a_sparse_result_shares_nothing_with_the_input():
    X = sp.csr_matrix(COUNTS)
    with open_matrix(X) as matrix:
        result = matrix.log1p(np.ones(60)).collect()
    assert type(result) is sp.csr_matrix
    for name in ("data", "indices", "indptr"):
        assert not np.shares_memory(getattr(result, name), getattr(X, name))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_value_is_located(backend, container, value):
    X = COUNTS.copy()
    X[41, 17] = value
    with pytest.raises(ValueError, match=f"cell 41 has {value} for gene 17"):
        cg.correct(container(X), BATCH, TYPE, device=backend)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (COUNTS[0], ValueError, r"cells x genes, but its shape is \(23,\)"),
        (COUNTS[:, :0], ValueError, "empty"),
        (COUNTS.astype(complex), TypeError, "real numbers"),
        (pd.DataFrame(COUNTS).assign(barcode="AAC"), TypeError, "'barcode'"),
        (ad.AnnData(COUNTS), TypeError, "cobra_gpu.pp"),
        ("counts.h5ad", TypeError, "not str"),
        (np.ma.masked_equal(COUNTS, 3), ValueError, "NaN"),
    ],
)
def test_what_is_not_a_matrix_is_refused(X, error, message):
    with pytest.raises(error, match=message):
        cg.correct(X, BATCH, TYPE)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(("field", "value"), [("indices", 1000), ("indices", -1), ("indptr", 10**6)])
def test_a_damaged_sparse_matrix_is_refused(kind, field, value):
    X = kind(COUNTS)
    getattr(X, field)[5] = value
    with pytest.raises(ValueError, match="damaged"):
        cg.correct(X, BATCH, TYPE)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_a_result_too_large_is_refused_under_a_memory_cap():
    program = """
import resource, numpy, psutil, scipy.sparse, cobra_gpu
cobra_gpu.correct(numpy.eye(4), [0, 0, 1, 1], [0, 0, 0, 0])
cap = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
cells = numpy.arange(50_000)
cobra_gpu.correct(scipy.sparse.csr_array((50_000, 10_000), dtype="float32"), cells % 2, cells % 3)
"""
    message = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True
    ).stderr.splitlines()[-1]
    for part in ("ValueError", "2.0 GB", "cobra-gpu correct", "corrected_pca"):
        assert part in message


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_work_that_is_done_in_the_result_leaves_the_input_alone(backend, container):
    X = container(COUNTS)
    X = backend.asarray(X) if container is np.array else X
    with open_matrix(X, backend) as matrix:
        logs = matrix.into_result().log1p(np.ones(60)).into_result()
        result = logs.minus(np.ones((1, 1, 23))).collect()
    result, X = (backend.to_host(array) if backend.owns(array) else array for array in (result, X))
    oracles.assert_parity(result, np.log1p(COUNTS, dtype=float) - 1, COUNTS)
    np.testing.assert_array_equal(oracles.dense(X), COUNTS)
