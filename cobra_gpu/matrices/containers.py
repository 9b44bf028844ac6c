"""The edge of this layer: from the containers that users hold to a `Matrix`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from cobra_gpu.backend import Array, Backend, Csr, Device, choose, cpu
from cobra_gpu.backend.choice import cuda
from cobra_gpu.matrices.local import LocalMatrix
from cobra_gpu.matrices.matrix import Matrix
from cobra_gpu.matrices.sources import DenseRows, Source, SparseColumns, SparseRows, block_source
from cobra_gpu.matrices.transposed import transposed


@contextmanager
def open_matrix(
    X: Any,
    device: Device = "auto",
    *,
    compute_bound: bool = False,
    cell_names: Sequence[Any] | None = None,
    gene_names: Sequence[Any] | None = None,
) -> Iterator[Matrix]:
    """Check a user's matrix, choose its backend, and make that backend's device current.

    `compute_bound` says that the work ahead is matrix products, for which host data is worth sending to a GPU.
    """
    if _is(X, "pandas", "DataFrame"):
        cell_names, gene_names, X = X.index, X.columns, _frame_values(X)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(_result_dtype(X)), np.nan)
    elif isinstance(X, list | tuple | np.ndarray):
        X = np.asarray(X)
    _check(X)
    with ExitStack() as stack:
        matrix: Matrix
        if _is(X, "dask.array", "Array"):
            from cobra_gpu.matrices.streamed import dask_matrix

            matrix = dask_matrix(X, _result_dtype(X), device, _home(X._meta, device), compute_bound)
            backend = matrix.backend
        else:
            home = _home(X, device)
            backend = choose(device, home, compute_bound_values=X.shape[0] * X.shape[1] * compute_bound)
            stack.enter_context(home.active())
            matrix = local_matrix(X, backend)
        stack.enter_context(backend.active())
        yield replace(matrix, cell_names=cell_names, gene_names=gene_names)


def in_memory(array: Array, backend: Backend) -> Matrix:
    """A float64 array that a method has made, such as principal components, as a matrix."""
    return LocalMatrix.of(
        block_source(backend.asarray(array, "float64"), backend, np.dtype("float64")), backend
    )


def local_matrix(X: Any, backend: Backend) -> LocalMatrix:
    return LocalMatrix.of(source_of(X, _home(X, backend)), backend, wrap=partial(_sparse_like, X))


def source_of(X: Any, home: Backend, dtype: np.dtype[Any] | None = None) -> Source:
    dtype = _result_dtype(X) if dtype is None else dtype
    if _is(X, "anndata.abc", "CSRDataset") or _is(X, "anndata.abc", "CSCDataset"):
        data, indices, indptr = (X.group[key] for key in ("data", "indices", "indptr"))
        shape = X.shape if X.format == "csr" else X.shape[::-1]
        rows = SparseRows(data, indices, indptr[...].astype(np.int64), shape, home, dtype, on_disk=True)
        return rows if X.format == "csr" else transposed(rows)
    if not _is_sparse(X):
        return DenseRows(X, home, dtype, on_disk=_is(X, "h5py", "Dataset") or _is(X, "zarr", "Array"))
    if X.format == "csc" and home is cpu():
        return SparseColumns(X, dtype)
    if X.format != "csr":
        X = X.astype(dtype, copy=False).tocsr() if home is cpu() else X.copy().tocsr()
    if home is not cpu() and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    indptr = home.to_host(X.indptr).astype(np.int64)
    return SparseRows(X.data, X.indices, indptr, X.shape, home, dtype, trusted=home is not cpu())


def join_genes(pieces: Sequence[Any]) -> Any:
    """One row chunk of a Dask array, from its chunks along the genes."""
    if len(pieces) == 1:
        return pieces[0]
    if _is_sparse(pieces[0]):
        return _sparse_module(pieces[0]).hstack(pieces, format=pieces[0].format)
    return np.concatenate(pieces, axis=1)  # NumPy hands CuPy arrays over to CuPy


def dense_like(X: Any) -> Array:
    """An empty dense array in the place where X lives."""
    return _home(X, "auto").empty((0, 0))


def empty_sparse_like(X: Any) -> Any:
    """An empty sparse matrix of the kind that a sparse result of X has."""
    return X if _is_sparse(X) else _sparse_module(X).csr_matrix((0, 0), dtype="float32")


def _is(X: Any, module: str, name: str) -> bool:
    """`isinstance` without an import: a library that is not loaded has made no objects."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def _is_cupy_sparse(X: Any) -> bool:
    module = sys.modules.get("cupyx.scipy.sparse")
    return module is not None and module.issparse(X)


def _is_sparse(X: Any) -> bool:
    return scipy.sparse.issparse(X) or _is_cupy_sparse(X)


def _sparse_module(X: Any) -> Any:
    on_gpu = _is_cupy_sparse(X) or _is(X, "cupy", "ndarray")
    return import_module("cupyx.scipy.sparse") if on_gpu else scipy.sparse


def _home(X: Any, device: Device) -> Backend:
    if _is(X, "cupy", "ndarray"):
        return cuda(X.device.id)
    if _is_cupy_sparse(X):
        return cuda(X.data.device.id)
    return device if isinstance(device, Backend) and device.owns(X) else cpu()


def _sparse_like(X: Any, block: Csr) -> Any:
    module = _sparse_module(X)
    kind = module.csr_array if isinstance(X, getattr(module, "sparray", ())) else module.csr_matrix
    indptr = block.indptr.astype(np.int32) if block.data.shape[0] < 2**31 else block.indptr
    result = kind((block.data, block.indices, indptr), shape=block.shape)
    return result.tocsc() if getattr(X, "format", "csr") == "csc" else result


def _frame_values(frame: Any) -> Any:
    """Column by column, since pandas' nullable types would make one array of objects."""
    if text := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise TypeError(f"The matrix must hold numbers, but its column {text[0]!r} does not.")
    doubles = any(word in str(dtype).lower() for dtype in set(frame.dtypes) for word in ("float64", "double"))
    return frame.to_numpy(np.float64 if doubles else np.float32, na_value=np.nan)


def _result_dtype(X: Any) -> np.dtype[Any]:
    return np.dtype("float64" if _dtype_name(X).endswith("float64") else "float32")


def _dtype_name(X: Any) -> str:
    return X.dtype.name if isinstance(X.dtype, np.dtype) else str(X.dtype).rpartition(".")[2]


def _check(X: Any) -> None:
    if _is(X, "anndata", "AnnData"):
        raise TypeError("This function takes a matrix. For an AnnData, use the functions in cobra_gpu.pp.")
    if not (hasattr(X, "shape") and hasattr(X, "dtype")):
        raise TypeError(f"The matrix must be a dense, sparse or Dask array, not {type(X).__name__}.")
    if not _dtype_name(X).startswith(("float", "int", "uint", "bool")):
        raise TypeError(f"The matrix must hold real numbers, not {X.dtype}.")
    if len(X.shape) != 2:
        raise ValueError(f"The matrix must be cells x genes, but its shape is {X.shape}.")
    if np.isnan(X.shape).any():
        raise ValueError("The Dask array's chunk sizes are unknown: call its compute_chunk_sizes() first.")
    if 0 in X.shape:
        raise ValueError(f"The matrix is empty: it has {X.shape[0]} cells and {X.shape[1]} genes.")
