"""Where row blocks come from: arrays that can be sliced, in memory, on a GPU or on disk."""

from dataclasses import dataclass
from functools import cached_property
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
    copies: bool
    """Whether reading a block is work: it comes from disk, or changes its dtype or layout."""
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
        strided = hasattr(self.array, "flags") and not self.array.flags.c_contiguous
        self.copies: bool = self.on_disk or strided or self.array.dtype != self.home.dtype(self.dtype)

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

    def __post_init__(self) -> None:
        self.n_values, self.copies = int(self.indptr[-1]), self.on_disk
        self._is_tidy = np.zeros(self.shape[0], bool)
        _require_offsets(self.indptr, self.shape[0], self.data, self.indices)

    def bounds(self, values: int, *, dense: bool) -> list[int]:
        return _sparse_bounds(self.indptr, self.shape[1], values, dense)

    def read(self, start: int, stop: int) -> Block:
        first, last = int(self.indptr[start]), int(self.indptr[stop])
        block = Csr(
            self.home.asarray(self.data[first:last], self.dtype),
            self.home.asarray(self.indices[first:last], "int32"),
            self.home.asarray(self.indptr[start : stop + 1] - first),
            self.shape[1],
        )
        if self.trusted or self._is_tidy[start:stop].all():
            return block
        merged = _host_layouts().tidy(block)
        if merged is block:
            self._is_tidy[start:stop] = True
        return merged


class SparseColumns:
    """A SciPy CSC matrix, turned into rows a block at a time: a whole CSR copy costs more time and memory."""

    is_dense, on_disk, copies = False, False, True

    def __init__(self, X: Any, dtype: np.dtype[Any]) -> None:
        _require_offsets(X.indptr, X.shape[1], X.data, X.indices)
        if not _host_layouts().inspect(X.indices, X.indptr, X.shape[0])[0]:
            X = type(X)((X.data.astype(dtype), X.indices.copy(), X.indptr.copy()), X.shape)
            X.sum_duplicates()
        self.home: Backend = cpu()
        self.shape: tuple[int, int] = X.shape
        self.dtype, self.n_values = dtype, int(X.indptr[-1])
        self._columns = X.data, X.indices[: self.n_values], X.indptr

    @cached_property
    def indptr(self) -> NDArray[np.int64]:
        return _host_layouts().row_offsets(self._columns[1], self.shape[0])

    def to_dense(self) -> NDArray[Any]:
        out = np.zeros(self.shape, self.dtype)
        _host_layouts().dense_of_columns(*self._columns, out)
        return out

    def bounds(self, values: int, *, dense: bool) -> list[int]:
        return _sparse_bounds(self.indptr, self.shape[1], values, dense)

    def read(self, start: int, stop: int) -> Block:
        indptr = self.indptr[start : stop + 1] - self.indptr[start]
        return _host_layouts().rows_of_columns(*self._columns, start, indptr, self.dtype)


def block_source(block: Block, home: Backend, dtype: np.dtype[Any]) -> Source:
    """A source over a block that a backend has made."""
    if not isinstance(block, Csr):
        return DenseRows(block, home, dtype)
    indptr = home.to_host(block.indptr)
    return SparseRows(block.data, block.indices, indptr, block.shape, home, dtype, trusted=True)


def _host_layouts() -> Any:
    from cobra_gpu.backend import host_layouts  # it loads numba, which importing the package must not

    return host_layouts


def _sparse_bounds(indptr: NDArray[np.int64], n_genes: int, values: int, dense: bool) -> list[int]:
    n_cells = len(indptr) - 1
    if dense:
        return [*range(0, n_cells, max(1, values // n_genes)), n_cells]
    cuts = np.searchsorted(indptr, np.arange(values, indptr[-1], values))
    return sorted({0, *cuts.tolist(), n_cells})


def _require_offsets(indptr: NDArray[Any], length: int, data: Any, indices: Any) -> None:
    ascending = len(indptr) == length + 1 and indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all()
    if not ascending or indptr[-1] > min(data.shape[0], indices.shape[0]):
        raise ValueError("The sparse matrix is damaged: its offsets do not match its values.")
