"""A file's matrices as Dask arrays. anndata's own cut CSC by gene, and unpack gzip again in every pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any
from uuid import uuid4

import anndata as ad
import dask.array
import h5py
import numpy as np
import zarr
from scipy.sparse import csr_matrix

from cobra_gpu.backend import cpu
from cobra_gpu.matrices.sources import DenseRows, SparseRows
from cobra_gpu.matrices.transposed import Scratch, transposed

CHUNK = 1 << 22  # values, once dense
WIDE = 8_000  # genes. A sparse chunk has twice the rows of a dense one, and from here four times
ARRAYS = (h5py.Dataset, zarr.Array)


class LazyArrays:
    """Makes the arrays, and remembers the node of each, so that one left unchanged can be copied as it is."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.room = folder, 0  # where temporary copies go, and the bytes for unpacked ones
        self.nodes: dict[str, Any] = {}

    def of(self, node: Any, name: str) -> Any:
        """A matrix as a Dask array in chunks of whole rows, or None for any other node."""
        if isinstance(node, ARRAYS) and node.ndim == 2 and node.dtype.kind in "biuf" and node.size:
            rows, meta, shape = self._rows(node), np.empty((0, 0), node.dtype), node.shape
            starts = DenseRows(node, cpu(), node.dtype, on_disk=True).bounds(CHUNK, dense=True)
        elif "h5sparse_format" in node.attrs or "_matrix" in str(node.attrs.get("encoding-type")):
            rows, shape = self._sparse_rows(stored := ad.io.sparse_dataset(node)), stored.shape
            meta = csr_matrix((0, 0), dtype=stored.dtype)
            height = CHUNK // (shape[1] or 1) or 1
            starts = [*range(0, shape[0] or 1, height * (4 if shape[1] > WIDE else 2)), shape[0]]
        else:
            return None
        self.nodes[key := f"file-{uuid4().hex}"], rows = node, reading(name)(rows)
        graph = {(key, i, 0): (rows, *run) for i, run in enumerate(pairwise(starts))}
        return dask.array.Array(graph, key, (tuple(np.diff(starts).tolist()), shape[1:]), meta=meta)

    def _sparse_rows(self, stored: Any) -> Callable[[int, int], Any]:
        data, indices, indptr = (stored.group[key] for key in ("data", "indices", "indptr"))
        is_zarr = isinstance(indices, zarr.Array) and min(*stored.shape, indices.size) > 1
        if is_zarr and any(array.nchunks_initialized < array.nchunks for array in (indices, data)):
            raise ValueError("chunks of its sparse matrix are missing.")  # zarr would read them as zeros

        @cache
        def by_row() -> tuple[Any, ...]:
            shape = stored.shape if stored.format == "csr" else stored.shape[::-1]
            rows = SparseRows(data, indices, indptr[...].astype(np.int64), shape, cpu(), data.dtype)
            rows = rows if stored.format == "csr" else transposed(rows, self.folder)
            return self._rows(rows.data), self._rows(rows.indices), rows.indptr

        def read(start: int, stop: int) -> Any:
            *vectors, offsets = by_row()
            offsets, width = offsets[start : stop + 1], stored.shape[1]
            values, genes = (vector(int(offsets[0]), int(offsets[-1])) for vector in vectors)
            if genes.size and not 0 <= genes.min() <= genes.max() < width:
                raise ValueError(f"it is damaged, with entries outside its {width:,} columns.")
            return csr_matrix((values, genes, offsets - offsets[0]), (stop - start, width))

        return read

    def _rows(self, array: Any) -> Callable[[int, int], Any]:
        """A reader of rows, which keeps what HDF5 has compressed in an unpacked copy."""
        kept, width = set(), int(np.prod(array.shape[1:]))
        copy = cache(lambda: Scratch(array.size, array.dtype, self.folder))

        def read(start: int, stop: int) -> Any:
            if (start, stop) in kept:
                return copy()[start * width : stop * width].reshape(-1, *array.shape[1:])
            if (rows := array[start:stop]).nbytes <= self.room and getattr(array, "compression", None):
                copy().put(start * width, rows)
                kept.add((start, stop))
                self.room -= rows.nbytes
            return rows

        return read


@contextmanager
def reading(name: Path | str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file fails in as many ways as there are decoders
        raise ValueError(f"Cannot read {name}: {error}") from error
