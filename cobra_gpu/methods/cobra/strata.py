"""Each cell's stratum and weights.

A cell's weights are 1, then its numeric covariates, centred and made orthonormal within its stratum. Weighted
sums divided by the stratum's size are then the least-squares mean and slopes, with no system to solve, and a
large offset or a repeated covariate costs no precision.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.methods.cobra.gram_schmidt import Grouping, orthonormalize
from cobra_gpu.methods.columns import Slope
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata, combinations, cross

BATCH, CELL_TYPE, FIRST_COVARIATE = 0, 1, 2  # the columns of `Strata.labels`


@dataclass(frozen=True)
class Cells:
    stratum: NDArray[np.int64]
    weights: NDArray[np.float64]  # cells x weights


@dataclass(frozen=True)
class Strata:
    """The observed combinations of batch, cell type and categorical covariates."""

    names: NDArray[Any]  # of the label columns
    labels: NDArray[Any]  # strata x label columns, as text
    sizes: NDArray[np.float64]
    slope_names: NDArray[Any]
    resolution: NDArray[np.float64]  # of each numeric covariate
    centres: NDArray[np.float64]  # strata x slopes
    whitening: NDArray[np.float64]  # strata x weights x weights: from 1 and the centred covariates to weights
    unwhitening: NDArray[np.float64]  # strata x weights x slopes: from weights back to centred covariates

    @classmethod
    def of(cls, metadata: Metadata) -> tuple[Self, Cells]:
        stratum, labels = combinations(metadata.labels)
        sizes = np.bincount(stratum).astype(np.float64)
        centres, whitening, unwhitening, weights = _standardize(metadata.slopes, stratum, sizes)
        names = np.array([factor.name for factor in metadata.labels], object)
        slope_names = np.array([slope.name for slope in metadata.slopes], object)
        resolution = np.array([slope.resolution for slope in metadata.slopes])
        return cls(names, labels, sizes, slope_names, resolution, centres, whitening, unwhitening), Cells(
            stratum, weights
        )

    @property
    def n_weights(self) -> int:
        return len(self.slope_names) + 1

    def codes(self, *columns: int) -> NDArray[np.int64]:
        """Number the strata by their labels in some columns."""
        return cross(*(self._codes[column] for column in columns))

    @cached_property
    def _codes(self) -> list[NDArray[np.int64]]:
        return [pd.factorize(column)[0] for column in self.labels.T]

    def of_cells(self, values: NDArray[Any], cells: Cells) -> NDArray[Any]:
        """Each stratum's value of a per-cell column that is constant within strata."""
        per_stratum = np.empty(len(self.sizes), values.dtype)
        per_stratum[cells.stratum] = values
        return per_stratum

    def aligned(self, metadata: Metadata) -> Metadata:
        """Other cells' metadata, with the covariates in the fitted order."""
        factors = {factor.name: factor for factor in metadata.factors}
        slopes = {slope.name: slope for slope in metadata.slopes}
        for kind, given, fitted in [
            ("categorical", list(factors), self.names[FIRST_COVARIATE:]),
            ("numeric", list(slopes), self.slope_names),
        ]:
            if set(given) != set(fitted):
                raise ValueError(f"The fitted {kind} covariates are {list(fitted)}, but {given} were given.")
        return replace(
            metadata,
            factors=tuple(factors[name] for name in self.names[FIRST_COVARIATE:]),
            slopes=tuple(slopes[name] for name in self.slope_names),
        )

    def place(self, metadata: Metadata) -> Cells:
        """The strata and weights of other cells, whose combinations of labels must all have been fitted."""
        metadata = self.aligned(metadata)
        combination, labels = combinations(metadata.labels)
        known = {tuple(row): stratum for stratum, row in enumerate(self.labels)}
        if unknown := [row for row in labels if tuple(row) not in known]:
            raise ValueError(self._describe_unknown(np.array(unknown)))
        stratum = np.array([known[tuple(row)] for row in labels])[combination]
        columns = np.reshape([slope.values for slope in metadata.slopes], (-1, len(stratum)))
        return Cells(stratum, _kernels().transform(columns, self.centres, self.whitening, stratum))

    def _describe_unknown(self, labels: NDArray[Any]) -> str:
        for column, name in enumerate(self.names):
            if new := sorted(set(labels[:, column]) - set(self.labels[:, column])):
                hint = (
                    " To correct new batches onto the fitted ones, use map_batches."
                    if column == BATCH
                    else ""
                )
                return f"These levels of {name!r} were not fitted: {listing(map(repr, new))}.{hint}"
        return f"These combinations of {tuple(self.names)} were not fitted: {listing(map(tuple, labels))}."


def _standardize(
    slopes: Sequence[Slope], stratum: NDArray[np.int64], sizes: NDArray[np.float64]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The strata's centres, whitening and unwhitening, and the cells' weights."""
    n_strata, width = len(sizes), len(slopes) + 1
    centres = np.empty((n_strata, len(slopes)))
    if not slopes:
        return centres, np.ones((n_strata, 1, 1)), np.empty((n_strata, 1, 0)), np.ones((len(stratum), 1))
    columns, member = np.array([slope.values for slope in slopes]), np.empty(n_strata, np.int64)
    member[stratum] = np.arange(len(stratum))
    centres[:] = columns[:, member].T  # any cell's values will do, and they leave a constant exactly zero
    # A few rows for each stratum stand in for its cells.
    rows = _kernels().triangles(columns, centres, stratum).swapaxes(0, 1).reshape(n_strata, -1, width)
    groups = Grouping(np.repeat(np.arange(n_strata), rows.shape[1]))
    noise = np.outer([0, *(slope.resolution for slope in slopes)], np.sqrt(sizes))
    whitening = orthonormalize(rows.reshape(-1, width).T, groups, noise)[1] * np.sqrt(sizes)[:, None, None]
    unwhitening = (rows @ whitening).swapaxes(1, 2) @ rows[:, :, 1:] / sizes[:, None, None]
    return centres, whitening, unwhitening, _kernels().transform(columns, centres, whitening, stratum)


def _kernels() -> Any:
    from cobra_gpu.backend import groups  # it loads numba, which importing the package must not

    return groups
