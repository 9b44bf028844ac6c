"""Turning host arrays, in the layouts that users hold, into blocks: at memory speed, a block at a time."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from cobra_gpu.backend.blocks import DAMAGED, Array, Csr
from cobra_gpu.backend.cpu_kernels import kernel
from cobra_gpu.backend.threads import in_pieces

KERNEL_DTYPES = (np.float32, np.float64, np.int32, np.int64)
CACHED_COLUMNS = 16  # of a Fortran-ordered array, copied together so that each cache line is written once
CACHED_ROWS = 512  # filled together from columns, so that they stay in the cache


def as_c_array(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A vector or matrix in C order and `dtype`, copied by all threads if it must be."""
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    out = np.empty(array.shape, dtype)
    source, target = (a if a.ndim == 2 else a[:, None] for a in (array, out))
    is_fortran = (
        source.shape[1] > 1 and source.strides[0] == source.itemsize and source.dtype in KERNEL_DTYPES
    )

    def piece(start: int, stop: int) -> None:
        if is_fortran:
            _turn(source[start:stop].T, target[start:stop])
        else:
            target[start:stop] = source[start:stop]

    in_pieces(piece, len(out), out.size)
    return out


def inspect(indices: Array, indptr: Array, size: int) -> tuple[bool, bool]:
    """Whether compressed rows (or columns) all ascend, and whether one repeats an index.

    An index outside `size` is refused. The kernels, which check no bounds, trust what has passed here.
    """

    def piece(start: int, stop: int) -> tuple[int, int, int]:
        return _count_faults(indices, indptr, start, stop, size, np.full(size, -1))

    unsorted, repeated, outside = np.sum(in_pieces(piece, len(indptr) - 1, indices.size), axis=0)
    if outside:
        raise ValueError(DAMAGED)
    return not unsorted, bool(repeated)


def tidy(block: Csr) -> Csr:
    """The block itself, or a copy with repeated entries added up."""
    if not inspect(block.indices, block.indptr, block.n_genes)[1]:
        return block
    merged = scipy.sparse.csr_array((block.data, block.indices, block.indptr), block.shape, copy=True)
    merged.sum_duplicates()
    return Csr(merged.data, merged.indices.astype(np.int32), merged.indptr.astype(np.int64), block.n_genes)


def row_offsets(cells: Array, n_cells: int) -> NDArray[np.int64]:
    """The `indptr` that a CSC matrix with these indices has as CSR."""

    def piece(start: int, stop: int) -> NDArray[np.int64]:
        lengths = np.zeros(n_cells + 1, np.int64)
        _count(cells[start:stop], lengths[1:])
        return lengths

    return np.cumsum(sum(in_pieces(piece, cells.size, cells.size)))


def rows_of_columns(
    values: Array, cells: Array, columns: Array, first_cell: int, indptr: Array, dtype: np.dtype[Any]
) -> Csr:
    """A block of a CSC matrix whose columns ascend, given the block's first row and its row offsets."""
    n_cells, n_genes, n_values = len(indptr) - 1, len(columns) - 1, int(indptr[-1])
    block = Csr(np.empty(n_values, dtype), np.empty(n_values, np.int32), indptr, n_genes)
    ends = indptr[:-1].copy()
    height = max(CACHED_ROWS, 32 * n_cells * n_genes // max(n_values, 1))  # a cache line or two per column

    def piece(start: int, stop: int) -> None:
        rows = first_cell + start, first_cell + stop, height, first_cell
        _transpose(values, cells, columns, *rows, columns[:-1].copy(), ends, block.data, block.indices)

    in_pieces(piece, n_cells, n_values)
    return block


def by_columns(X: Any) -> Any:
    """A SciPy CSR matrix as CSC, by all threads if its rows ascend."""
    if not inspect(X.indices, X.indptr, X.shape[1])[0]:
        return X.tocsc()
    turned = rows_of_columns(X.data, X.indices, X.indptr, 0, row_offsets(X.indices, X.shape[1]), X.dtype)
    return type(X)((turned.data, turned.indices, turned.indptr.astype(X.indptr.dtype)), X.shape[::-1]).T


def has_zeros(values: NDArray[Any]) -> bool:
    return not all(in_pieces(lambda start, stop: (values[start:stop] != 0).all(), len(values), len(values)))


def dense_of_columns(values: Array, cells: Array, columns: Array, out: NDArray[Any]) -> None:
    """Fill zeros with a CSC matrix whose columns ascend."""
    starts, flat = np.arange(len(out)) * out.shape[1], out.reshape(-1)
    height = 256 * out.size // max(values.size, 1)  # a few cache lines of each column

    def piece(start: int, stop: int) -> None:
        _transpose(values, cells, columns, start, stop, height, 0, columns[:-1].copy(), starts, flat, None)

    in_pieces(piece, len(out), values.size)


@kernel()
def _transpose(
    values: Array,
    cells: Array,
    columns: Array,
    start: int,
    stop: int,
    height: int,
    first_cell: int,
    cursors: Array,
    ends: Array,
    out_values: Array,
    out_genes: Array | None,
) -> None:
    """Append to the rows of CSR; or, without `out_genes`, fill the dense rows that start at `ends`."""
    for gene in range(cursors.size):  # bisect each column for its first entry at or after `start`
        last = columns[gene + 1]
        while cursors[gene] < last:
            middle = (cursors[gene] + last) // 2
            if cells[middle] < start:
                cursors[gene] = middle + 1
            else:
                last = middle
    for top in range(start, stop, height):
        bottom = min(top + height, stop)
        for gene in range(cursors.size):
            entry, last = cursors[gene], columns[gene + 1]
            while entry < last and cells[np.uint64(entry)] < bottom:
                row = np.uint64(cells[np.uint64(entry)] - first_cell)
                end = np.uint64(ends[row])
                if out_genes is None:
                    out_values[end + np.uint64(gene)] = values[np.uint64(entry)]
                else:
                    out_values[end], out_genes[end] = values[np.uint64(entry)], gene
                    ends[row] += 1
                entry += 1
            cursors[gene] = entry


@kernel()
def _turn(columns: Array, out: Array) -> None:
    n_cells, n_genes = out.shape
    for top in range(0, n_cells, CACHED_ROWS):
        for first in range(0, n_genes, CACHED_COLUMNS):
            for cell in range(np.uint64(top), np.uint64(min(top + CACHED_ROWS, n_cells))):
                for gene in range(np.uint64(first), np.uint64(min(first + CACHED_COLUMNS, n_genes))):
                    out[cell, gene] = columns[gene, cell]


@kernel()
def _count(cells: Array, lengths: Array) -> None:
    for j in range(cells.size):
        lengths[np.uint64(cells[j])] += 1


@kernel()
def _count_faults(
    genes: Array, offsets: Array, start: int, stop: int, n_genes: int, last_cell: Array
) -> tuple[int, int, int]:
    """How many rows do not ascend, how many entries repeat a gene of their row, and how many name no gene."""
    unsorted = repeated = outside = 0
    for cell in range(start, stop):
        where = genes[offsets[cell] : offsets[cell + 1]]
        falls = False
        for j in range(where.size - 1):
            falls |= where[j] >= where[j + 1]
        if where.size and (falls or where[0] < 0 or where[-1] >= n_genes):
            unsorted += 1
            for gene in where:
                if 0 <= gene < n_genes:
                    repeated += last_cell[gene] == cell
                    last_cell[gene] = cell
                else:
                    outside += 1
    return unsorted, repeated, outside
