"""The CUDA backend: CuPy's arrays, streams and memory, and the launch geometry of the kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from math import ceil
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend.blocks import DAMAGED, Array, Block, Csr, Weights, concatenate, entries, is_thin
from cobra_gpu.backend.interface import Backend
from cobra_gpu.backend.launcher import THREADS, launch

THREAD_BLOCKS = 4096  # enough to fill a large GPU a few times over
SPARE_VALUES = 1 << 24
SHORTEST_SEGMENT = 32


def cuda(index: int | None = None) -> "Cuda":
    """The backend of one GPU; by default, of this thread's current one."""
    return _backend(cupy.cuda.runtime.getDevice() if index is None else index)


class Cuda(Backend):
    """One GPU. Work is queued on the caller's current stream, and memory comes from the caller's allocator."""

    name = "cuda"
    xp = array_api_compat.cupy
    tile_values = 1 << 25

    def __init__(self, index: int) -> None:
        self.device = cupy.cuda.Device(index)
        with self.active():
            self._uploads = cupy.cuda.Stream(non_blocking=True)
            self._downloads = cupy.cuda.Stream(non_blocking=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return cuda, ()  # a Dask worker computes on its own GPU

    def owns(self, array: Any) -> bool:
        return isinstance(array, cupy.ndarray) and array.device.id == self.device.id

    def contiguous(self, array: Array) -> Array:
        return cupy.asarray(array, order="C")

    def to_host(self, array: Array) -> NDArray[Any]:
        return cupy.asnumpy(array)

    def free_bytes(self) -> int:
        """What the driver and CuPy's own pool have free. Another allocator's pool cannot be seen."""
        with self.active():
            free, _ = cupy.cuda.runtime.memGetInfo()
            return free + cupy.get_default_memory_pool().free_bytes()

    def block_values(self, *, resident: bool) -> int:
        """A block in flight, its neighbours and their temporaries take at most half the free memory.

        The floor serves a GPU whose memory is all in another allocator's pool. Blocks that cross the bus
        stay small, so that their copies overlap with computing.
        """
        fitting = 1 << (max(self.free_bytes() // 128, 1 << 24).bit_length() - 1)
        return min(fitting, 1 << 29 if resident else 1 << 25)

    @contextmanager
    def active(self) -> Iterator[None]:
        with self.device, cupyx.errstate(linalg="raise"):  # or cuSOLVER's failures are silent
            yield

    def upload(self, array: NDArray[Any]) -> Array:
        with self.active(), self._uploads:
            result = cupy.empty(array.shape, array.dtype)
            if array.size:
                pinned = cupyx.empty_pinned(array.shape, array.dtype)
                np.copyto(pinned, array)
                result.set(pinned, stream=self._uploads)
                self._uploads.synchronize()
        return result

    def download(self, array: Array) -> NDArray[Any]:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        with self.active():
            return array.get(stream=self._downloads, out=cupyx.empty_pinned(array.shape, array.dtype))

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def add_sums(self, block: Block, groups: Array, weights: Weights, squared: bool, out: Array) -> None:
        xp, (weights, columns), n_genes = self.xp, entries(weights), block.shape[1]
        per_cell = 1 if columns is None else columns.shape[1]
        if columns is not None:  # each entry then counts as a cell, and each column of a group as a group
            groups, weights = (groups[:, None] * out.shape[1] + columns).ravel(), weights.reshape(-1, 1)
        n_cells, width = weights.shape
        gene_tiles = 1 if isinstance(block, Csr) else ceil(n_genes / THREADS)
        wanted = max(1, min(THREAD_BLOCKS // (gene_tiles * width), SPARE_VALUES // (width * n_genes)))
        segment = max(SHORTEST_SEGMENT, ceil(n_cells / wanted))
        n_segments = ceil(n_cells / segment)

        order = xp.argsort(groups, stable=True)
        sorted_groups, spare = xp.take(groups, order), self.zeros((n_segments, width, n_genes))
        cells = order // per_cell, sorted_groups, xp.take(weights, order, axis=0)
        rest = *cells, n_cells, n_genes, width, segment, squared, spare, out
        if isinstance(block, Csr):
            self._launch("add_sparse_sums", block, (1, n_segments, width), *self.stored(block), *rest)
        else:
            self._launch("add_dense_sums", block, (gene_tiles, n_segments, width), block, *rest)
        size = width * n_genes
        grid = (ceil(size / THREADS),)
        self._launch("add_spares", block, grid, spare, sorted_groups, n_segments, segment, size, out)

    def subtract(self, block: Block, groups: Array, weights: Weights, table: Array, out: Array) -> None:
        weights, columns = entries(weights)
        (n_cells, n_genes), sparse = block.shape, isinstance(block, Csr)
        stored = self.stored(block) if sparse else (block, None, None)
        rest = groups, weights, columns, table, n_genes, weights.shape[1], table.shape[1], sparse, out
        self._launch("subtract", block, (n_cells,), *stored, *rest)

    def survey(self, block: Block, out: Array) -> None:
        values, _, offsets = self.stored(block)
        self._launch("survey", block, (block.shape[0],), values, offsets, out)

    def log1p(
        self, block: Block, cell_factors: Array, groups: Array, gene_factors: Array, out: Array | None = None
    ) -> Block:
        (n_cells, n_genes), stored = block.shape, self.stored(block)
        out = self.xp.empty_like(stored[0]) if out is None else self.xp.reshape(out, (-1,))
        rest = cell_factors, groups, gene_factors, n_genes, out
        self._launch("scaled_log1p", block, (n_cells,), *stored, *rest)
        return self.with_values(block, out)

    def take_sparse_genes(self, block: Csr, position: Array, n_genes: int) -> Csr:
        xp = self.xp
        genes = xp.take(position, block.indices)
        counts = xp.cumulative_sum(genes >= 0, dtype=xp.int64, include_initial=True)
        kept = xp.searchsorted(counts[1:], xp.arange(int(counts[-1])), side="right")  # `nonzero` waits twice
        indptr = xp.take(counts, block.indptr)
        return Csr(xp.take(block.data, kept), xp.take(genes, kept), indptr, n_genes)

    def redraw(self, block: Block, keys: Array, groups: Array, sizes: Array, table: Array) -> Csr:
        xp, n_genes, parts = self.xp, block.shape[1], []
        for rows, tile in self.tiles(block):
            out = self.empty((tile.size,), block.dtype)
            self._launch(
                "redraw",
                block,
                (len(tile),),
                tile,
                keys[rows],
                groups[rows],
                sizes[rows],
                table,
                n_genes,
                out,
            )
            (kept,) = xp.nonzero(out)
            indptr = xp.searchsorted(kept, xp.arange(len(tile) + 1) * n_genes)
            parts.append(Csr(xp.take(out, kept), xp.astype(kept % n_genes, xp.int32), indptr, n_genes))
        return concatenate(xp, parts)

    def has_repeats(self, genes: Array, offsets: Array, n_genes: int) -> bool:
        n_blocks = max(1, min(THREAD_BLOCKS, genes.size // (2 * n_genes)))  # marks take 2 bytes a value
        marks, faults = self.empty((n_blocks, n_genes), "int32"), self.zeros((2,), "int32")
        rows = self.asarray(genes, "int32"), self.asarray(offsets, "int64"), offsets.size - 1, n_genes
        launch(self, "find_repeats", "float", (n_blocks,), *rows, n_blocks, marks, faults)
        repeated, outside = self.to_host(faults)
        if outside:
            raise ValueError(DAMAGED)
        return bool(repeated)

    # Products with a thin block cost what its entries do. cuSPARSE's would not repeat bit for bit.

    def matmul(self, block: Block, right: Array, out: Array) -> None:
        if not is_thin(block):
            return super().matmul(block, right, out)
        out[...] = 0.0
        return self._add_sparse_product(block, right, out)

    def add_rmatmul(self, block: Block, right: Array, out: Array) -> None:
        if not is_thin(block):
            return super().add_rmatmul(block, right, out)
        return self._add_sparse_product(self._transposed(block), right, out)

    def add_gram(self, block: Block, right: Array, out: Array) -> None:
        if not is_thin(block):
            return super().add_gram(block, right, out)
        product = self.zeros((block.shape[0], right.shape[1]))
        self._add_sparse_product(block, right, product)
        return self.add_rmatmul(block, product, out)

    def add_half_gram(self, block: Block, out: Array) -> None:
        if not is_thin(block):
            return super().add_half_gram(block, out)
        both = *self.stored(block), *self.stored(self._transposed(block))
        return self._launch("add_sparse_half_gram", block, (block.n_genes,), *both, block.n_genes, out)

    def _add_sparse_product(self, block: Csr, right: Array, out: Array) -> None:
        grid = (ceil(out.size / THREADS),)
        self._launch("add_sparse_product", block, grid, *self.stored(block), right, *out.shape, out)

    def _transposed(self, block: Csr) -> Csr:
        order = self.xp.argsort(block.indices, stable=True)
        cells = cupy.searchsorted(block.indptr[1:], order, side="right").astype(np.int32)
        offsets = cupy.searchsorted(block.indices[order], cupy.arange(block.n_genes + 1, dtype=np.int32))
        return Csr(block.data[order], cells, offsets, block.shape[0])

    def widen(self, block: Block, start: int, out: Array) -> None:
        n_cells, n_genes = out.shape
        if isinstance(block, Csr):
            out[...] = 0.0
            offsets = block.indptr[start:]
            self._launch("scatter", block, (n_cells,), block.data, block.indices, offsets, n_genes, out)
        else:
            out[...] = block[start : start + n_cells, :]

    def _launch(self, kernel: str, block: Block, grid: tuple[int, ...], *arguments: Any) -> None:
        launch(self, kernel, "double" if block.dtype == self.xp.float64 else "float", grid, *arguments)


_backend = cache(Cuda)
