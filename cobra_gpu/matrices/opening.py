"""The edge of this layer: check a user's matrix, choose its backend, and make a `Matrix` of it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from cobra_gpu.backend import Array, Backend, Device, choose
from cobra_gpu.backend.kinds import home_of, is_instance, is_sparse
from cobra_gpu.matrices.containers import dtype_name, local_matrix, result_dtype
from cobra_gpu.matrices.local import LocalMatrix
from cobra_gpu.matrices.matrix import Matrix
from cobra_gpu.matrices.sources import block_source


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
    if is_instance(X, "pandas", "DataFrame"):
        cell_names, gene_names, X = X.index, X.columns, _frame_values(X)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(result_dtype(X)), np.nan)
    elif isinstance(X, list | tuple | np.ndarray):
        X = np.asarray(X)
    _check(X)
    with ExitStack() as stack:
        matrix: Matrix
        if is_instance(X, "dask.array", "Array"):
            from cobra_gpu.matrices.streamed import dask_matrix

            matrix = dask_matrix(X, result_dtype(X), device, home_of(X._meta, device), compute_bound)
            backend = matrix.backend
        else:
            home = home_of(X, device)
            n_values = X.shape[0] * X.shape[1]
            itemsize = result_dtype(X).itemsize
            n_bytes = X.nnz * (itemsize + 4) if is_sparse(X) else n_values * itemsize
            backend = choose(device, home, compute_bound_values=n_values * compute_bound, n_bytes=n_bytes)
            stack.enter_context(home.active())
            matrix = local_matrix(X, backend)
        stack.enter_context(backend.active())
        yield replace(matrix, cell_names=cell_names, gene_names=gene_names)


def in_memory(array: Array, backend: Backend) -> Matrix:
    """A float64 array that a method has made, such as principal components, as a matrix."""
    return LocalMatrix.of(
        block_source(backend.asarray(array, "float64"), backend, np.dtype("float64")), backend
    )


def _frame_values(frame: Any) -> Any:
    """Column by column, since pandas' nullable types would make one array of objects."""
    if text := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
        raise TypeError(f"The matrix must hold numbers, but its column {text[0]!r} does not.")
    doubles = any(word in str(dtype).lower() for dtype in set(frame.dtypes) for word in ("float64", "double"))
    return frame.to_numpy(np.float64 if doubles else np.float32, na_value=np.nan)


def _check(X: Any) -> None:
    if is_instance(X, "anndata", "AnnData"):
        raise TypeError("This function takes a matrix. For an AnnData, use the functions in cobra_gpu.pp.")
    if not (hasattr(X, "shape") and hasattr(X, "dtype")):
        raise TypeError(f"The matrix must be a dense, sparse or Dask array, not {type(X).__name__}.")
    if not dtype_name(X).startswith(("float", "int", "uint", "bool")):
        raise TypeError(f"The matrix must hold real numbers, not {X.dtype}.")
    if len(X.shape) != 2:
        raise ValueError(f"The matrix must be cells x genes, but its shape is {X.shape}.")
    if np.isnan(X.shape).any():
        raise ValueError("The Dask array's chunk sizes are unknown: call its compute_chunk_sizes() first.")
    if 0 in X.shape:
        raise ValueError(f"The matrix is empty: it has {X.shape[0]} cells and {X.shape[1]} genes.")
