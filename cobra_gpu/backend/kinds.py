"""The kinds of array that users hold: which device one is on, and how to make another like it."""

import sys
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from cobra_gpu.backend.blocks import Csr
from cobra_gpu.backend.choice import Device, cpu, cuda
from cobra_gpu.backend.interface import Backend


def is_instance(X: Any, module: str, name: str) -> bool:
    """`isinstance` without an import: a library that is not loaded has made no objects."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def sparse_module(X: Any) -> Any:
    """CuPy's sparse module for its own arrays and matrices, and SciPy's for anything else."""
    if is_instance(X, "cupy", "ndarray"):
        return import_module("cupyx.scipy.sparse")
    module = sys.modules.get("cupyx.scipy.sparse")
    return module if module is not None and module.issparse(X) else scipy.sparse


def is_sparse(X: Any) -> bool:
    return sparse_module(X).issparse(X)


def home_of(X: Any, device: Device = "auto") -> Backend:
    """The backend in whose memory X is. Data on disk counts as the host's."""
    values = X.data if is_sparse(X) else X
    if is_instance(values, "cupy", "ndarray"):
        return cuda(values.device.id)
    return device if isinstance(device, Backend) and device.owns(X) else cpu()


def sparse_like(X: Any, block: Csr, *, share: bool = False) -> Any:
    """A block with new values, as a sparse matrix of X's library, class and format; without X, the block itself.

    With `share`, it keeps X's own index arrays if they have the same entries, and if sorting or dropping zeros in
    place, as scanpy does, would change neither matrix.
    """
    if X is None:
        return block
    module, layout = sparse_module(X), "csc" if getattr(X, "format", None) == "csc" else "csr"
    family = "array" if isinstance(X, getattr(module, "sparray", ())) else "matrix"
    indptr = block.indptr.astype(np.int32) if block.data.shape[0] < 2**31 else block.indptr
    result = getattr(module, f"csr_{family}")((block.data, block.indices, indptr), shape=block.shape)
    if layout == "csc" and module is scipy.sparse:
        from cobra_gpu.backend.host_layouts import by_columns  # it loads numba

        result = by_columns(result)
    result = result.asformat(layout)
    if not is_sparse(X) or X.format != layout:
        return result
    if share and (X.shape, X.nnz) == (result.shape, result.nnz) and _is_settled(X, result):
        result.indices, result.indptr = X.indices, X.indptr
    elif np.may_share_memory(result.indices, X.indices):  # NumPy hands CuPy arrays over to CuPy
        result.indices = home_of(X).concat([result.indices])
    return result


def _is_settled(X: Any, result: Any) -> bool:
    same = np.may_share_memory(result.indices, X.indices) or (result.indices == X.indices).all()
    if not home_of(X).is_host:
        return bool(same and X.has_canonical_format and result.data.all())
    from cobra_gpu.backend.host_layouts import has_zeros, inspect

    size = X.shape[1 if X.format == "csr" else 0]
    return bool(same) and inspect(X.indices, X.indptr, size)[0] and not has_zeros(result.data)
