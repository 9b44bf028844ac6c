"""A Dask array as a matrix. Each task runs the local loop on one row chunk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise
from operator import add
from typing import Any, ClassVar
from uuid import uuid4

import dask
import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.backend.blocks import concatenate
from cobra_gpu.matrices.containers import dense_like, empty_sparse_like, join_genes, local_matrix
from cobra_gpu.matrices.local import LocalMatrix
from cobra_gpu.matrices.matrix import Matrix
from cobra_gpu.matrices.sources import block_source
from cobra_gpu.matrices.step import Step

FAN_IN = 4  # tables that one task adds up


@dataclass(frozen=True, kw_only=True)
class DaskMatrix(Matrix):
    array: Any
    is_lazy: ClassVar[bool] = True

    def reduce(self, step: Step, shape: tuple[int, ...]) -> Array:
        tables = [task for *_, task in self._tasks(LocalMatrix.reduce, [step], lambda *_: (shape,))]
        while len(tables) > 1:  # a fixed tree, so that the sums do not depend on the schedule
            tables = [
                _task(_add, self.backend, tables[i : i + FAN_IN]) for i in range(0, len(tables), FAN_IN)
            ]
        return self.backend.asarray(tables[0].compute())

    def per_row(self, step: Step, width: int) -> Array:
        parts = dask.compute(
            *(task for *_, task in self._tasks(LocalMatrix.per_row, [step], lambda *_: (width,)))
        )
        return self.backend.xp.concat([self.backend.asarray(part) for part in parts])

    def cells(self, index: NDArray[Any]) -> Matrix:
        def within(start: int, stop: int) -> tuple[Any, ...]:
            first, last = np.searchsorted(index, (start, stop))
            return (index[first:last] - start,)

        tasks = [task for *run, task in self._tasks(LocalMatrix.gather, [], within) if len(within(*run)[0])]
        block = concatenate(self.backend.xp, dask.compute(*tasks))
        return LocalMatrix.of(block_source(block, self.backend, self.dtype), self.backend)

    def cached(self) -> Matrix:
        return self  # what to persist is the cluster owner's choice

    def require_room(self) -> None:
        """A lazy result takes none."""

    def collect(self) -> Any:
        meta = self.array._meta
        if any(step.densifies for step in self.steps):
            meta = dense_like(meta)
        if any(step.sparsifies for step in self.steps):
            meta = empty_sparse_like(meta)
        meta = meta.astype(self.dtype)
        tasks = {start: task for start, _, task in self._tasks(LocalMatrix.collect, [], lambda *_: ())}
        chunks = [
            tasks[start] if start < stop else _task(_no_rows, meta, (0, self.shape[1]))
            for start, stop in self._runs()
        ]
        name = f"cobra-gpu-{uuid4().hex}"
        aliases = {(name, row, 0): chunk.key for row, chunk in enumerate(chunks)}
        graph = HighLevelGraph.from_collections(name, aliases, dependencies=chunks)
        return dask.array.Array(graph, name, (self.array.chunks[0], self.shape[1:]), meta=meta)

    def snapshot(self) -> tuple[Any, Matrix]:
        return self.collect() if self.steps else self.array, self

    def _runs(self) -> Iterator[tuple[int, int]]:
        return pairwise(accumulate(self.array.chunks[0], initial=0))

    def _tasks(
        self, function: Callable[..., Any], extra: Sequence[Step], arguments: Callable[..., tuple[Any, ...]]
    ) -> Iterator[tuple[int, int, Any]]:
        """``function(chunk, *extra, *arguments(start, stop))`` for each row chunk that has rows.

        Tables enter the graph once, and a task gets only its own slice of the per-cell arrays.
        """
        steps = [step.with_cells(self.backend.to_host) for step in (*self.steps, *extra)]
        plan = _Plan(
            self.backend, self.shape[1], self.dtype, len(self.steps), [replace(s, per_cell=()) for s in steps]
        )
        shared = dask.delayed(plan, traverse=False)
        self.backend.synchronize()  # tasks run in other threads, which do not share the caller's CUDA stream
        for (start, stop), pieces in zip(self._runs(), self.array.to_delayed(), strict=True):
            if start < stop:
                per_cell = [step.rows(start, stop).per_cell for step in steps]
                yield (
                    start,
                    stop,
                    _task(_run, function, shared, list(pieces), per_cell, *arguments(start, stop)),
                )


@dataclass
class _Plan:
    """What all tasks share: the steps, less their per-cell arrays."""

    backend: Backend
    n_genes: int
    dtype: np.dtype[Any]
    n_maps: int
    steps: list[Step]


def _task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def _run(
    function: Callable[..., Any], plan: _Plan, pieces: list[Any], per_cell: list[Any], *rest: Any
) -> Any:
    backend = plan.backend
    with backend.active():
        steps = [
            replace(step, per_cell=arrays).with_cells(backend.asarray)
            for step, arrays in zip(plan.steps, per_cell, strict=True)
        ]
        chunk = local_matrix(join_genes(pieces), backend)
        shape = chunk.shape[0], plan.n_genes
        matrix = replace(chunk, shape=shape, dtype=plan.dtype, steps=tuple(steps[: plan.n_maps]))
        result = function(matrix, *steps[plan.n_maps :], *rest)
        backend.synchronize()
    return result


def _add(backend: Backend, tables: list[Array]) -> Array:
    with backend.active():  # a new thread starts on the first GPU, whichever holds the tables
        total = reduce(add, tables)
        backend.synchronize()
    return total


def _no_rows(meta: Any, shape: tuple[int, int]) -> Any:
    return type(meta)(shape, dtype=meta.dtype)
