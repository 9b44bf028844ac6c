"""The data as the fit sees it: a product with the correlation matrix of the genes that vary, controls first.

Centring and scaling are applied to the thin factor, so sparse, streamed and Dask data stay as they are.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix
from cobra_gpu.matrices.side_by_side import SideBySide
from cobra_gpu.methods.normalization import CANCELLATION

Values: TypeAlias = Matrix | SideBySide


@dataclass(frozen=True)
class Genes:
    """The columns of a matrix that are fitted, controls first, with their means and standard deviations."""

    columns: NDArray[np.intp]
    means: NDArray[np.float64]
    deviations: NDArray[np.float64]
    n_controls: int

    @classmethod
    def of(cls, values: Values, is_control: NDArray[np.bool_]) -> Self:
        """Refuse NaN and infinity, and leave out the genes that are constant."""
        sums, squares = (values.group_sums(squared=squared)[0, 0, :] for squared in (False, True))
        values.require_finite(squares)
        means, squares = (values.backend.to_host(array) / values.shape[0] for array in (sums, squares))
        variances = squares - means**2
        varies = variances > CANCELLATION * squares
        controls, targets = np.flatnonzero(varies & is_control), np.flatnonzero(varies & ~is_control)
        columns = np.concatenate([controls, targets])
        return cls(columns, means[columns], np.sqrt(variances[columns]), len(controls))


class Correlation:
    def __init__(self, values: Values, genes: Genes) -> None:
        self.backend = values.backend
        self.n_cells, self.n_genes, self.n_controls = values.shape[0], len(genes.columns), genes.n_controls
        self._values, self._genes = values, genes
        rows = np.full(values.shape[1], self.n_genes)  # a gene that is left out gets an added row of zeros
        rows[genes.columns] = np.arange(self.n_genes)
        self._rows, self._columns = self.backend.asarray(rows), self.backend.asarray(genes.columns)
        self._means = self.backend.asarray(genes.means[:, None])
        self._deviations = self.backend.asarray(genes.deviations[:, None])

    def times(self, weights: Array) -> Array:
        """Multiply, in one pass over the data."""
        if not weights.shape[1]:
            return weights
        xp, weights = self.backend.xp, weights / self._deviations
        spread = xp.take(xp.concat([weights, xp.zeros_like(weights[:1, :])]), self._rows, axis=0)
        raw = xp.take(self._values.gram(spread), self._columns, axis=0) / self.n_cells
        return (raw - self._means * (self._means.T @ weights)) / self._deviations

    @cached_property
    def controls(self) -> "Correlation":
        """That of the controls alone. They are few, so they are kept at hand."""
        genes, q = self._genes, self.n_controls
        alone = Genes(np.arange(q), genes.means[:q], genes.deviations[:q], q)
        return Correlation(self._values.genes(genes.columns[:q]).cached(), alone)
