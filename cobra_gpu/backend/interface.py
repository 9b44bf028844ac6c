"""What a device must provide.

Primitives take a block, then arrays with a row per cell, then arrays that all cells share. They compute in
float64, in a fixed order, and round once to the block's dtype. None of them knows about a method.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cobra_gpu.backend.blocks import Array, Block, Csr, Weights, concatenate

# A tile needs this many cells to pay for reading the other factor, or for adding to a genes x genes result.
TILE_CELLS, SQUARE_TILE_CELLS = 64, 1024


class Backend(ABC):
    """An array-API namespace, a device of it, and the primitives that the standard lacks or runs slowly."""

    name: str
    is_host = False
    """Whether arrays are NumPy's, in the host's memory, so that reading one costs no wait and no copy."""
    xp: Any
    device: Any
    tile_values: int
    """How many values of a block are widened to float64 at a time, for a matrix product."""
    view_blocks = 1
    """How many blocks to take as one where they are only views of a dense array."""

    # Arrays

    def asarray(self, array: Any, dtype: DTypeLike | None = None) -> Array:
        """A C-contiguous array on this device, copied only if it must be."""
        kind = None if dtype is None else self.dtype(dtype)
        return self.contiguous(self.xp.asarray(array, dtype=kind, device=self.device))

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = "float64") -> Array:
        return self.xp.empty(shape, dtype=self.dtype(dtype), device=self.device)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = "float64") -> Array:
        return self.xp.zeros(shape, dtype=self.dtype(dtype), device=self.device)

    def dtype(self, dtype: DTypeLike) -> Any:
        """This namespace's name for a NumPy dtype."""
        return getattr(self.xp, np.dtype(dtype).name)

    @abstractmethod
    def owns(self, array: Any) -> bool:
        """Whether the array is on this device."""

    @abstractmethod
    def contiguous(self, array: Array) -> Array: ...

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]: ...

    def all_to_host(self, *arrays: Array) -> list[NDArray[Any]]:
        """Several float64 arrays, for one wait."""
        if self.is_host:
            return list(arrays)
        flat = self.to_host(self.xp.concat([self.xp.reshape(array, (-1,)) for array in arrays]))
        parts = np.split(flat, np.cumsum([array.size for array in arrays])[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """The function of each item, where each is a good deal of array work. The CPU shares them among threads."""
        return [function(item) for item in items]

    # Memory and streams

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def block_values(self, *, resident: bool) -> int:
        """How many values a block should hold, for data that is on this device or has to be brought."""

    def active(self) -> AbstractContextManager[Any]:
        """The context in which this backend's arrays may be used."""
        return nullcontext()

    def iterating(self) -> AbstractContextManager[Any]:
        """The context for a loop that alternates passes over a matrix with small dense algebra."""
        return nullcontext()

    def upload(self, array: NDArray[Any]) -> Array:
        """Like `asarray`, for a large array, from a thread that runs beside the computation."""
        return self.asarray(array)

    def download(self, array: Array) -> NDArray[Any]:
        """Like `to_host`, for a large array, from a thread that runs beside the computation."""
        return self.to_host(array)

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the work that this thread has queued."""

    # Primitives

    @abstractmethod
    def add_sums(self, block: Block, groups: Array, weights: Weights, squared: bool, out: Array) -> None:
        """``out[groups[i], k] += weights[i, k] * block[i]``, or the squares of the block's values."""

    @abstractmethod
    def subtract(self, block: Block, groups: Array, weights: Weights, table: Array, out: Array) -> None:
        """``out[i] = block[i] - weights[i] @ table[groups[i]]``. A dense block may be its own `out`."""

    @abstractmethod
    def survey(self, block: Block, out: Array) -> None:
        """``out[i]`` is row i's sum, ``max(0, -row)``, ``max(0, row)``, and 1 if a value is fractional."""

    @abstractmethod
    def log1p(
        self, block: Block, cell_factors: Array, groups: Array, gene_factors: Array, out: Array | None = None
    ) -> Block:
        """``log1p(block[i] * cell_factors[i]) * gene_factors[groups[i]]``.

        Negative values, which in counts are rounding noise, are taken as 0. Sparse stays sparse. A dense block may be
        given an `out`, which may be the block itself.
        """

    @abstractmethod
    def take_sparse_genes(self, block: Csr, position: Array, n_genes: int) -> Csr:
        """Move each gene to its position, and drop those whose position is negative."""

    @abstractmethod
    def redraw(self, block: Block, keys: Array, groups: Array, sizes: Array, table: Array) -> Csr:
        """Whole counts whose means are ``scale`` times the block's, drawn by each cell's random int64 key.

        ``table[groups[i]]`` holds three float32 rows: ``scale``, ``rate`` and ``dispersion``. A scale under 1 thins a
        count binomially. A larger one adds what deeper sequencing would have, given the count, if that is negative
        binomial with mean ``rate * sizes[i]``. Fractions are first rounded at random. Genes come out in order.
        """

    def add_moments(self, block: Block, groups: Array, out: Array) -> None:
        """``out[groups[i], k] += block[i] ** (k + 1)``, for k up to 2."""
        values = self.asarray(self.stored(block)[0], "float64")
        ones = self.zeros((block.shape[0], 1)) + 1.0
        for k, powers in enumerate((values, values * values, values * values * values)):
            sums = self.zeros((out.shape[0], 1, out.shape[2]))
            self.add_sums(self.with_values(block, powers), groups, ones, False, sums)
            out[:, k, :] += sums[:, 0, :]

    def add_log_moments(self, block: Block, groups: Array, cell_factors: Array, out: Array) -> None:
        """`add_moments` of ``log1p(block[i] * cell_factors[i])``, which is not rounded to the block's dtype."""
        ones = self.zeros((1, block.shape[1])) + 1.0
        logs = self.log1p(self.to_float64(block), cell_factors, self.xp.zeros_like(groups), ones)
        self.add_moments(logs, groups, out)

    @abstractmethod
    def has_repeats(self, genes: Array, offsets: Array, n_genes: int) -> bool:
        """Whether a row of a CSR matrix names a gene twice. A gene outside the matrix is refused."""

    def log1p_except(
        self, block: Block, cell_factors: Array, groups: Array, gene_factors: Array, unscaled: Array
    ) -> Block:
        """`log1p`, with a cell factor of 1 for the genes of the mask `unscaled`."""
        scaled = self.log1p(block, cell_factors, groups, gene_factors)
        plain = self.log1p(block, self.xp.ones_like(cell_factors), groups, gene_factors)
        if isinstance(block, Csr):
            stored = self.xp.take(unscaled, block.indices)
            return self.with_values(
                block, self.xp.where(stored, self.stored(plain)[0], self.stored(scaled)[0])
            )
        return self.xp.where(unscaled, plain, scaled)

    def take_genes(self, block: Block, genes: Array, position: Array) -> Block:
        """``block[:, genes]``, where `position` is the inverse of `genes`."""
        if isinstance(block, Csr):
            return self.take_sparse_genes(block, position, genes.shape[0])
        return self.contiguous(self.xp.take(block, genes, axis=1))

    def take_cells(self, block: Block, cells: Array) -> Block:
        """A copy of ``block[cells]``."""
        xp = self.xp
        if not isinstance(block, Csr):
            return xp.take(block, cells, axis=0)
        starts = xp.take(block.indptr, cells)
        lengths = xp.take(block.indptr, cells + 1) - starts
        indptr = xp.cumulative_sum(lengths, include_initial=True)
        kept = xp.arange(int(indptr[-1]), device=self.device)
        if self.is_host:
            kept += xp.repeat(starts - indptr[:-1], lengths)
        else:  # where `repeat` would wait four times
            kept += xp.take(starts - indptr[:-1], xp.searchsorted(indptr[1:], kept, side="right"))
        return Csr(xp.take(block.data, kept), xp.take(block.indices, kept), indptr, block.n_genes)

    def joined(self, blocks: Sequence[Block]) -> Block:
        """Blocks of one kind, top to bottom."""
        return concatenate(self.xp, blocks, self.concat)

    def concat(self, arrays: Sequence[Array]) -> Array:
        """A new array of the arrays' rows."""
        return self.xp.concat(arrays)

    def to_float64(self, block: Block) -> Block:
        return self.with_values(block, self.asarray(self.stored(block)[0], "float64"))

    # Matrix products, which the device's BLAS does on float64 tiles

    def matmul(self, block: Block, right: Array, out: Array) -> None:
        """``out = block @ right``."""
        for rows, tile in self.tiles(block):
            out[rows, :] = tile @ right

    def add_rmatmul(self, block: Block, right: Array, out: Array) -> None:
        """``out += block.T @ right``."""
        for rows, tile in self.tiles(block):
            out += (right[rows, :].T @ tile).T

    def add_gram(self, block: Block, right: Array, out: Array) -> None:
        """``out += block.T @ block @ right``."""
        for _, tile in self.tiles(block):
            out += ((tile @ right).T @ tile).T

    def add_half_gram(self, block: Block, out: Array) -> None:
        """Add to `out` a matrix that, plus its transpose, is ``block.T @ block``."""
        for _, tile in self.tiles(block, SQUARE_TILE_CELLS):
            product = tile.T @ tile
            product *= 0.5
            out += product

    def leading_eigh(self, symmetric: Array, count: int) -> tuple[Array, Array]:
        """The `count` largest eigenvalues, largest first, and their eigenvectors as columns."""
        values, vectors = self.xp.linalg.eigh(symmetric)
        return self.xp.flip(values[-count:]), self.xp.flip(vectors[:, -count:], axis=1)

    def tiles(self, block: Block, least_cells: int = TILE_CELLS) -> Iterator[tuple[slice, Array]]:
        """The block as dense float64 runs of rows, each valid until the next is drawn."""
        n_cells, n_genes = block.shape
        if not isinstance(block, Csr) and block.dtype == self.xp.float64:
            yield slice(0, n_cells), block
            return
        height = max(1, min(n_cells, max(self.tile_values // n_genes, least_cells)))
        buffer = self.empty((height, n_genes))
        for start in range(0, n_cells, height):
            stop = min(start + height, n_cells)
            tile = buffer[: stop - start, :]
            self.widen(block, start, tile)
            yield slice(start, stop), tile

    @abstractmethod
    def widen(self, block: Block, start: int, out: Array) -> None:
        """Fill `out` with the block's rows from `start` on. It is float64, or of a dense block's own dtype."""

    def stored(self, block: Block) -> tuple[Array, Array | None, Array]:
        """A block's flat values, their genes (None if dense) and row offsets: one layout for both kinds."""
        if isinstance(block, Csr):
            return block.data, block.indices, block.indptr
        n_cells, n_genes = block.shape
        offsets = self.xp.arange(0, (n_cells + 1) * n_genes, n_genes, dtype=self.xp.int64, device=self.device)
        return self.xp.reshape(block, (-1,)), None, offsets

    def with_values(self, block: Block, values: Array) -> Block:
        """The block's layout around other flat values."""
        if isinstance(block, Csr):
            return Csr(values, block.indices, block.indptr, block.n_genes)
        return self.xp.reshape(values, block.shape)
