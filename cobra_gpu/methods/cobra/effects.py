"""The two passes, and the solve between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, Weights
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.projection import Term, residuals
from cobra_gpu.methods.cobra.strata import Cells

TILE_VALUES = 1 << 23  # of a table, per tile of genes in the solve


@dataclass(frozen=True)
class Correction:
    """What is subtracted: ``weights[i] @ effects[groups[i]]`` from cell i. Its rank is the table's height."""

    groups: NDArray[np.int64]
    weights: Weights  # cells x weights
    effects: Array  # groups x weights x genes

    @classmethod
    def of(cls, cells: Cells, effects: Array, spared: NDArray[np.bool_]) -> Self:
        """The `spared` cells keep their values."""
        return cls(
            cells.stratum, cells.weights * ~spared[:, None] if spared.any() else cells.weights, effects
        )

    def for_genes(self, genes: NDArray[np.int64], backend: Backend) -> Self:
        return replace(self, effects=backend.xp.take(self.effects, backend.asarray(genes), axis=2))

    def apply(self, matrix: Matrix) -> Matrix:
        """Pass 2, lazily."""
        return matrix.minus(self.effects, self.groups, self.weights)


def stratum_means(matrix: Matrix, design: Design) -> Array:
    """Pass 1: the mean and slopes of every gene in every stratum, as strata x weights x genes."""
    sizes = design.strata.sizes
    table = matrix.group_sums(design.cells.stratum, len(sizes), design.cells.weights)
    table /= matrix.backend.asarray(sizes[:, None, None])
    return table


def solve(means: Array, design: Design, backend: Backend) -> Correction:
    """The batch effects ``P_full y - P_bio y``, less those of the reference batch if there is one."""
    table = backend.empty(means.shape)
    for genes, tile in _tiles(means, [*design.preserved, *design.full], backend):
        effects = residuals(design.preserved, tile, backend)
        if not design.is_saturated:
            effects -= residuals(design.full, tile, backend)
        for terms in design.onto_reference:
            effects = residuals(terms, effects, backend)
        table[:, :, genes] = backend.xp.reshape(effects, (*means.shape[:2], -1))
    return Correction.of(design.cells, table, design.is_spared)


def fitted(means: Array, terms: Sequence[Term], backend: Backend) -> Array:
    """The terms' fit to a table, as a new table."""
    fit = backend.empty(means.shape)
    for genes, tile in _tiles(means, terms, backend):
        fit[:, :, genes] = backend.xp.reshape(tile - residuals(terms, tile, backend), (*means.shape[:2], -1))
    return fit


def _tiles(table: Array, terms: Sequence[Term], backend: Backend) -> Iterator[tuple[slice, Array]]:
    """The table as rows x genes, a few genes at a time, so that the temporaries of a large one stay small."""
    n_strata, n_weights, n_genes = table.shape
    coefficients = max(int(np.max(term.groups) + 1) * term.basis.shape[1] for term in terms)
    width = max(16, TILE_VALUES // max(n_strata * n_weights, coefficients))
    for start in range(0, n_genes, width):
        genes = slice(start, min(start + width, n_genes))
        yield genes, backend.contiguous(backend.xp.reshape(table[:, :, genes], (n_strata * n_weights, -1)))
