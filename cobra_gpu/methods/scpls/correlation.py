"""Products with the correlation matrix of the fitted genes: all that the fit needs of the data.

A product takes and returns host arrays, and is one pass over the data on its device. Centring and scaling are
applied to the thin factor, so sparse, streamed and Dask data stay as they are.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.matrices.side_by_side import SideBySide
from cobra_gpu.methods.normalization import CANCELLATION

Values: TypeAlias = Matrix | SideBySide
Floats: TypeAlias = NDArray[np.float64]

MAX_SQUARE_GENES = 4096  # 134 MB
# Building the whole matrix costs about as much as products with a tenth of its columns, and a pass costs at
# least as much as a few columns.
SQUARE_COST, LEAST_COLUMNS = 0.1, 8
SMALL_SQUARE = 512  # genes whose square takes less time to multiply than a pass takes to start


@dataclass(frozen=True)
class Genes:
    """The columns of a matrix that are fitted, controls first, with their means and standard deviations."""

    columns: NDArray[np.intp]
    means: Floats
    deviations: Floats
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
    """Multiplies by passes at first. Once they have cost as much as the whole matrix would, it builds that."""

    def __init__(self, values: Values, genes: Genes) -> None:
        self.n_cells, self.n_genes, self.n_controls = values.shape[0], len(genes.columns), genes.n_controls
        self._values, self._genes, self._columns_spent = values, genes, 0
        self._square_pays = values.shape[1] <= min(MAX_SQUARE_GENES, max(self.n_cells, SMALL_SQUARE))

    def times(self, weights: Floats) -> Floats:
        if not weights.size:
            return weights
        self._columns_spent += max(weights.shape[1], LEAST_COLUMNS)
        if self._square_pays and self._columns_spent > SQUARE_COST * self._values.shape[1]:
            return self._square @ weights
        genes, values = self._genes, self._values
        scaled = weights / genes.deviations[:, None]
        right = spread(scaled, genes.columns, values.shape[1])
        raw = values.backend.to_host(values.gram(right))[genes.columns] / self.n_cells
        return (raw - np.outer(genes.means, genes.means @ scaled)) / genes.deviations[:, None]

    @cached_property
    def controls(self) -> "Correlation":
        """The correlations of the controls alone."""
        genes, q = self._genes, self.n_controls
        alone = Genes(np.arange(q), genes.means[:q], genes.deviations[:q], q)
        return Correlation(self._values.genes(genes.columns[:q]).cached(), alone)

    @cached_property
    def _square(self) -> Floats:
        genes, values = self._genes, self._values
        square = values.backend.to_host(values.gram())[np.ix_(genes.columns, genes.columns)]
        square -= np.outer(self.n_cells * genes.means, genes.means)
        square /= np.outer(self.n_cells * genes.deviations, genes.deviations)
        return square


def spread(rows: Floats, positions: NDArray[np.intp], n_genes: int) -> Floats:
    """Put some genes' rows in their places among zeros."""
    result = np.zeros((n_genes, *rows.shape[1:]))
    result[positions] = rows
    return result
