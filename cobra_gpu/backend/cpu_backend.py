"""The CPU backend: NumPy arrays, and numba kernels over one run of rows per thread."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import accumulate, chain
from typing import Any

import array_api_compat.numpy
import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import DTypeLike, NDArray

from cobra_gpu.backend import count_kernels
from cobra_gpu.backend import cpu_kernels as kernels
from cobra_gpu.backend.blocks import Array, Block, Csr, Weights, entries, is_thin, take_run
from cobra_gpu.backend.host_layouts import as_c_array, inspect
from cobra_gpu.backend.host_memory import free_host_bytes
from cobra_gpu.backend.interface import Backend
from cobra_gpu.backend.quiet_blas import quiet_blas
from cobra_gpu.backend.threads import in_pieces, thread_count

CACHED_ENTRIES = 1 << 18  # of a sparse block: 2 MB
CACHED_TABLE = 1 << 19  # bytes. The cells that share rows of a larger table are visited together
REDRAWN_VALUES = 1 << 20  # per thread and wave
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

    def free_bytes(self) -> int:
        return free_host_bytes()

    def block_values(self, *, resident: bool) -> int:
        return 3 << 20  # small enough for the allocator to reuse a temporary block's pages

    def add_sums(self, block: Block, groups: Array, weights: Weights, squared: bool, out: Array) -> None:
        weights, columns = entries(weights)
        order = _by_table_row(groups, weights, columns, out.shape)

        def piece(start: int, stop: int) -> tuple[Array, Array]:
            spare = np.zeros(out.shape[1:])
            rest = order[start:stop], groups, weights, columns, squared, spare, out
            if isinstance(block, Csr):
                kernels.add_sparse_sums(*self.stored(block), *rest)
            else:
                kernels.add_dense_sums(block, *rest)
            return groups[order[start]], spare

        for group, spare in in_pieces(piece, len(order), _n_values(block) * weights.shape[1]):
            out[group] += spare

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

        height = max(1, REDRAWN_VALUES * thread_count() * n_cells // max(stored[0].size, 1))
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
        stored, cached = self.stored(block), table.nbytes <= CACHED_TABLE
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

        def piece(start: int, stop: int) -> None:
            memo = np.empty((2, kernels.MEMO))
            kernels.log1p(*stored, start, stop, cell_factors, groups, gene_factors, memo, out)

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

    def matmul(self, block: Block, right: Array, out: Array) -> None:
        _by_thread(block, right, lambda part, rows: self._matmul(part, right, out[rows]))

    def add_rmatmul(self, block: Block, right: Array, out: Array) -> None:
        _add_by_thread(
            block, right, out, lambda part, rows, total: self._add_rmatmul(part, right[rows], total)
        )

    def add_gram(self, block: Block, right: Array, out: Array) -> None:
        _add_by_thread(block, right, out, lambda part, _, total: self._add_gram(part, right, total))

    def _matmul(self, part: Block, right: Array, out: Array) -> None:
        if is_thin(part):
            kernels.sparse_matmul(*self.stored(part), right, out)
        else:
            super().matmul(part, right, out)

    def _add_rmatmul(self, part: Block, right: Array, out: Array) -> None:
        if is_thin(part):
            kernels.add_sparse_rmatmul(*self.stored(part), right, out)
        else:
            super().add_rmatmul(part, right, out)

    def _add_gram(self, part: Block, right: Array, out: Array) -> None:
        if is_thin(part):
            product = np.empty((part.shape[0], right.shape[1]))
            self._matmul(part, right, product)
            self._add_rmatmul(part, product, out)
        else:
            super().add_gram(part, right, out)

    def add_half_gram(self, block: Block, out: Array) -> None:
        if not is_thin(block):
            return super().add_half_gram(block, out)
        n_cells, n_genes = block.shape
        numbered = np.arange(block.data.size, dtype=np.int32), block.indices, block.indptr.astype(np.int32)
        by_gene = scipy.sparse.csr_array(numbered, block.shape).tocsc()
        # Late genes have more entries before them, so each thread gets early and late ones.
        scrambled = np.argsort(np.arange(n_genes) % 61, kind="stable")
        height = max(1, CACHED_ENTRIES * n_cells // max(block.data.size, 1))

        def piece(start: int, stop: int) -> None:
            columns = by_gene.data, by_gene.indices, by_gene.indptr
            own = scrambled[start:stop], height, by_gene.indptr.copy()
            kernels.add_sparse_half_gram(*self.stored(block), *columns, *own, out)

        in_pieces(piece, n_genes, block.data.size**2 // n_cells)
        return None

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

    for total in _by_thread(block, right, total_of)[1:]:
        out += total


def _by_table_row(groups: Array, weights: Array, columns: Array | None, shape: tuple[int, ...]) -> Array:
    """Order cells by group, then by the column of their largest sparse weight."""
    keys, n_keys = groups, shape[0]
    if columns is not None:
        leading = columns[np.arange(len(groups)), np.argmax(weights, axis=1)]
        keys, n_keys = groups * shape[1] + leading, shape[0] * shape[1]
    return np.argsort(keys.astype(np.min_scalar_type(n_keys)), kind="stable")  # a radix sort, up to 16 bits


def _n_values(block: Block) -> int:
    return block.data.size if isinstance(block, Csr) else block.size
