"""A block is a run of consecutive cells, dense or sparse: the unit that every primitive works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

type Array = Any
"""An array of a backend's namespace."""

DENSE_ENOUGH = 0.25  # share of stored values; measured on a CPU only
DAMAGED = "The sparse matrix is damaged: it has entries outside its shape."


@dataclass(frozen=True)
class Csr:
    """Compressed sparse rows. A row holds a gene at most once, in any order."""

    data: Array
    indices: Array  # int32
    indptr: Array  # int64, from 0
    n_genes: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.indptr.shape[0] - 1, self.n_genes

    @property
    def dtype(self) -> Any:
        return self.data.dtype


type Block = Array | Csr
"""Float32 or float64 values; C-contiguous if dense."""


@dataclass(frozen=True)
class SparseWeights:
    """A cells x `width` matrix of weights with a few entries per cell. A pass costs as much as those entries.

    Values of zero are skipped, so they can pad a short row. Entries in the same column add up. Every column,
    the padding's too, must be from 0 to ``width - 1``: the kernels check no bounds.
    """

    columns: Array  # cells x entries, int32
    values: Array  # cells x entries, float64
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.width


type Weights = Array | SparseWeights


def entries(weights: Weights) -> tuple[Array, Array | None]:
    """The weights' values, and their columns if they are sparse."""
    return (weights.values, weights.columns) if isinstance(weights, SparseWeights) else (weights, None)


def map_arrays(function: Callable[[Array], Array], block: Block) -> Block:
    """Apply a function, such as a copy to another device, to each array of a block or of weights."""
    if isinstance(block, SparseWeights):
        return SparseWeights(function(block.columns), function(block.values), block.width)
    if isinstance(block, Csr):
        return Csr(function(block.data), function(block.indices), function(block.indptr), block.n_genes)
    return function(block)


def is_thin(block: Block) -> bool:
    """Whether a block is so sparse that products should use its entries, and not BLAS on dense tiles."""
    return isinstance(block, Csr) and block.data.shape[0] < DENSE_ENOUGH * block.shape[0] * block.n_genes


def take_run(block: Block, start: int, stop: int, offsets: Array | None = None) -> Block:
    """A view of consecutive rows. A sparse block on a GPU needs a host copy of its `offsets`."""
    if not isinstance(block, Csr):
        return block[start:stop, :]
    first, last = (int((block.indptr if offsets is None else offsets)[row]) for row in (start, stop))
    return Csr(
        block.data[first:last],
        block.indices[first:last],
        block.indptr[start : stop + 1] - first,
        block.n_genes,
    )


def concatenate(
    xp: Any, blocks: Sequence[Block], concat: Callable[[Sequence[Array]], Array] | None = None
) -> Block:
    """Join blocks of one kind, top to bottom."""
    concat = concat or xp.concat
    if len(blocks) == 1:
        return blocks[0]
    if not isinstance(blocks[0], Csr):
        return concat(blocks)
    offsets = accumulate((block.data.shape[0] for block in blocks), initial=0)
    row_ends = [block.indptr[1:] + offset for block, offset in zip(blocks, offsets, strict=False)]
    return Csr(
        concat([block.data for block in blocks]),
        concat([block.indices for block in blocks]),
        xp.concat([blocks[0].indptr[:1], *row_ends]),
        blocks[0].n_genes,
    )
