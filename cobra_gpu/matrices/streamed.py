"""A Dask array that one process reads from disk, chunk after chunk.

Dask's reductions hold a table per task, and tables can be larger than chunks. The local loop holds one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from itertools import accumulate
from typing import Any

import dask
import numpy as np
from dask.optimization import cull
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, Block, Device, choose, cpu
from cobra_gpu.backend.blocks import concatenate
from cobra_gpu.matrices.containers import join_genes, source_of
from cobra_gpu.matrices.dask_rows import DaskMatrix
from cobra_gpu.matrices.local import LocalMatrix, Progress
from cobra_gpu.matrices.matrix import Matrix
from cobra_gpu.matrices.step import Step

MOST_CHUNKS = 4  # sparse ones in a block
STREAMING: ContextVar[Progress | None] = ContextVar("streaming", default=None)


@contextmanager
def streaming(progress: Progress) -> Iterator[None]:
    """The context in which `open_matrix` streams Dask arrays. They must be on the host."""
    token = STREAMING.set(progress)
    try:
        yield
    finally:
        STREAMING.reset(token)


def dask_matrix(X: Any, dtype: np.dtype[Any], device: Device, home: Backend, compute_bound: bool) -> Matrix:
    if (progress := STREAMING.get()) is None:
        return DaskMatrix(array=X, backend=choose(device, home), shape=X.shape, dtype=dtype)
    source, n_bytes = ChunkRows(X, dtype), X.size * dtype.itemsize
    if compute_bound and not source.is_dense:  # judged by the first chunk, as the blocks are
        n_bytes = source.chunk(0).size * (dtype.itemsize + 4) * X.numblocks[0]
    backend = choose(device, home, compute_bound_values=X.size * compute_bound, n_bytes=n_bytes)
    return StreamedMatrix(
        array=X, backend=backend, shape=X.shape, dtype=dtype, source=source, progress=progress
    )


class ChunkRows:
    """A Dask array as a source. Each chunk is computed when it is read, in the reader's thread."""

    on_disk = copies = True

    def __init__(self, array: Any, dtype: np.dtype[Any]) -> None:
        self.home, self.shape, self.dtype, self.n_values = cpu(), array.shape, dtype, int(array.size)
        self.is_dense = isinstance(array._meta, np.ndarray)
        self.starts: list[int] = list(accumulate(array.chunks[0], initial=0))
        self._keys, self._graph, self._first_size = array.__dask_keys__(), dict(array.dask), 0

    def chunk(self, number: int) -> Any:
        keys = self._keys[number]
        return join_genes(dask.get(cull(self._graph, keys)[0], keys))

    def bounds(self, values: int, *, dense: bool) -> list[int]:
        self._first_size = self._first_size or max(1, self.chunk(0).size)  # stored values, if sparse
        step = 1 if dense else int(np.clip(values // self._first_size, 1, MOST_CHUNKS))
        return sorted({*self.starts[::step], self.shape[0]})

    def read(self, start: int, stop: int) -> Block:
        chunks = map(self.chunk, range(*np.searchsorted(self.starts, (start, stop))))
        return concatenate(np, [source_of(X, self.home, self.dtype).read(0, X.shape[0]) for X in chunks])


@dataclass(frozen=True, kw_only=True)
class StreamedMatrix(DaskMatrix):
    """Its passes are those of a `LocalMatrix`, and its result is a lazy Dask array."""

    source: ChunkRows
    progress: Progress

    def reduce(self, step: Step, shape: tuple[int, ...]) -> Array:
        return self._local().reduce(step, shape)

    def per_row(self, step: Step, width: int) -> Array:
        return self._local().per_row(step, width)

    def cells(self, index: NDArray[Any]) -> Matrix:
        return self._local().cells(index)

    def cached(self) -> Matrix:
        cached = (local := self._local()).cached()
        return self if cached is local else cached

    def _local(self) -> LocalMatrix:
        shared = {field.name: getattr(self, field.name) for field in fields(Matrix)}
        return LocalMatrix(source=self.source, progress=self.progress, **shared)
