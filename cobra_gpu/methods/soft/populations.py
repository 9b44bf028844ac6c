"""Populations, which are fine clusters joined where the cells do not thin out, and what they say about the batches.

All of this is on the host, on the sample.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.methods.pseudo.tables import cross_counts
from cobra_gpu.methods.soft.frame import Sample, deviations, sums_of

PRIOR_CELLS = 10  # the weight of the pooled covariance in a group's own
FEWEST_CELLS = 5
NO_VALLEY = 3.5  # the halves of a flat density lie sqrt(12) deviations apart, and those of a peak less
SUBTYPES = (
    (2.0, 4.0),
    (1.5, 2.5),
)  # squared radii: groups within the first are joined if none is left within the second
EXPLAINED = 0.6  # joining must leave this part of the variance between the groups
SHAPE_CELLS = 30  # fewer show no structure
EQUAL_SHAPES = 0.96  # different types of real data seldom have a likeness above this
APART = 0.25  # a population is absent where it has less than this part of its usual share of the cells
BOUND = 1.5  # an offset along one direction inside, over the whole of it outside, in squares


@dataclass(frozen=True)
class Merging:
    """Groups of clusters, with their moments."""

    group_of: NDArray[np.int64]  # per cluster
    sizes: NDArray[np.float64]
    means: NDArray[np.float64]
    scatters: NDArray[np.float64]

    @classmethod
    def of(cls, points: NDArray[Any], clusters: NDArray[np.int64]) -> Self:
        """The clusters are numbered from 0, and none is empty."""
        sizes = np.bincount(clusters).astype(float)
        means = sums_of(points, clusters) / sizes[:, None]
        return cls(np.arange(len(sizes)), sizes, means, scatters(points - means[clusters], clusters))

    def merged(self, reach: float, fewest: int = 1, most: int | None = None) -> Self:
        """Join, in Ward's order, the groups with no valley between them or within `reach` squared radii.

        Others are joined too while there are more than `most`.
        """
        if (count := len(self.sizes)) <= fewest:
            return self
        pooled = self.scatters.sum(axis=0) / self.sizes.sum()
        covariances = (self.scatters + PRIOR_CELLS * pooled) / (self.sizes - 1 + PRIOR_CELLS)[:, None, None]
        steps, radii = self.means[:, None] - self.means, np.trace(covariances, axis1=1, axis2=2)
        squares, radii, error = np.sum(steps**2, axis=2), _pair_sums(radii) / 2, _pair_sums(1 / self.sizes)
        apart, along = squares - error * radii, np.sqrt(np.abs(np.sum(steps @ covariances * steps, axis=2)))
        joins = (4 * apart * squares <= (NO_VALLEY * (along + along.T)) ** 2) | (apart < reach * radii)
        joins = np.triu(joins | (np.minimum.outer(self.sizes, self.sizes) < FEWEST_CELLS), 1)
        if not joins.any() and count <= (most or count):
            return self
        costs = np.where(joins if joins.any() else np.triu(~joins, 1), squares / error, np.inf)
        kept, other = divmod(int(np.argmax(costs <= costs.min() * (1 + 1e-9))), count)
        return self._joined(kept, other).merged(reach, fewest, most)

    @property
    def explained(self) -> float:
        """The share of the variance that lies between the groups."""
        between = self.sizes @ np.sum((self.means - np.average(self.means, 0, self.sizes)) ** 2, axis=1)
        return float(between / (between + np.trace(self.scatters.sum(axis=0)) + 1e-300))

    def _joined(self, kept: int, other: int) -> Self:
        sizes, means, scatter = self.sizes.copy(), self.means.copy(), self.scatters.copy()
        share, step = sizes[other] / (sizes[kept] + sizes[other]), means[other] - means[kept]
        scatter[kept] += scatter[other] + sizes[kept] * share * np.outer(step, step)
        means[kept] += share * step
        sizes[kept] += sizes[other]
        group_of = np.where(self.group_of == other, kept, self.group_of - (self.group_of > other))
        return type(self)(group_of, *(np.delete(each, other, axis=0) for each in (sizes, means, scatter)))


def reader_types(
    points: NDArray[Any], clusters: NDArray[np.int64], fewest: int, most: int | None
) -> NDArray[np.int64]:
    """Each cluster's pseudo-cell type: populations, joined where they overlap or are subtypes of distant types."""
    populations = Merging.of(points, clusters).merged(0.5, fewest, most)  # K-means cuts pure noise finer
    types = populations.merged(1.0, fewest, most)
    if types.explained < populations.explained / 2:  # in noisy data all the types overlap
        return populations.group_of
    for reach, gap in SUBTYPES:
        coarse = types.merged(reach, fewest, most)
        if coarse.explained > EXPLAINED * types.explained and coarse.merged(gap) is coarse:
            return coarse.group_of
    return types.group_of


def scatters(rows: NDArray[Any], groups: NDArray[np.int64]) -> NDArray[np.float64]:
    """The sums of the outer products of each group's rows."""
    parts = np.split(rows[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
    return np.stack([part.T @ part for part in parts])


def likeness(scores: NDArray[Any], groups: NDArray[np.int64]) -> NDArray[np.float64]:
    """Groups x groups: how well their shapes match, which is 1 for equal ones and 0 for too few cells.

    It is the cosine between the covariances of the cells' directions from their group's mean, without the bias
    that a cell's product with itself would add.
    """
    sizes, steps = np.bincount(groups), deviations(scores, groups)
    shapes = scatters(steps / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-300), groups).reshape(
        len(sizes), -1
    )
    own = np.maximum(
        (np.sum(shapes**2, axis=1) - sizes) / np.maximum(sizes * (sizes - 1), 1), 1 / scores.shape[1]
    )
    shapes *= ((sizes >= SHAPE_CELLS) / (sizes * np.sqrt(own)))[:, None]
    return shapes @ shapes.T


def twin_shifts(sample: Sample, points: NDArray[Any], populations: NDArray[np.int64]) -> NDArray[np.float64]:
    """What to take off each population's points to put twins in one place.

    Twins are one type, kept apart by a batch effect of its own. Populations are gathered into lineages, the nearest
    pair first. A pair are twins if neither is in the other's batches and their shapes are equal.
    """
    lineage, shifts = np.arange(populations.max() + 1), np.zeros((populations.max() + 1, points.shape[1]))
    counts, sums = cross_counts(populations, sample.batch), sums_of(points, populations)
    while len(alive := np.unique(lineage)) > 1:
        sizes = counts[alive].sum(axis=1, keepdims=True)
        means = sums[alive] / sizes
        costs = np.sum((means[:, None] - means) ** 2, axis=2) + np.tril(np.full((len(alive),) * 2, np.inf))
        pair = list(divmod(int(np.argmax(costs <= costs.min() * (1 + 1e-9))), len(alive)))
        first, second = alive[pair]
        beside = (counts[alive[pair]] / sizes[pair]) @ (counts[alive[pair]] / sample.sizes).T
        if np.all(np.diag(beside[::-1]) < APART * np.diag(beside)):
            (cells,) = np.nonzero(np.isin(lineage, alive[pair])[populations])
            sides = (lineage[populations[cells]] == second).astype(np.int64)
            error = np.sum(1 / sizes[pair])  # about the standard error of the likeness
            if likeness(points[cells] - shifts[populations[cells]], sides)[0, 1] + error > EQUAL_SHAPES:
                middle = (sums[first] + sums[second]) / sizes[pair].sum()
                for each, mean in zip((first, second), means[pair], strict=True):
                    shifts[lineage == each] += mean - middle
        lineage[lineage == second] = first
        counts[first] += counts[second]
        sums[first] += sums[second]
    return shifts


@dataclass(frozen=True)
class Gradients:
    """The directions inside along which the batches lie apart, but their cells vary without a gap.

    Such are time windows. Aligning them would flatten the gradient, and only the size of the offsets outside can
    say that a shift so large is no batch effect.
    """

    directions: NDArray[np.float64]  # components x directions
    shifts: NDArray[np.float64]
    """The batches' mean square along each, as a share of what `BOUND` allows per unit of offset outside."""

    @classmethod
    def of(cls, sample: Sample, centring: NDArray[Any], populations: NDArray[np.int64]) -> Self:
        n_inside, sizes, batch = sample.frame.n_inside, sample.sizes[:, None], sample.batch
        means, shares = centring @ sample.means[:, :n_inside], sample.sizes / len(batch)
        squares, directions = np.linalg.eigh(means.T * shares @ means)
        along = sample.scores[:, :n_inside] @ directions
        strata = np.unique(populations * len(sizes) + batch, return_inverse=True)[1]
        within = sums_of(deviations(along, strata) ** 2, batch)
        within = (within + PRIOR_CELLS * within.sum(axis=0) / len(batch)) / (sizes + PRIOR_CELLS)
        # The harmonic mean is small if any batch lacks the gradient.
        variances = np.mean(deviations(along, batch) ** 2, axis=0) + 1e-200
        continuous = 1 / (shares @ (1 / (within + 1e-200))) / variances
        widest = np.diff(np.sort(means @ directions, axis=0), axis=0).max(axis=0, initial=0.0) ** 2
        abutting = np.minimum(NO_VALLEY**2 * variances / (widest + 1e-200), 1)
        allowance = BOUND * (1 + n_inside / sample.n_outside)
        return cls(directions, squares * (continuous * abutting) ** 2 / allowance)

    def shield(self, outside: float) -> NDArray[np.float64]:
        """The matrix that takes the gradients out of an effect, given the offsets' mean square outside."""
        kept = np.clip(2 - self.shifts / (outside + 1e-200), 0, 1)
        return self.directions * kept @ self.directions.T


def _pair_sums(values: NDArray[Any]) -> NDArray[Any]:
    return values[:, None] + values
