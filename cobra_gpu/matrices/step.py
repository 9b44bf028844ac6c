"""A primitive with its arguments, ready to meet any run of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from cobra_gpu.backend import Array, Block
from cobra_gpu.backend.blocks import map_arrays


@dataclass(frozen=True)
class Step:
    primitive: Callable[..., Any]
    per_cell: tuple[Array, ...] = ()
    shared: tuple[Any, ...] = ()
    takes_out: bool = False
    """Whether a map can write a dense block into `out`."""
    densifies: bool = False
    """Whether a map needs `out`, since its result is dense whatever the block."""
    sparsifies: bool = False
    """Whether a map's result is sparse whatever the block."""
    by_gene: bool = False
    """Whether a map treats each gene apart, with the genes on the last axis of its shared arrays."""
    on_host: "Step | None" = None
    """For a map that picks genes: the same on the CPU, to run before an upload."""

    def __call__(self, block: Block, *out: Array) -> Any:
        return self.primitive(block, *self.per_cell, *self.shared, *out)

    def with_cells(self, pick: Callable[[Array], Array]) -> Self:
        return replace(self, per_cell=tuple(map_arrays(pick, array) for array in self.per_cell))

    def for_genes(self, xp: Any, genes: Array) -> Self:
        return replace(self, shared=tuple(xp.take(array, genes, axis=-1) for array in self.shared))

    def rows(self, start: int, stop: int) -> Self:
        return self.with_cells(lambda array: array[start:stop, ...])
