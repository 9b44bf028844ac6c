"""The CPU's products that one BLAS call does not cover: with thin blocks, by group, and a covariance in place."""

import ctypes
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from cobra_gpu.backend.blocks import Array, Block, Csr
from cobra_gpu.backend.cpu_kernels import kernel
from cobra_gpu.backend.intrinsics import NARROW, WIDE, add_narrow_rows, add_wide_rows
from cobra_gpu.backend.threads import in_pieces, piece_count, quiet_blas

COMMON = 0.04  # from this share of cells on, a gene is quicker multiplied as a dense column
MANY_WEIGHTS, SHORT_ROW, RUN_CELLS = 16, 128, 1024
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


def suits_blas(block: Block, table: Array) -> bool:
    """Whether each group's weighted sums are a matrix product of some size: of many weights and short dense rows."""
    n_groups, n_weights, n_columns = table.shape
    is_small = not isinstance(block, Csr) and block.dtype == np.float64 and n_columns <= SHORT_ROW
    return is_small and n_weights >= MANY_WEIGHTS and block.shape[0] >= n_groups * MANY_WEIGHTS


def add_sums(rows: Array, cells: Array, groups: Array, weights: Array, spare: Array, out: Array) -> None:
    """As `cpu_kernels.add_dense_sums`."""
    for group, run in _runs(cells, groups):
        total = spare if group == groups[cells[0]] else out[group]
        total += weights.take(run, axis=0).T @ rows.take(run, axis=0)


def subtract(rows: Array, groups: Array, weights: Array, table: Array, out: Array) -> None:
    cells = np.argsort(groups.astype(np.min_scalar_type(len(table))), kind="stable")

    def piece(start: int, stop: int) -> None:
        for group, run in _runs(cells[start:stop], groups):
            out[run] = rows.take(run, axis=0) - weights.take(run, axis=0) @ table[group]

    with quiet_blas():
        in_pieces(piece, len(cells), out.size)


def _runs(cells: Array, groups: Array) -> Iterator[tuple[int, Array]]:
    """Cut cells that are sorted by group into runs of one group, short enough for the cache."""
    ordered = groups[cells]
    cuts = np.union1d(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, np.arange(0, len(cells), RUN_CELLS))
    for start, stop in pairwise([*cuts.tolist(), len(cells)]):
        yield ordered[start], cells[start:stop]


def add_half_gram(block: Csr, out: Array) -> None:
    """Add half of ``block.T @ block``, in which each pair of genes has its product in one place.

    Genes are ranked by how many cells have them. A few common ones hold most entries, so they are made dense, a
    tile of cells at a time, and each gene's entries multiply those that rank before it with vector instructions.
    Only pairs of two rare genes are added one by one. Threads first lay out a tile each, and then fill the rows of
    different genes from all those tiles.
    """
    (n_cells, n_genes), n_values = block.shape, block.data.size
    height = min(max(TILE_ENTRIES * n_cells // max(n_values, 1), 256), MOST_TILE_CELLS, n_cells)
    shares = np.bincount(block.indices[: block.indptr[height]], minlength=n_genes) / height
    order = np.argsort(-shares, kind="stable")
    rank, n_strips = np.argsort(order).astype(np.uint32), int(np.count_nonzero(shares >= COMMON)) // WIDE
    work = n_values**2 // n_cells
    n_threads = piece_count(n_genes, work)
    strips = _aligned((n_threads, n_strips, height, WIDE), block.dtype)
    common = [np.zeros((n_strips, len(range(i, n_genes, n_threads)), WIDE)) for i in range(n_threads)]

    def lay_out(first_cell: int, thread: int, _: int) -> tuple[Array, ...]:
        offsets = block.indptr[min(first_cell + thread * height, n_cells) :][: height + 1]
        return strips[thread], *_lay_out(block.data, block.indices, offsets, rank, strips[thread])

    def multiply(tiles: list[tuple[Array, ...]], thread: int, _: int) -> None:
        for tile in tiles:
            _multiply(*tile, order, thread, n_threads, common[thread], out)

    for first_cell in range(0, n_cells, n_threads * height):
        tiles = in_pieces(partial(lay_out, first_cell), n_threads, work)
        in_pieces(partial(multiply, tiles), n_threads, work)
    in_pieces(lambda thread, _: _add_common(common[thread], order, thread, n_threads, out), n_threads, work)


@kernel()
def _lay_out(values: Array, genes: Array, offsets: Array, rank: Array, strips: Array) -> tuple[Array, ...]:
    """Fill `strips` with the common genes. Return all entries by rank, and the rare genes' entries by cell."""
    n_common, size = len(strips) * WIDE, offsets[-1] - offsets[0]
    starts = np.zeros(rank.size + 2, np.uint64)
    for entry in range(np.uint64(offsets[0]), np.uint64(offsets[-1])):
        starts[2:][rank[np.uint32(genes[entry])]] += np.uint64(1)
    for column in range(1, starts.size):
        starts[column] += starts[column - 1]
    by_rank, cells, ends = np.empty(size, values.dtype), np.empty(size, np.int32), starts[1:]
    rare_values, rare_genes = np.empty(size, values.dtype), np.empty(size, np.uint32)
    rare_offsets, flat, n_rare = np.zeros(offsets.size, np.uint64), strips.reshape(-1), np.uint64(0)
    for i in range(flat.size):
        flat[i] = 0
    for cell in range(offsets.size - 1):
        for entry in range(np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])):
            gene, value = np.uint32(genes[entry]), values[entry]
            column = rank[gene]
            by_rank[ends[column]], cells[ends[column]] = value, cell
            ends[column] += np.uint64(1)
            if column < n_common:
                strips[np.uint32(column // WIDE), cell, np.uint32(column % WIDE)] = value
            else:
                rare_values[n_rare], rare_genes[n_rare] = value, gene
                n_rare += np.uint64(1)
        rare_offsets[cell + 1] = n_rare
    return by_rank, cells, starts, rare_values, rare_genes, rare_offsets


@kernel()
def _multiply(
    strips: Array,
    by_rank: Array,
    cells: Array,
    starts: Array,
    rare_values: Array,
    rare_genes: Array,
    rare_offsets: Array,
    order: Array,
    thread: int,
    n_threads: int,
    common: Array,
    out: Array,
) -> None:
    """A thread has every `n_threads`-th rank."""
    for strip in range(len(strips)):
        for i in range((strip * WIDE - thread + n_threads - 1) // n_threads, common.shape[1]):
            first, last = starts[thread + i * n_threads], starts[thread + i * n_threads + 1]
            add_wide_rows(by_rank[first:last], cells[first:last], strips[strip], 0, common[strip, i])
    for column in range(len(strips) * WIDE + thread, order.size, n_threads):
        gene = np.uint32(order[column])
        total = out[gene]
        for k in range(starts[column], starts[column + 1]):
            value, j = np.float64(by_rank[k]), rare_offsets[cells[k]]
            while rare_genes[j] != gene:  # the entries before it in its row
                total[rare_genes[j]] += value * rare_values[j]
                j += np.uint64(1)
            total[gene] += 0.5 * value * value


@kernel()
def _add_common(common: Array, order: Array, thread: int, n_threads: int, out: Array) -> None:
    for i in range(common.shape[1]):
        own = thread + i * n_threads
        total = out[order[own]]
        for column in range(min(own + 1, len(common) * WIDE)):
            total[order[column]] += common[column // WIDE, i, column % WIDE] * (0.5 if column == own else 1.0)


def add_triangle(tile: Array, out: Array) -> None:
    """Add one triangle of ``tile.T @ tile``, with half its diagonal, in place. Both are C-contiguous float64."""
    diagonal, size, one = np.einsum("ii->i", out), ctypes.c_int(len(out)), ctypes.c_double(1)
    diagonal *= 2
    numbers = ctypes.byref(size), ctypes.byref(ctypes.c_int(len(tile))), ctypes.byref(one)
    arrays = tile.ctypes, ctypes.byref(size), ctypes.byref(one), out.ctypes, ctypes.byref(size)
    _syrk()(b"U", b"N", *numbers, *arrays)
    diagonal /= 2


@cache
def _syrk() -> Any:
    """SciPy's own wrapper holds the GIL, and NumPy's product makes a new matrix and mirrors it in one thread."""
    address = get_cython_function_address("scipy.linalg.cython_blas", "dsyrk")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)
