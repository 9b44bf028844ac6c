"""CSC on disk as a temporary CSR copy, made by a bucket sort in bounded memory."""

import tempfile
import threading
import weakref
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cobra_gpu.matrices.sources import SparseRows

RUN = 1 << 22  # entries in memory at a time


class Scratch:
    """A temporary vector on disk. Its file has no name, so it goes with the process even if that is killed."""

    def __init__(self, size: int, dtype: DTypeLike, folder: Path | None) -> None:
        self.shape, self.dtype = (size,), np.dtype(dtype)
        self._file, self._lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, getattr(self._file, "raw", self._file).close)  # raw: nothing is left to flush

    def __getitem__(self, run: slice) -> NDArray[Any]:
        values = np.empty(run.stop - run.start, self.dtype)
        with self._lock:
            self._file.seek(run.start * self.dtype.itemsize)
            self._file.readinto(values.data)
        return values

    def put(self, start: int, values: NDArray[Any]) -> None:
        with self._lock:
            self._file.seek(start * self.dtype.itemsize)
            self._file.write(np.ascontiguousarray(values, self.dtype).data)
            self._file.flush()


def transposed(columns: SparseRows, folder: Path | None = None) -> SparseRows:
    """Cells x genes from genes x cells. The copy is in `folder`, or in the system's temporary one."""
    (n_genes, n_cells), n_values = columns.shape, columns.n_values
    indptr = np.zeros(n_cells + 1, np.int64)
    for start in range(0, n_values, RUN):
        run = columns.indices[start : min(start + RUN, n_values)].astype(np.int64)
        if run.min() < 0 or run.max() >= n_cells:
            raise ValueError(f"The sparse matrix is damaged: it has entries outside its {n_cells:,} cells.")
        indptr[1:] += np.bincount(run, minlength=n_cells).cumsum()
    values, genes, cells = out = [Scratch(n_values, kind, folder) for kind in (columns.dtype, "i4", "i4")]
    rows = SparseRows(values, genes, indptr, (n_cells, n_genes), columns.home, columns.dtype, on_disk=True)
    bands = rows.bounds(RUN, dense=False)
    _deal(columns, bands, indptr[bands[:-1]], out)
    for start, stop in pairwise(bands):
        band = slice(int(indptr[start]), int(indptr[stop]))
        order = _order(cells[band] - start, stop - start)
        for vector in (values, genes):
            vector.put(band.start, vector[band][order])
    return rows


def _deal(columns: SparseRows, bands: list[int], ends: NDArray[np.int64], out: list[Scratch]) -> None:
    """Append each entry's value, gene and cell to its band of cells, whose present end `ends` follows."""
    band_of = np.repeat(np.arange(len(ends), dtype=np.int32), np.diff(bands))
    for start, stop in pairwise(columns.bounds(RUN, dense=False)):
        run = slice(int(columns.indptr[start]), int(columns.indptr[stop]))
        genes = np.repeat(np.arange(start, stop, dtype=np.int32), np.diff(columns.indptr[start : stop + 1]))
        band = band_of[cells := columns.indices[run]]
        order, sizes = _order(band, len(ends)), np.bincount(band, minlength=len(ends))
        for vector, entries in zip(out, (columns.data[run], genes, cells), strict=True):
            for end, piece in zip(ends, np.split(entries[order], np.cumsum(sizes)[:-1]), strict=True):
                vector.put(int(end), piece)
        ends += sizes


def _order(keys: NDArray[Any], n_keys: int) -> NDArray[np.intp]:
    return np.argsort(keys.astype(np.min_scalar_type(n_keys)), kind="stable")  # a radix sort, up to 16 bits
