"""A matrix whose blocks this process reads one after another: the loop that every route ends in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, Block, threads
from cobra_gpu.backend.blocks import map_arrays
from cobra_gpu.backend.kinds import sparse_like
from cobra_gpu.matrices import room
from cobra_gpu.matrices.matrix import Matrix
from cobra_gpu.matrices.overlap import ahead, behind
from cobra_gpu.matrices.sources import Source, SparseColumns, block_source
from cobra_gpu.matrices.step import Step
from cobra_gpu.matrices.uploads import Uploads

type Blocks = Iterator[tuple[int, int, Block]]
type Progress = Callable[[str, int, int], None]
"""Told the primitive of the current pass, the rows done, and the rows in all."""

FULL = 0.15  # from this share of stored values, CSC is quicker made dense once than turned into rows in each pass
SHARE_PIECES = 2  # a thread's share holds this many of the least pieces that are worth a thread
TABLE_COST = 2  # the threads' tables together have at most one entry for so many values
CACHE_BYTES = 1 << 29
"""The most that `cached` keeps on the host. On a GPU it takes up to a quarter of the free memory."""


@dataclass(frozen=True, kw_only=True)
class LocalMatrix(Matrix):
    source: Source
    container: Any = None
    """The user's object. A sparse result takes its kind."""
    is_input: bool = False
    """Whether the source's values are those of `container`."""
    progress: Progress | None = None
    result: Array | None = None
    """The source's array, if `into_result` made it and `collect` may write over it."""

    @property
    def uploads(self) -> Uploads | None:
        """What is on the GPU of a source on the host. It is kept with the source, so all its matrices share it."""
        if self.backend.is_host or not self.source.home.is_host:
            return None
        if "uploads" not in (kept := vars(self.source)):
            kept["uploads"] = Uploads(self.backend)
        return kept["uploads"]

    @staticmethod
    def of(source: Source, backend: Backend, **options: Any) -> "LocalMatrix":
        return LocalMatrix(source=source, backend=backend, shape=source.shape, dtype=source.dtype, **options)

    def reduce(self, step: Step, shape: tuple[int, ...]) -> Array:
        def total_of(blocks: Blocks) -> Array:
            total = self.backend.zeros(shape)
            for start, stop, block in blocks:
                step.rows(start, stop)(block, total)
            return total

        total, *others = self._pass(step.primitive.__name__, self.steps, total_of, prod(shape))
        if others:
            threads.add_up(total, others)
        return total

    def per_row(self, step: Step, width: int) -> Array:
        return self._fill(
            step.primitive.__name__, self.steps, step, self.backend.empty((self.shape[0], width))
        )

    def cells(self, index: NDArray[Any]) -> Matrix:
        return self._holding(self.gather(index))

    def gather(self, index: NDArray[Any]) -> Block:
        """Some rows as one block. They are picked first, so that only they cross a bus and go through the steps."""
        backend, uploads = self.backend, self.uploads
        runs = [run for run in self._runs(self.steps) if np.ptp(np.searchsorted(index, run))]
        read, place = self.source.read, self.source.home
        if uploads and all(uploads.holds(*run, None) for run in runs):
            read, place = partial(uploads.rows, pick=None), backend
        pick = self.steps[0] if self.steps and self.steps[0].on_host else None
        pick_there = pick if place is backend else pick.on_host if pick and place.is_host else None

        def fetch(run: tuple[int, int]) -> Block:
            first, last = np.searchsorted(index, run)
            part = place.take_cells(read(*run), place.asarray(index[first:last] - run[0], "int64"))
            return pick_there(part) if pick_there else part

        parts = ahead(fetch, runs) if self.source.on_disk and place.is_host else map(fetch, runs)
        block = place.joined([part for *_, part in self._reported("gather", runs, parts)])
        if place is not backend:
            block = map_arrays(lambda array: backend.asarray(place.to_host(array)), block)
        cells, steps = backend.asarray(index, "int64"), self.steps[1:] if pick_there else self.steps
        return self._apply(
            [step.with_cells(lambda a: backend.xp.take(a, cells, axis=0)) for step in steps], block
        )

    def cached(self) -> Matrix:
        if self.uploads or not (self.steps or self.source.copies or self.source.home is not self.backend):
            return self  # uploads stay by themselves, as far as they fit
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        if not self._is_dense:
            size = min(size, self.source.n_values * self.dtype.itemsize) * 2
        budget = self.backend.free_bytes() // 4
        if size > (min(budget, CACHE_BYTES) if self.backend.is_host else budget):
            return self
        blocks = self._blocks_to_join("cache")
        joined = self.backend.joined(blocks)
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
            result: Array = source.to_dense()
        elif source.is_dense and source.copies and not (self.steps or source.on_disk):
            self.require_room()
            result = source.read(0, self.shape[0])
        elif source.is_dense and (self.steps or source.copies):
            result = self.collect()
        else:
            return self
        return replace(
            self._holding(result), cell_names=self.cell_names, progress=self.progress, result=result
        )

    def require_room(self) -> None:
        room.require_room(self.source.home, self.shape, self.dtype)

    def collect(self) -> Any:
        home = self.source.home
        if not self._is_dense:
            return sparse_like(self.container, self._sparse_result())
        result = room.allocate(home, self.shape, self.dtype) if self.result is None else self.result
        if home is self.backend and self.steps and self.steps[-1].takes_out:
            return self._fill("collect", self.steps[:-1], self.steps[-1], result)
        if home is self.backend:
            return self._fill("collect", self.steps, Step(home.widen, shared=(0,)), result)

        def store(start: int, block: Array) -> None:
            with home.active():
                result[start : start + len(block), :] = home.asarray(block)
                home.synchronize()

        self._download(store)
        return result

    def snapshot(self) -> tuple[Any, Matrix]:
        if self.is_input and not self.steps:
            return self.container, self
        values = self.collect() if self._is_dense else self._sparse_result()
        container = values if self._is_dense else sparse_like(self.container, values, share=True)
        if self.source.home is not self.backend:
            return container, self
        return container, replace(self._holding(values), cell_names=self.cell_names)

    def _download(self, sink: Callable[[int, Any], None]) -> None:
        """Call ``sink(first_row, block)`` with each block in turn, on the host."""
        with behind(lambda start, block: sink(start, map_arrays(self.backend.download, block))) as hand_over:
            for start, _, block in self._blocks("write", self.steps, self._runs(self.steps), keep=False):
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

    def _pass[T](
        self, name: str, steps: Sequence[Step], work: Callable[[Blocks], T], table_size: int = 0
    ) -> list[T]:
        """Give `work` the blocks after the steps, and return its results.

        For large data in the host's memory, each thread takes a share of the rows through every step, so that nothing
        is left to one thread. Otherwise, or if a table per thread would be too large, the primitives split each block.
        """
        source, dense = self.source, self.source.is_dense or any(step.densifies for step in steps)
        n_values = prod(source.shape) if dense else source.n_values
        n_shares = threads.piece_count(self.shape[0], n_values // SHARE_PIECES)
        is_shared = self._is_on_cpu and not (source.on_disk or self.progress)
        if (
            not is_shared
            or n_shares < max(threads.thread_count(), 2)
            or n_shares * table_size * TABLE_COST > n_values
        ):
            return [work(self._blocks(name, steps, self._runs(steps)))]
        per_share = ceil(n_values / self._block_values(steps))  # the blocks that all threads would share
        runs = list(
            pairwise(source.bounds(ceil(n_values / (per_share * n_shares)) + source.shape[1], dense=dense))
        )
        with threads.quiet_blas():
            return threads.in_pieces(
                lambda *cut: work(self._blocks(name, steps, runs[slice(*cut)])), len(runs), n_values
            )

    def _fill(self, name: str, steps: Sequence[Step], last: Step, out: Array) -> Array:
        def fill(blocks: Blocks) -> None:
            for start, stop, block in blocks:
                last.rows(start, stop)(block, out[start:stop, :])

        self._pass(name, steps, fill)
        return out

    def _blocks(
        self, name: str, steps: Sequence[Step], runs: list[tuple[int, int]], *, keep: bool = True
    ) -> Blocks:
        """Each block after the steps. From a disk or across a bus, the next comes during this one's use."""
        pick = steps[0] if steps and steps[0].on_host else None
        fetch = partial(self._fetch, pick=pick, keep=keep)
        fetched = ahead(fetch, runs) if self.source.on_disk or self.uploads else map(fetch, runs)
        for start, stop, (block, n_done, is_passing) in self._reported(name, runs, fetched):
            yield start, stop, self._apply([step.rows(start, stop) for step in steps[n_done:]], block())
            if is_passing:
                self.backend.synchronize()  # the reading thread may reuse the block's memory once it is dropped

    def _fetch(
        self, run: tuple[int, int], pick: Step | None, keep: bool
    ) -> tuple[Callable[[], Block], int, bool]:
        """A block on the backend, how many steps it has been through, and whether it is an upload that is not kept.

        Kept blocks are cut only when they are called for, which is on the caller's stream.
        """
        home, backend, uploads = self.source.home, self.backend, self.uploads
        if uploads is None:
            block = self.source.read(*run)
            moved = (
                block if home is backend else map_arrays(lambda a: backend.asarray(home.to_host(a)), block)
            )
            return lambda: moved, 0, False
        for n_done, key in [(1, pick), (0, None)] if pick else [(0, None)]:
            if uploads.holds(*run, key):
                return partial(uploads.rows, *run, key), n_done, False
        block = self.source.read(*run)
        sent, stays = uploads.send(
            pick.on_host(block) if pick and pick.on_host else block, run[0], pick, keep=keep
        )
        return lambda: sent, int(pick is not None), not stays

    def _reported[T](
        self, name: str, runs: list[tuple[int, int]], items: Iterator[T]
    ) -> Iterator[tuple[int, int, T]]:
        for (start, stop), item in zip(runs, items, strict=True):
            yield start, stop, item
            if self.progress:
                self.progress(name, stop, self.shape[0])

    def _blocks_to_join(self, name: str) -> list[Block]:
        """Sparse rows that keep their genes are as large after the steps as before, so one block spares a copy."""
        if self._is_dense or self.source.copies or self.shape != self.source.shape or not self._is_on_cpu:
            shares = self._pass(name, self.steps, lambda blocks: [block for *_, block in blocks])
            return [block for share in shares for block in share]
        return [self._apply(self.steps, self.source.read(0, self.shape[0]))]

    def _runs(self, steps: Sequence[Step]) -> list[tuple[int, int]]:
        dense = any(step.densifies for step in steps)
        if self.uploads:  # every run must lie within a block that an earlier pass may have kept
            cuts = (self.source.bounds(self.uploads.block_values, dense=each) for each in {False, dense})
            return list(pairwise(sorted(set().union(*cuts))))
        return list(pairwise(self.source.bounds(self._block_values(steps), dense=dense)))

    def _block_values(self, steps: Sequence[Step]) -> int:
        source = self.source
        resident = source.home is self.backend and not source.on_disk
        is_view = resident and source.is_dense and not (steps or source.copies)
        return self.backend.block_values(resident=resident) * (self.backend.view_blocks if is_view else 1)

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
        """Its values are new, but its indices may be the input's."""
        home, backend = self.source.home, self.backend
        if home is not backend:
            blocks = (block for *_, block in self._blocks("collect", self.steps, self._runs(self.steps)))
            return home.joined([map_arrays(lambda a: home.asarray(backend.to_host(a)), b) for b in blocks])
        first, *rest = self._blocks_to_join("collect")
        if rest:
            return home.joined([first, *rest])
        data = first.data if self.steps else home.xp.asarray(first.data, copy=True)  # steps make new values
        return replace(first, data=data)

    def _holding(self, block: Block) -> "LocalMatrix":
        source = block_source(block, self.backend, self.dtype)
        fresh: dict[str, Any] = {
            "steps": (),
            "cell_names": None,
            "progress": None,
            "result": None,
            "is_input": False,
        }
        return replace(self, source=source, shape=source.shape, **fresh)
