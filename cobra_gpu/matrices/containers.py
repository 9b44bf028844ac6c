"""From the containers that users hold to sources of row blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cobra_gpu.backend import Array, Backend
from cobra_gpu.backend.kinds import home_of, is_instance, is_sparse, sparse_module
from cobra_gpu.matrices.local import LocalMatrix
from cobra_gpu.matrices.sources import DenseRows, Source, SparseColumns, SparseRows
from cobra_gpu.matrices.transposed import transposed


def local_matrix(X: Any, backend: Backend) -> LocalMatrix:
    return LocalMatrix.of(source_of(X, home_of(X, backend)), backend, container=X, is_input=True)


def source_of(X: Any, home: Backend, dtype: np.dtype[Any] | None = None) -> Source:
    dtype = result_dtype(X) if dtype is None else dtype
    if is_instance(X, "anndata.abc", "CSRDataset") or is_instance(X, "anndata.abc", "CSCDataset"):
        data, indices, indptr = (X.group[key] for key in ("data", "indices", "indptr"))
        shape = X.shape if X.format == "csr" else X.shape[::-1]
        rows = SparseRows(data, indices, indptr[...].astype(np.int64), shape, home, dtype, on_disk=True)
        return rows if X.format == "csr" else transposed(rows)
    if not is_sparse(X):
        return DenseRows(
            X, home, dtype, on_disk=is_instance(X, "h5py", "Dataset") or is_instance(X, "zarr", "Array")
        )
    if X.format == "csc" and home.is_host:
        return SparseColumns(X, dtype)
    if X.format != "csr":
        X = X.astype(dtype, copy=False).tocsr() if home.is_host else X.copy().tocsr()
    if not home.is_host and not X.has_canonical_format and home.has_repeats(X.indices, X.indptr, X.shape[1]):
        X = X.copy()
        X.sum_duplicates()  # it sorts the whole matrix, at 44 bytes a value
    indptr = home.to_host(X.indptr).astype(np.int64)
    return SparseRows(X.data, X.indices, indptr, X.shape, home, dtype, trusted=not home.is_host)


def join_genes(pieces: Sequence[Any]) -> Any:
    """One row chunk of a Dask array, from its chunks along the genes."""
    if len(pieces) == 1:
        return pieces[0]
    if is_sparse(pieces[0]):
        return sparse_module(pieces[0]).hstack(pieces, format=pieces[0].format)
    return np.concatenate(pieces, axis=1)  # NumPy hands CuPy arrays over to CuPy


def dense_like(X: Any) -> Array:
    """An empty dense array in the place where X lives."""
    return home_of(X).empty((0, 0))


def empty_sparse_like(X: Any) -> Any:
    """An empty sparse matrix of the kind that a sparse result of X has."""
    return X if is_sparse(X) else sparse_module(X).csr_matrix((0, 0), dtype="float32")


def result_dtype(X: Any) -> np.dtype[Any]:
    return np.dtype("float64" if dtype_name(X).endswith("float64") else "float32")


def dtype_name(X: Any) -> str:
    return X.dtype.name if isinstance(X.dtype, np.dtype) else str(X.dtype).rpartition(".")[2]
