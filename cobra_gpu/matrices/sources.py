"""Where row blocks come from: arrays that can be sliced, in memory, on a GPU or on disk."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Backend, Block, Csr, cpu


class Source(Protocol):
    home: Backend
    """The backend that blocks are read into, and on which a result belongs."""
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    """Of the blocks: float32 or float64."""
    is_dense: bool
    on_disk: bool
    n_values: int
    """How many values are stored."""

    def bounds(self, values: int, *, dense: bool) -> list[int]:
        """Row numbers, from 0 to the last, that cut blocks of about `values`: stored ones, or once `dense`."""

    def read(self, start: int, stop: int) -> Block: ...


@dataclass
class DenseRows:
    array: Any
    home: Backend
    dtype: np.dtype[Any]
    on_disk: bool = False
    is_dense: bool = True

    def __post_init__(self) -> None:
        self.shape: tuple[int, int] = self.array.shape
        self.n_values = self.shape[0] * self.shape[1]

    def bounds(self, values: int, *, dense: bool) -> list[int]:
        height = max(1, values // self.shape[1])
        if self.on_disk and self.array.chunks and self.array.chunks[0] <= 16 * height:
            height += -height % self.array.chunks[0]  # or a compressed chunk is unpacked more than once
        return [*range(0, self.shape[0], height), self.shape[0]]

    def read(self, start: int, stop: int) -> Block:
        return self.home.asarray(self.array[start:stop, :], self.dtype)


@dataclass
class SparseRows:
    data: Any
    indices: Any
    indptr: NDArray[np.int64]  # on the host
    shape: tuple[int, int]
    home: Backend
    dtype: np.dtype[Any]
    on_disk: bool = False
    is_dense: bool = False
    trusted: bool = False
    """Whether every row is known to hold valid genes, each at most once."""
    _tidy: set[tuple[int, int]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.n_values = int(self.indptr[-1])
        stored = min(self.data.shape[0], self.indices.shape[0])
        ascending = self.indptr[0] == 0 and (self.indptr[1:] >= self.indptr[:-1]).all()
        if len(self.indptr) != self.shape[0] + 1 or not ascending or self.n_values > stored:
            raise ValueError("The sparse matrix is damaged: its row offsets do not match its values.")

    def bounds(self, values: int, *, dense: bool) -> list[int]:
        n_cells, n_genes = self.shape
        if dense:
            return [*range(0, n_cells, max(1, values // n_genes)), n_cells]
        cuts = np.searchsorted(self.indptr, np.arange(values, self.n_values, values))
        return sorted({0, *cuts.tolist(), n_cells})

    def read(self, start: int, stop: int) -> Block:
        first, last = int(self.indptr[start]), int(self.indptr[stop])
        block = Csr(
            self.home.asarray(self.data[first:last], self.dtype),
            self.home.asarray(self.indices[first:last], "int32"),
            self.home.asarray(self.indptr[start : stop + 1] - first),
            self.shape[1],
        )
        if self.trusted or (start, stop) in self._tidy:
            return block
        tidy = cpu().tidy(block)
        if tidy is block:
            self._tidy.add((start, stop))
        return tidy


def block_source(block: Block, home: Backend, dtype: np.dtype[Any]) -> Source:
    """A source over a block that a backend has made."""
    if not isinstance(block, Csr):
        return DenseRows(block, home, dtype)
    indptr = home.to_host(block.indptr)
    return SparseRows(block.data, block.indices, indptr, block.shape, home, dtype, trusted=True)
