"""Each cell's stratum and weights.

A cell's weights are 1, then its numeric covariates, centred and made orthonormal within its stratum. Weighted
sums divided by the stratum's size are then the least-squares mean and slopes, with no system to solve, and a
large offset or a repeated covariate costs no precision.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.methods.cobra.gram_schmidt import Grouping, orthonormalize
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata, Slope, combinations, cross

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
    spread: NDArray[np.float64]  # strata x weights x slopes: from weights back to centred covariates

    @classmethod
    def of(cls, metadata: Metadata) -> tuple[Self, Cells]:
        stratum, labels = combinations(metadata.labels)
        sizes = np.bincount(stratum).astype(np.float64)
        centres, whitening, spread, weights = _standardize(metadata.slopes, stratum, sizes)
        names = np.array([factor.name for factor in metadata.labels], object)
        slope_names = np.array([slope.name for slope in metadata.slopes], object)
        resolution = np.array([slope.resolution for slope in metadata.slopes])
        return cls(names, labels, sizes, slope_names, resolution, centres, whitening, spread), Cells(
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
        return Metadata(
            metadata.batch,
            metadata.cell_type,
            tuple(factors[name] for name in self.names[FIRST_COVARIATE:]),
            tuple(slopes[name] for name in self.slope_names),
        )

    def place(self, metadata: Metadata) -> Cells:
        """The strata and weights of other cells, whose combinations of labels must all have been fitted."""
        metadata = self.aligned(metadata)
        combination, labels = combinations(metadata.labels)
        known = {tuple(row): stratum for stratum, row in enumerate(self.labels)}
        if unknown := [row for row in labels if tuple(row) not in known]:
            raise ValueError(self._describe_unknown(np.array(unknown)))
        stratum = np.array([known[tuple(row)] for row in labels])[combination]
        centred = [slope.values - self.centres[stratum, j] for j, slope in enumerate(metadata.slopes)]
        return Cells(stratum, _weights(np.vstack([np.ones(len(stratum)), *centred]), self.whitening, stratum))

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
    """The strata's centres, whitening and spread, and the cells' weights."""
    groups, n_slopes = Grouping(stratum), len(slopes)
    centres, spread = np.empty((len(sizes), n_slopes)), np.empty((len(sizes), n_slopes + 1, n_slopes))
    # A centre with a large offset is rounded, so the constant comes first and takes up what that leaves.
    columns = np.ones((n_slopes + 1, len(stratum)))
    if not slopes:
        return centres, np.ones((len(sizes), 1, 1)), spread, columns.T
    for j, slope in enumerate(slopes):
        centres[:, j] = groups.regress(slope.values, 1.0)
        columns[j + 1] = slope.values - centres[stratum, j]
    noise = np.outer([0, *(slope.resolution for slope in slopes)], np.sqrt(sizes))
    whitening = orthonormalize(columns, groups, noise)[1] * np.sqrt(sizes)[:, None, None]
    weights = _weights(columns, whitening, stratum)
    for k, j in np.ndindex(spread.shape[1:]):
        spread[:, k, j] = groups.dot(weights[:, k], columns[j + 1]) / sizes
    return centres, whitening, spread, weights


def _weights(columns: NDArray[Any], whitening: NDArray[Any], stratum: NDArray[np.int64]) -> NDArray[Any]:
    weights = np.zeros(columns.shape[::-1])
    weights[:, 0] = 1.0
    for k in range(1, len(columns)):
        for j in range(k + 1):
            weights[:, k] += columns[j] * whitening[stratum, j, k]
    return weights
