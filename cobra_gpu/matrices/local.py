"""A matrix whose blocks this process reads one after another: the loop that every route ends in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, Block, Csr
from cobra_gpu.backend.blocks import concatenate, map_arrays, take_cells
from cobra_gpu.matrices import room
from cobra_gpu.matrices.matrix import Matrix
from cobra_gpu.matrices.overlap import ahead, behind
from cobra_gpu.matrices.sources import Source, SparseColumns, block_source
from cobra_gpu.matrices.step import Step

Progress = Callable[[str, int, int], None]
"""Told the primitive of the current pass, the rows done, and the rows in all."""

FULL = 0.15  # from this share of stored values, CSC is quicker made dense once than turned into rows in each pass
CACHE_BYTES = 1 << 29
"""The most that `cached` keeps on the host. On a GPU it takes up to a quarter of the free memory."""


@dataclass(frozen=True, kw_only=True)
class LocalMatrix(Matrix):
    source: Source
    wrap: Callable[[Csr], Any] = lambda block: block
    """Puts a sparse result in the container that the input had."""
    progress: Progress | None = None
    result: Array | None = None
    """The source's array, if `into_result` made it and `collect` may write over it."""

    @staticmethod
    def of(source: Source, backend: Backend, **options: Any) -> "LocalMatrix":
        return LocalMatrix(source=source, backend=backend, shape=source.shape, dtype=source.dtype, **options)

    def reduce(self, step: Step, shape: tuple[int, ...]) -> Array:
        total = self.backend.zeros(shape)
        for start, stop, block in self._blocks(step.primitive.__name__):
            step.rows(start, stop)(block, total)
        return total

    def per_row(self, step: Step, width: int) -> Array:
        rows = self.backend.empty((self.shape[0], width))
        for start, stop, block in self._blocks(step.primitive.__name__):
            step.rows(start, stop)(block, rows[start:stop, :])
        return rows

    def cells(self, index: NDArray[Any]) -> Matrix:
        return self._holding(self.gather(index))

    def gather(self, index: NDArray[Any]) -> Block:
        """Some rows as one block. They are picked first, so that only they go through the steps."""
        xp, blocks = self.backend.xp, []
        runs = [run for run in self._runs(self.steps) if np.ptp(np.searchsorted(index, run))]
        for start, stop, block in self._read("gather", runs):
            first, last = np.searchsorted(index, (start, stop))
            cells = self.backend.asarray(index[first:last], "int64")
            steps = [step.with_cells(lambda array: xp.take(array, cells, axis=0)) for step in self.steps]  # noqa: B023
            blocks.append(self._apply(steps, take_cells(xp, block, cells - start)))
        return concatenate(xp, blocks)

    def cached(self) -> Matrix:
        if not (self.steps or self.source.copies or self.source.home is not self.backend):
            return self
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        if not self._is_dense:
            size = min(size, self.source.n_values * self.dtype.itemsize) * 2
        budget = self.backend.free_bytes() // 4
        if size > (min(budget, CACHE_BYTES) if self.backend.is_host else budget):
            return self
        blocks = self._blocks_to_join("cache")
        joined = concatenate(self.backend.xp, blocks)
        self.backend.synchronize()  # once the blocks are dropped, an upload may reuse their memory
        return replace(self._holding(joined), cell_names=self.cell_names)

    def into_result(self) -> Matrix:
        source = self.source
        if source.home is not self.backend:
            return self
        if (
            isinstance(source, SparseColumns)
            and not self.steps
            and source.n_values > FULL * np.prod(self.shape)
        ):
            result = source.to_dense()
        elif source.is_dense and (self.steps or source.copies):
            result = self.collect()
        else:
            return self
        return replace(self, source=block_source(result, self.backend, self.dtype), steps=(), result=result)

    def require_room(self) -> None:
        room.require_room(self.source.home, self.shape, self.dtype)

    def collect(self) -> Any:
        home = self.source.home
        if not self._is_dense:
            return self.wrap(self._sparse_result())
        result = room.allocate(home, self.shape, self.dtype) if self.result is None else self.result
        if home is self.backend and self.steps and self.steps[-1].takes_out:
            *earlier, last = self.steps
            for start, stop, block in self._blocks("collect", earlier):
                last.rows(start, stop)(block, result[start:stop, :])
        elif home is self.backend:
            for start, stop, block in self._blocks("collect"):
                home.widen(block, 0, result[start:stop, :])
        else:

            def store(start: int, block: Array) -> None:
                with home.active():
                    result[start : start + len(block), :] = home.asarray(block)
                    home.synchronize()

            self.write(store)
        return result

    def write(self, sink: Callable[[int, Any], None]) -> None:
        with behind(lambda start, block: sink(start, map_arrays(self.backend.download, block))) as hand_over:
            for start, _, block in self._blocks("write"):
                self.backend.synchronize()
                hand_over(start, block)

    @property
    def _is_dense(self) -> bool:
        if any(step.sparsifies for step in self.steps):
            return False
        return self.source.is_dense or any(step.densifies for step in self.steps)

    @property
    def _is_on_cpu(self) -> bool:
        return self.source.home is self.backend and self.backend.is_host

    def _blocks(self, name: str, steps: Sequence[Step] | None = None) -> Iterator[tuple[int, int, Block]]:
        steps = self.steps if steps is None else steps
        for start, stop, block in self._read(name, self._runs(steps)):
            yield start, stop, self._apply([step.rows(start, stop) for step in steps], block)

    def _blocks_to_join(self, name: str) -> list[Block]:
        """Sparse rows that keep their genes are as large after the steps as before, so one block spares a copy."""
        if self._is_dense or self.source.copies or self.shape != self.source.shape or not self._is_on_cpu:
            return [block for *_, block in self._blocks(name)]
        return [self._apply(self.steps, self.source.read(0, self.shape[0]))]

    def _runs(self, steps: Sequence[Step]) -> list[tuple[int, int]]:
        resident = self.source.home is self.backend
        values = self.backend.block_values(resident=resident)
        if resident and self.source.is_dense and not (steps or self.source.copies):
            values *= self.backend.view_blocks
        return list(pairwise(self.source.bounds(values, dense=any(step.densifies for step in steps))))

    def _read(self, name: str, runs: list[tuple[int, int]]) -> Iterator[tuple[int, int, Block]]:
        """Blocks as stored, on the backend. From a disk or across a bus, the next comes during this one's use."""
        home, backend = self.source.home, self.backend

        def fetch(run: tuple[int, int]) -> Block:
            block = self.source.read(*run)
            return block if home is backend else map_arrays(lambda a: backend.upload(home.to_host(a)), block)

        travels = self.source.on_disk or (home is not backend and home.is_host)
        for (start, stop), block in zip(
            runs, ahead(fetch, runs) if travels else map(fetch, runs), strict=True
        ):
            yield start, stop, block
            if travels:
                backend.synchronize()  # the reading thread may reuse the block's memory once it is dropped
            if self.progress:
                self.progress(name, stop, self.shape[0])

    def _apply(self, steps: Sequence[Step], block: Block) -> Block:
        for step in steps:
            if step.densifies:
                out = self.backend.empty(block.shape, self.dtype)
                step(block, out)
                block = out
            else:
                block = step(block)
        return block

    def _sparse_result(self) -> Any:
        """It shares no array with the input."""
        home, backend = self.source.home, self.backend
        if home is not backend:
            blocks = (block for *_, block in self._blocks("collect"))
            return concatenate(
                home.xp, [map_arrays(lambda a: home.asarray(backend.to_host(a)), b) for b in blocks]
            )
        first, *rest = self._blocks_to_join("collect")
        if rest:
            return concatenate(home.xp, [first, *rest])
        data = first.data if self.steps else home.xp.asarray(first.data, copy=True)  # steps make new values
        return replace(first, data=data, indices=home.xp.asarray(first.indices, copy=True))

    def _holding(self, block: Block) -> Matrix:
        source = block_source(block, self.backend, self.dtype)
        return replace(
            self, source=source, shape=source.shape, steps=(), cell_names=None, progress=None, result=None
        )
