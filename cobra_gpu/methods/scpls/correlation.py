"""Products with the correlation matrix of the fitted genes: all that the fit needs of the data.

A product takes and returns host arrays, and is one pass over the data on its device. Centring and scaling are
applied to the thin factor, so sparse, streamed and Dask data stay as they are.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.matrices.side_by_side import SideBySide
from cobra_gpu.methods.normalization import CANCELLATION

type Values = Matrix | SideBySide
type Floats = NDArray[np.float64]

MAX_SKEW_SQUARED = 20  # as for a gene that is detected in a twentieth of the cells
FEWEST_SHARING = 4  # cells, counted by their shares of a factor's variance
MAX_SQUARE_GENES = 4096  # 134 MB
# Building the whole matrix costs about as much as products with a third of its columns, and a pass costs at
# least as much as a few columns.
SQUARE_COST, LEAST_COLUMNS = 0.3, 8
SMALL_SQUARE = 512  # genes whose square takes less time to multiply than a pass takes to start


@dataclass(frozen=True)
class Genes:
    """Each column's role, mean, standard deviation and skewness. The last two are 0 for a constant one."""

    is_control: NDArray[np.bool_]
    means: Floats
    deviations: Floats
    skews: Floats

    @classmethod
    def of(cls, values: Values, is_control: NDArray[np.bool_]) -> Self:
        """Take one pass, and refuse NaN and infinity."""
        moments = values.group_moments(np.zeros(values.shape[0], np.int64), 1)[0, ...]
        values.require_finite(moments[1, :])
        means, squares, cubes = values.backend.to_host(moments) / values.shape[0]
        variances = squares - means**2
        varies = variances > CANCELLATION * squares
        third = cubes - 3 * means * variances - means**3
        skews = np.divide(third, np.abs(variances) ** 1.5, out=np.zeros_like(third), where=varies)
        return cls(is_control, means, np.sqrt(variances * varies), skews)

    def to_fit(self, n_cells: int, least_controls: int, least_targets: int) -> NDArray[np.intp]:
        """The positions of the genes that estimate the factors, controls first.

        Rarely detected genes are left out, unless too few would remain: standardised, their few counts would make
        factors of single cells. Skewness finds them on any scale. A control needs only about 20 cells, since it
        may mark the few that cycle.
        """
        roles = (
            (self.is_control, max(MAX_SKEW_SQUARED, n_cells / MAX_SKEW_SQUARED), least_controls),
            (~self.is_control, MAX_SKEW_SQUARED, least_targets),
        )
        parts = []
        for has_role, limit, least in roles:
            varying = np.flatnonzero(has_role & (self.deviations > 0))
            common = varying[self.skews[varying] ** 2 < limit]
            parts.append(common if len(common) >= least else varying)
        return np.concatenate(parts)

    def __getitem__(self, index: NDArray[np.intp]) -> "Genes":
        return Genes(*(array[index] for array in vars(self).values()))


class Correlation:
    """The correlations of some `columns`, controls first.

    It multiplies by passes until they have cost as much as building the whole matrix, and then builds that. If
    `many_products` are sure to come, it builds it at once.
    """

    def __init__(
        self, values: Values, genes: Genes, columns: NDArray[np.intp], *, many_products: bool = False
    ) -> None:
        self._genes = genes[columns]
        if len(columns) < 0.8 * values.shape[1]:  # or a copy would save less than it costs
            values, columns = values.genes(np.sort(columns)).cached(), np.argsort(np.argsort(columns))
        self._values, self._columns = values, columns
        (self.n_cells, width), self.n_genes = values.shape, len(columns)
        self.n_controls, self.skews = int(self._genes.is_control.sum()), self._genes.skews
        pays = width <= min(MAX_SQUARE_GENES, max(self.n_cells, SMALL_SQUARE))
        self._columns_before_square = (0 if many_products else SQUARE_COST * width) if pays else np.inf

    def times(self, weights: Floats) -> Floats:
        if not weights.size:
            return weights
        self._columns_before_square -= max(weights.shape[1], LEAST_COLUMNS)
        if self._columns_before_square < 0:
            return self._square @ weights
        genes, values = self._genes, self._values
        scaled = weights / genes.deviations[:, None]
        right = spread(scaled, self._columns, values.shape[1])
        raw = values.backend.to_host(values.gram(right))[self._columns] / self.n_cells
        return (raw - np.outer(genes.means, genes.means @ scaled)) / genes.deviations[:, None]

    def are_shared(self, weights: Floats) -> NDArray[np.bool_]:
        """Whether each column gives scores that are spread over several cells, in one pass."""
        if not weights.size:
            return np.zeros(0, bool)
        right = spread(weights / self._genes.deviations[:, None], self._columns, self._values.shape[1])
        scores = self._values.backend.to_host(self._values.matmul(right))
        squares = (scores - scores.mean(axis=0)) ** 2
        return np.asarray(squares.sum(axis=0) ** 2 > FEWEST_SHARING * np.sum(squares**2, axis=0))

    def controls_times(self, weights: Floats) -> Floats:
        """Multiply by the correlations of the controls alone."""
        if self._columns_before_square < 0:
            return self._square[: self.n_controls, : self.n_controls] @ weights
        return self._controls.times(weights)

    @cached_property
    def _controls(self) -> "Correlation":
        order = np.arange(self.n_controls)
        return Correlation(self._values.genes(self._columns[order]).cached(), self._genes, order)

    @cached_property
    def _square(self) -> Floats:
        genes, values = self._genes, self._values
        square = values.backend.to_host(values.gram())[np.ix_(self._columns, self._columns)]
        square -= np.outer(self.n_cells * genes.means, genes.means)
        square /= np.outer(self.n_cells * genes.deviations, genes.deviations)
        return square


def spread(rows: Floats, positions: NDArray[np.intp], n_genes: int) -> Floats:
    """Put some genes' rows in their places among zeros."""
    result = np.zeros((n_genes, *rows.shape[1:]))
    result[positions] = rows
    return result
