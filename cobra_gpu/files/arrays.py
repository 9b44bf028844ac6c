"""Writing arrays of any size, a run of rows at a time."""

from math import prod
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Csr
from cobra_gpu.files.nodes import Node
from cobra_gpu.matrices import Matrix

ZARR_CHUNK = 1 << 22  # values; each chunk is a file
HDF5_CHUNK = 1 << 18  # values; within the cache that readers have by default


class Rows:
    """A new array that is filled from the top. Only whole chunks are written, so none is packed twice."""

    def __init__(self, group: Node, key: str, shape: tuple[int, ...], dtype: Any, *, compress: bool) -> None:
        is_hdf5 = isinstance(group, h5py.Group)
        height = (HDF5_CHUNK if is_hdf5 else ZARR_CHUNK) // max(1, prod(shape[1:]))
        chunks = tuple(max(1, size) for size in (min(height, shape[0]), *shape[1:]))
        if not is_hdf5:
            self.array = group.create_array(
                key,
                shape=shape,
                dtype=dtype,
                chunks=chunks,
                compressors="auto" if compress else None,
                config={"write_empty_chunks": True},  # spares a search for them
            )
        elif prod(shape) and (compress or len(shape) == 1):  # chunks let `finish` shorten a vector
            packing = {"compression": "gzip", "compression_opts": 1} if compress else {}
            self.array = group.create_dataset(key, shape, dtype, chunks=chunks, **packing)
        else:
            self.array = group.create_dataset(key, shape, dtype)
        self.array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        self._height = chunks[0] if self.array.chunks else 1
        self._written, self._held = 0, np.empty((0, *shape[1:]), dtype)

    def append(self, rows: NDArray[Any]) -> None:
        rows = rows.astype(self._held.dtype, copy=False)
        rows = np.concatenate([self._held, rows]) if len(self._held) else rows
        whole = len(rows) - len(rows) % self._height
        self._write(rows[:whole])
        self._held = rows[whole:].copy()

    def finish(self) -> None:
        self._write(self._held)
        if self._written < self.array.shape[0]:
            self.array.resize((self._written,))

    def _write(self, rows: NDArray[Any]) -> None:
        if rows.size:
            self.array[self._written : self._written + len(rows)] = rows
        self._written += len(rows)


def write_dense(group: Node, key: str, matrix: Matrix, dtype: Any, *, compress: bool) -> None:
    rows = Rows(group, key, matrix.shape, dtype, compress=compress)
    matrix.write(lambda _, block: rows.append(block))
    rows.finish()


def write_sparse(group: Node, key: str, matrix: Matrix, dtype: Any, most: int, *, compress: bool) -> None:
    """CSR, with at most `most` stored values."""
    group = group.create_group(key)
    group.attrs.update(
        {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": list(matrix.shape)}
    )
    offset = np.int32 if most < 2**31 else np.int64
    data = Rows(group, "data", (most,), dtype, compress=compress)
    indices = Rows(group, "indices", (most,), np.int32, compress=compress)
    indptr = Rows(group, "indptr", (matrix.shape[0] + 1,), offset, compress=compress)
    offsets = np.zeros(matrix.shape[0] + 1, offset)

    def append(start: int, block: Csr) -> None:
        data.append(block.data)
        indices.append(block.indices)
        offsets[start : start + len(block.indptr)] = offsets[start] + block.indptr

    matrix.write(append)
    indptr.append(offsets)
    for vector in (data, indices, indptr):
        vector.finish()
