"""The CPU's products with a block, for one thread: numba kernels for thin blocks, and BLAS's rank-k update."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from cobra_gpu.backend.blocks import Array, Csr
from cobra_gpu.backend.cpu_kernels import kernel
from cobra_gpu.backend.intrinsics import NARROW, WIDE, add_narrow_rows, add_wide_rows

COMMON = 0.04  # from this share of cells on, a gene is quicker multiplied as a dense column
TILE_ENTRIES, MOST_TILE_CELLS = 1 << 19, 2048  # a strip of so many cells stays in the second-level cache


def padded(right: Array) -> Array:
    """With zeros up to the width that `matmul` takes, and on a cache line's boundary."""
    n_rows, width = right.shape
    result = _aligned((n_rows, NARROW if width <= NARROW else width + -width % WIDE), np.float64)
    result[:, :width] = right
    return result


def _aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    memory = np.zeros(int(np.prod(shape)) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


@kernel()
def matmul(values: Array, genes: Array, offsets: Array, right: Array, out: Array) -> None:
    """`right` is `padded`."""
    total = np.empty(right.shape[1])
    for cell in range(offsets.size - 1):
        row, where = values[offsets[cell] : offsets[cell + 1]], genes[offsets[cell] : offsets[cell + 1]]
        for k in range(total.size):
            total[k] = 0.0
        if total.size == NARROW:
            add_narrow_rows(row, where, right, 0, total)
        for column in range(0, total.size - NARROW, WIDE):
            add_wide_rows(row, where, right, column, total[column:])
        for k in range(out.shape[1]):
            out[cell, k] = total[k]


@kernel()
def add_rmatmul(values: Array, genes: Array, offsets: Array, right: Array, out: Array) -> None:
    for cell in range(offsets.size - 1):
        row, where = values[offsets[cell] : offsets[cell + 1]], genes[offsets[cell] : offsets[cell + 1]]
        factors = right[cell]
        for j in range(row.size):
            total, value = out[np.uint32(where[j])], row[j]
            for k in range(factors.size):
                total[k] += value * factors[k]


class HalfGram:
    """Half of ``block.T @ block`` for a thin block, in which each pair of genes has its product in one place.

    Genes are ranked by how many cells have them. A few common ones hold most entries, so they are made dense, a
    tile of cells at a time, and each gene's entries multiply those that rank before it with vector instructions.
    Only pairs of two rare genes are added one by one. Threads may fill the rows of different genes at once.
    """

    def __init__(self, block: Csr) -> None:
        n_cells, n_genes = block.shape
        sample = block.indices[: block.indptr[min(n_cells, MOST_TILE_CELLS)]]
        shares = np.bincount(sample, minlength=n_genes) / min(n_cells, MOST_TILE_CELLS)
        self.block, self.order = block, np.argsort(-shares, kind="stable")
        self.rank = np.argsort(self.order).astype(np.int32)
        self.n_common = int(np.count_nonzero(shares >= COMMON)) // WIDE * WIDE
        self.height = min(
            max(TILE_ENTRIES * n_cells // max(block.data.size, 1), 256), MOST_TILE_CELLS, n_cells
        )

    def add(self, share: int, n_shares: int, out: Array) -> None:
        """Add the rows of every `n_shares`-th gene by rank, from `share` on."""
        block, ranks = self.block, np.arange(share, self.block.n_genes, n_shares)
        place = np.full(block.n_genes, len(ranks), np.int32)
        place[self.order[ranks]] = np.arange(len(ranks))
        strips = _aligned((self.n_common // WIDE, self.height, WIDE), block.dtype)
        common = np.zeros((self.n_common // WIDE, len(ranks), WIDE))
        for start in range(0, block.shape[0], self.height):
            tile = block.data, block.indices, block.indptr[start : start + self.height + 1]
            _add_tile(*tile, self.rank, place, ranks, self.order, strips, common, out)
        _add_common(common, ranks, self.order, out)


@kernel()
def _add_tile(
    values: Array,
    genes: Array,
    offsets: Array,
    rank: Array,
    place: Array,
    ranks: Array,
    order: Array,
    strips: Array,
    common: Array,
    out: Array,
) -> None:
    """`place` is each gene's position among this thread's `ranks`, or their number for the other threads' genes."""
    n_common, size = len(strips) * WIDE, offsets[-1] - offsets[0]
    starts = np.zeros(ranks.size + 3, np.int64)
    for entry in range(np.uint64(offsets[0]), np.uint64(offsets[-1])):
        starts[np.uint32(place[np.uint32(genes[entry])] + 2)] += 1
    starts = np.cumsum(starts)
    by_gene, cells = np.empty(size, values.dtype), np.empty(size, np.int32)
    rare_values, rare_genes = np.empty(size + 1, values.dtype), np.empty(size + 1, np.uint32)
    rare_offsets, flat = np.zeros(offsets.size, np.int64), strips.reshape(-1)
    for i in range(flat.size):
        flat[i] = 0
    n_rare, strip_size = np.uint64(0), np.uint64(strips.shape[1] * WIDE)
    for cell in range(offsets.size - 1):
        for entry in range(np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])):
            gene, value = np.uint32(genes[entry]), values[entry]
            own, column = np.uint64(place[gene] + 1), np.uint64(rank[gene])
            by_gene[np.uint64(starts[own])], cells[np.uint64(starts[own])] = value, cell
            starts[own] += 1
            if column < n_common:
                flat[
                    column // np.uint64(WIDE) * strip_size + np.uint64(cell * WIDE) + column % np.uint64(WIDE)
                ] = value
            else:
                rare_values[n_rare], rare_genes[n_rare] = value, gene
                n_rare += np.uint64(1)
        rare_offsets[cell + 1] = n_rare
    for strip in range(len(strips)):
        for i in range(np.searchsorted(ranks, strip * WIDE), ranks.size):
            first, last = starts[i], starts[i + 1]
            add_wide_rows(by_gene[first:last], cells[first:last], strips[strip], 0, common[strip, i])
    for i in range(np.searchsorted(ranks, n_common), ranks.size):
        gene = np.uint32(order[ranks[i]])
        total = out[gene]
        for k in range(starts[i], starts[i + 1]):
            value, j = np.float64(by_gene[k]), np.uint64(rare_offsets[cells[k]])
            while rare_genes[j] != gene:  # the entries before it in its row
                total[rare_genes[j]] += value * rare_values[j]
                j += np.uint64(1)
            total[gene] += 0.5 * value * value


@kernel()
def _add_common(common: Array, ranks: Array, order: Array, out: Array) -> None:
    for i in range(ranks.size):
        total = out[order[ranks[i]]]
        for column in range(min(ranks[i] + 1, len(common) * WIDE)):
            total[order[column]] += common[column // WIDE, i, column % WIDE] * (
                0.5 if column == ranks[i] else 1.0
            )


def add_triangle(tile: Array, out: Array) -> None:
    """Add one triangle of ``tile.T @ tile``, with half its diagonal, in place. Both are C-contiguous float64."""
    diagonal, size, one = np.einsum("ii->i", out), ctypes.c_int(len(out)), ctypes.c_double(1)
    diagonal *= 2
    numbers = map(ctypes.byref, (size, ctypes.c_int(len(tile)), one))
    arrays = tile.ctypes, ctypes.byref(size), ctypes.byref(one), out.ctypes, ctypes.byref(size)
    _syrk()(b"U", b"N", *numbers, *arrays)
    diagonal /= 2


@cache
def _syrk() -> Any:
    """SciPy's own wrapper holds the GIL, and NumPy's product makes a new matrix and mirrors it in one thread."""
    address = get_cython_function_address("scipy.linalg.cython_blas", "dsyrk")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)
