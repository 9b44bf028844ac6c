"""CSC on disk, by way of a temporary CSR copy.

It is a bucket sort in bounded memory: count each cell's entries, deal the entries out to bands of cells, then
sort each band where it lies.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices.scratch import Scratch
from cobra_gpu.matrices.sources import SparseRows

RUN = 1 << 22  # entries in memory at a time


def transposed(columns: SparseRows, folder: Path | None = None) -> SparseRows:
    """Cells x genes from genes x cells. The copy is in `folder`, or in the system's temporary one."""
    n_genes, n_cells = columns.shape
    values, genes, cells = (
        Scratch((columns.n_values,), kind, folder) for kind in (columns.dtype, "i4", "i4")
    )
    indptr = _row_offsets(columns)
    rows = SparseRows(values, genes, indptr, (n_cells, n_genes), columns.home, columns.dtype, on_disk=True)
    bands = rows.bounds(RUN, dense=False)
    _deal(columns, bands, indptr[bands[:-1]], (values, genes, cells))
    for start, stop in pairwise(bands):
        band = slice(int(indptr[start]), int(indptr[stop]))
        order = _order(cells[band] - start, stop - start)
        for vector in (values, genes):
            vector.put(band.start, vector[band][order])
    return rows


def _row_offsets(columns: SparseRows) -> NDArray[np.int64]:
    n_cells = columns.shape[1]
    lengths = np.zeros(n_cells, np.int64)
    for start in range(0, columns.n_values, RUN):
        cells = columns.indices[start : min(start + RUN, columns.n_values)].astype(np.int64)
        if cells.min() < 0 or cells.max() >= n_cells:
            raise ValueError(f"The sparse matrix is damaged: it has entries outside its {n_cells:,} cells.")
        lengths += np.bincount(cells, minlength=n_cells)
    return np.concatenate([[0], np.cumsum(lengths)])


def _deal(columns: SparseRows, bands: list[int], ends: NDArray[np.int64], out: tuple[Scratch, ...]) -> None:
    """Append each entry's value, gene and cell to its band, whose present end `ends` follows."""
    band_of = np.repeat(np.arange(len(ends), dtype=np.int32), np.diff(bands))
    for start, stop in pairwise(columns.bounds(RUN, dense=False)):
        run = slice(int(columns.indptr[start]), int(columns.indptr[stop]))
        genes = np.repeat(np.arange(start, stop, dtype=np.int32), np.diff(columns.indptr[start : stop + 1]))
        cells = columns.indices[run]
        band = band_of[cells]
        order, sizes = _order(band, len(ends)), np.bincount(band, minlength=len(ends))
        for vector, entries in zip(out, (columns.data[run], genes, cells), strict=True):
            for end, piece in zip(ends, np.split(entries[order], np.cumsum(sizes)[:-1]), strict=True):
                vector.put(int(end), piece)
        ends += sizes


def _order(keys: NDArray[Any], n_keys: int) -> NDArray[np.intp]:
    return np.argsort(keys.astype(np.min_scalar_type(n_keys)), kind="stable")  # a radix sort, up to 16 bits
