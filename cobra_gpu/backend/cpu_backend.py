"""The CPU backend: NumPy arrays, and numba kernels over one run of rows per thread."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from itertools import accumulate, chain
from typing import Any

import array_api_compat.numpy
import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike, NDArray

from cobra_gpu.backend import count_kernels
from cobra_gpu.backend import cpu_kernels as kernels
from cobra_gpu.backend import cpu_products as products
from cobra_gpu.backend.blocks import Array, Block, Csr, Weights, entries, is_thin, take_run
from cobra_gpu.backend.host_layouts import as_c_array, inspect
from cobra_gpu.backend.host_memory import free_host_bytes
from cobra_gpu.backend.interface import SQUARE_TILE_CELLS, Backend
from cobra_gpu.backend.threads import add_up, free_threads, in_pieces, quiet_blas

CACHED_TABLE = 1 << 23  # bytes x weights per cell. Beyond it, cells that share its rows are visited together
REDRAWN_VALUES = 1 << 20  # per thread and wave
THREAD_VALUES = 3 << 19  # of a block
FEW_VECTORS = 8  # for one in so many of the eigenvectors, LAPACK's partial solver is the quicker
PRODUCTS_PER_VALUE = 8  # so many multiplications take about as long as other kernels spend on a value


@cache
def cpu() -> "Cpu":
    return Cpu()


class Cpu(Backend):
    name = "cpu"
    is_host = True
    xp = array_api_compat.numpy
    device = "cpu"
    tile_values = 1 << 17  # each thread's tile stays in its cache
    view_blocks = 16  # waking the threads takes a good part of the time of one block

    def __reduce__(self) -> tuple[Any, ...]:
        return cpu, ()

    def asarray(self, array: Any, dtype: DTypeLike | None = None) -> Array:
        if isinstance(array, np.ndarray) and array.ndim in (1, 2) and array.size and dtype is not None:
            return as_c_array(array, np.dtype(dtype))
        return super().asarray(array, dtype)

    def iterating(self) -> AbstractContextManager[Any]:
        return quiet_blas()

    def owns(self, array: Any) -> bool:
        return isinstance(array, np.ndarray)

    def contiguous(self, array: Array) -> Array:
        return np.asarray(array, order="C")

    def to_host(self, array: Array) -> NDArray[Any]:
        return array

    def concat(self, arrays: Sequence[Array]) -> Array:
        starts = np.cumsum([0, *map(len, arrays)])
        out = np.empty((starts[-1], *arrays[0].shape[1:]), arrays[0].dtype)

        def piece(start: int, stop: int) -> None:
            for first, array in zip(starts, arrays, strict=False):
                part = array[max(start - first, 0) : max(stop - first, 0)]
                out[max(start, first) :][: len(part)] = part

        in_pieces(piece, len(out), out.size)
        return out

    def each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with quiet_blas():
            runs = in_pieces(lambda *run: [*map(function, items[slice(*run)])], len(items), len(items) << 18)
        return [result for run in runs for result in run]

    def free_bytes(self) -> int:
        return free_host_bytes()

    def block_values(self, *, resident: bool) -> int:
        """Each thread's part is small enough for the allocator to reuse its pages. Blocks from disk stay small."""
        return THREAD_VALUES * (max(2, free_threads()) if resident else 2)

    def add_sums(self, block: Block, groups: Array, weights: Weights, squared: bool, out: Array) -> None:
        weights, columns = entries(weights)
        order = _by_table_row(groups, weights, columns, out.shape)
        suits_blas = columns is None and products.suits_blas(block, out)

        def piece(start: int, stop: int) -> tuple[Array, Array]:
            spare = np.zeros(out.shape[1:])
            rest = order[start:stop], groups, weights, columns, squared, spare, out
            if isinstance(block, Csr):
                kernels.add_sparse_sums(*self.stored(block), *rest)
            elif suits_blas and not squared:
                products.add_sums(block, order[start:stop], groups, weights, spare, out)
            else:
                kernels.add_dense_sums(block, *rest)
            return groups[order[start]], spare

        with quiet_blas() if suits_blas else nullcontext():
            spares = in_pieces(piece, len(order), _n_values(block) * weights.shape[1])

        def add(start: int, stop: int) -> None:
            for group, spare in spares:
                out[group, :, start:stop] += spare[:, start:stop]

        in_pieces(add, out.shape[2], len(spares) * out[0].size)

    def redraw(self, block: Block, keys: Array, groups: Array, sizes: Array, table: Array) -> Csr:
        """The result's size is not known. So threads fill small buffers, a wave of rows at a time, and copy those."""
        (n_cells, n_genes), stored = block.shape, self.stored(block)
        lengths, per_cell = np.zeros(n_cells + 1, np.int64), (keys, groups, sizes)
        room = stored[0].size * 5 // 4  # pages that stay unused cost nothing
        data, indices, ends = np.empty(room, block.dtype), np.empty(room, np.int32), [0]

        def draw(first: int, start: int, stop: int) -> list[tuple[Array, Array]]:
            start, stop, runs = first + start, first + stop, []
            while start < stop:
                room = (stored[2][stop] - stored[2][start]) * 5 // 4 + n_genes
                buffers = np.empty(room, block.dtype), np.empty(room, np.int32)
                start, end = count_kernels.redraw(
                    *stored, start, stop, *per_cell, table, *buffers, lengths[1:]
                )
                runs.append((buffers[0][:end], buffers[1][:end]))
            return runs

        def copy(runs: list[tuple[Array, Array]], start: int, stop: int) -> None:
            for k in range(start, stop):
                data[ends[k] : ends[k + 1]], indices[ends[k] : ends[k + 1]] = runs[k]

        height = max(1, REDRAWN_VALUES * free_threads() * n_cells // max(stored[0].size, 1))
        for first in range(0, n_cells, height):
            n_rows = min(height, n_cells - first)
            runs = list(chain(*in_pieces(partial(draw, first), n_rows, n_rows * n_genes)))
            ends = list(accumulate((len(genes) for _, genes in runs), initial=ends[-1]))
            if ends[-1] > len(data):
                for array in data, indices:
                    array.resize(ends[-1] * 5 // 4, refcheck=False)
            in_pieces(partial(copy, runs), len(runs), ends[-1] - ends[0])
        for array in data, indices:
            array.resize(ends[-1], refcheck=False)
        return Csr(data, indices, np.cumsum(lengths), n_genes)

    def add_moments(self, block: Block, groups: Array, out: Array) -> None:
        self.add_log_moments(block, groups, None, out)

    def add_log_moments(self, block: Block, groups: Array, cell_factors: Array | None, out: Array) -> None:
        stored = self.stored(block)
        order = np.argsort(groups.astype(np.min_scalar_type(len(out))), kind="stable")

        def piece(start: int, stop: int) -> tuple[Array, Array]:
            spare = np.zeros(out.shape[1:])
            count_kernels.add_moments(*stored, order[start:stop], groups, cell_factors, spare, out)
            return groups[order[start]], spare

        for group, spare in in_pieces(piece, len(order), 3 * stored[0].size):
            out[group] += spare

    def subtract(self, block: Block, groups: Array, weights: Weights, table: Array, out: Array) -> None:
        weights, columns = entries(weights)
        if columns is None and products.suits_blas(block, table):
            products.subtract(block, groups, weights, table, out)
            return
        stored, cached = self.stored(block), table.nbytes * weights.shape[1] <= CACHED_TABLE
        order = np.arange(len(out)) if cached else _by_table_row(groups, weights, columns, table.shape)

        def piece(start: int, stop: int) -> None:
            kernels.subtract(*stored, order[start:stop], groups, weights, columns, table, out)

        in_pieces(piece, len(out), out.size * weights.shape[1])

    def survey(self, block: Block, out: Array) -> None:
        values, _, offsets = self.stored(block)
        bits = values.view(f"i{values.itemsize}")
        sign, peaks = bits.dtype.type(np.iinfo(bits.dtype).min), np.empty((len(out), 2), bits.dtype)

        def piece(start: int, stop: int) -> None:
            kernels.survey(values, bits, offsets, start, stop, sign, peaks, out)
            out[start:stop, 1:3] = peaks[start:stop].view(values.dtype)

        in_pieces(piece, len(out), values.size)

    def log1p(
        self, block: Block, cell_factors: Array, groups: Array, gene_factors: Array, out: Array | None = None
    ) -> Block:
        stored = self.stored(block)
        out = np.empty_like(stored[0]) if out is None else out.reshape(-1)

        factors = None if len(gene_factors) == 1 and (gene_factors == 1).all() else gene_factors

        def piece(start: int, stop: int) -> None:
            kernels.log1p(*stored, start, stop, cell_factors, groups, factors, block.shape[1], out)

        in_pieces(piece, len(groups), out.size)
        return self.with_values(block, out)

    def take_sparse_genes(self, block: Csr, position: Array, n_genes: int) -> Csr:
        values, genes = np.empty_like(block.data), np.empty_like(block.indices)
        lengths = np.zeros_like(block.indptr)

        def piece(start: int, stop: int) -> slice:
            end = kernels.take_genes(*self.stored(block), start, stop, position, values, genes, lengths[1:])
            return slice(block.indptr[start], end)

        kept = in_pieces(piece, block.shape[0], values.size)
        values, genes = (np.concatenate([array[run] for run in kept]) for array in (values, genes))
        return Csr(values, genes, np.cumsum(lengths), n_genes)

    def has_repeats(self, genes: Array, offsets: Array, n_genes: int) -> bool:
        return inspect(genes, offsets, n_genes)[1]

    def widen(self, block: Block, start: int, out: Array) -> None:
        values, genes, offsets = self.stored(block)
        in_pieces(lambda *rows: kernels.widen(values, genes, offsets[start:], *rows, out), len(out), out.size)

    def take_genes(self, block: Block, genes: Array, position: Array) -> Block:
        if isinstance(block, Csr):
            return self.take_sparse_genes(block, position, len(genes))
        out = np.empty((len(block), len(genes)), block.dtype)
        in_pieces(
            lambda *run: kernels.take_dense_genes(block[slice(*run)], genes, out[slice(*run)]),
            len(out),
            out.size,
        )
        return out

    def matmul(self, block: Block, right: Array, out: Array) -> None:
        if is_thin(block):
            wide = products.padded(right)
            _by_thread(block, right, lambda part, rows: products.matmul(*self.stored(part), wide, out[rows]))
        else:
            _by_thread(block, right, lambda part, rows: Backend.matmul(self, part, right, out[rows]))

    def add_rmatmul(self, block: Block, right: Array, out: Array) -> None:
        def add(part: Block, rows: slice, total: Array) -> None:
            if is_thin(block):
                products.add_rmatmul(*self.stored(part), right[rows], total)
            else:
                Backend.add_rmatmul(self, part, right[rows], total)

        _add_by_thread(block, right, out, add)

    def add_gram(self, block: Block, right: Array, out: Array) -> None:
        if not is_thin(block):
            return _add_by_thread(
                block, right, out, lambda part, _, total: Backend.add_gram(self, part, right, total)
            )
        product = np.empty((block.shape[0], right.shape[1]))
        self.matmul(block, right, product)
        return self.add_rmatmul(block, product, out)

    def add_half_gram(self, block: Block, out: Array) -> None:
        if is_thin(block):
            products.add_half_gram(block, out)
        else:
            for _, tile in self.tiles(block, SQUARE_TILE_CELLS):
                products.add_triangle(tile, out)

    def leading_eigh(self, symmetric: Array, count: int) -> tuple[Array, Array]:
        size = len(symmetric)
        if count * FEW_VECTORS > size:
            return super().leading_eigh(symmetric, count)
        values, vectors = scipy.linalg.eigh(
            symmetric.T, subset_by_index=(size - count, size - 1), driver="evx"
        )
        if len(values) < count:  # bisection loses eigenvalues where the cut falls among equal ones
            return super().leading_eigh(symmetric, count)
        return values[::-1], np.ascontiguousarray(vectors[:, ::-1])


def _by_thread(block: Block, right: Array, product: Callable[[Block, slice], Any]) -> list[Any]:
    """Give each thread a run of the block's rows, and their positions, for a product with `right`."""

    def piece(start: int, stop: int) -> Any:
        return product(take_run(block, start, stop), slice(start, stop))

    with quiet_blas():
        return in_pieces(piece, block.shape[0], _n_values(block) * right.shape[1] // PRODUCTS_PER_VALUE)


def _add_by_thread(
    block: Block, right: Array, out: Array, add: Callable[[Block, slice, Array], None]
) -> None:
    def total_of(part: Block, rows: slice) -> Array:
        total = np.zeros_like(out) if rows.start else out
        add(part, rows, total)
        return total

    add_up(out, _by_thread(block, right, total_of)[1:])


def _by_table_row(groups: Array, weights: Array, columns: Array | None, shape: tuple[int, ...]) -> Array:
    """Order cells by group, then by the column of their largest sparse weight."""
    keys, n_keys = groups, shape[0]
    if columns is not None:
        leading = columns[np.arange(len(groups)), np.argmax(weights, axis=1)]
        keys, n_keys = groups * shape[1] + leading, shape[0] * shape[1]
    return np.argsort(keys.astype(np.min_scalar_type(n_keys)), kind="stable")  # a radix sort, up to 16 bits


def _n_values(block: Block) -> int:
    return block.data.size if isinstance(block, Csr) else block.size
