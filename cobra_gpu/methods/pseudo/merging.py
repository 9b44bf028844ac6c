"""From fine clusters to types, by joining pairs for as long as some pair has a reason to be one. On the host."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

PRIOR_CELLS = 10  # the weight of the pooled covariance in a cluster's own
FEWEST_CELLS = 5
NO_VALLEY = 3.5  # the halves of a flat density lie sqrt(12) deviations apart, and those of a peak less
ISLANDS = 7.0
SUBTYPES = 2.5
APART = 0.25  # clusters with less overlap are hardly ever seen in one batch
TWINS, TWINS_PER_OFFSET = 0.9, 0.7
STRONGER = 2.0
COPY_DISTANCE, COPY_SHAPE = 0.85, 0.3


@dataclass(frozen=True)
class Clusters:
    """Moments of the corrected scores, and tables of clusters x clusters that follow from them."""

    counts: NDArray[Any]  # clusters x batches
    means: NDArray[Any]
    raw_means: NDArray[Any]  # before the correction
    offsets: NDArray[Any]  # the mean offset of the cells' batches
    scatters: NDArray[Any]

    def joined(self, kept: int, other: int) -> "Clusters":
        counts, *centres, scatters = (getattr(self, field.name).copy() for field in fields(self))
        share, step = self.sizes[other] / self.sizes[[kept, other]].sum(), self.steps[kept, other]
        counts[kept] += counts[other]
        scatters[kept] += scatters[other] + self.sizes[kept] * share * np.outer(step, step)
        for table in centres:
            table[kept] += share * (table[other] - table[kept])
        return Clusters(*(np.delete(table, other, axis=0) for table in (counts, *centres, scatters)))

    @cached_property
    def sizes(self) -> NDArray[Any]:
        return self.counts.sum(axis=1)

    @cached_property
    def steps(self) -> NDArray[Any]:
        return self.means[:, None] - self.means

    @cached_property
    def squares(self) -> NDArray[Any]:
        return _dot(self.steps, self.steps)

    @cached_property
    def covariances(self) -> NDArray[Any]:
        pooled = self.scatters.sum(axis=0) / max(np.sum(self.sizes - 1), 1)
        floor = 1e-12 * np.mean(self.raw_means**2) + 1e-100  # for clusters of identical cells
        shrunken = (self.scatters + PRIOR_CELLS * pooled) / (self.sizes - 1 + PRIOR_CELLS)[:, None, None]
        return shrunken + floor * np.eye(len(pooled))

    @cached_property
    def spread(self) -> NDArray[Any]:
        """The mean of the two squared radii."""
        radii = np.trace(self.covariances, axis1=1, axis2=2)
        return (radii[:, None] + radii) / 2

    @cached_property
    def separation(self) -> NDArray[Any]:
        """The squared distance in radii, less what sampling adds to it."""
        return np.maximum(self.squares / self.spread - _pair_sums(1 / self.sizes), 0.0)

    @cached_property
    def gap(self) -> NDArray[Any]:
        """The distance in standard deviations along the line that joins the two."""
        along = np.sqrt(_dot(self.steps @ self.covariances, self.steps))
        return _ratio(2 * np.sqrt(self.separation * self.spread * self.squares), along + along.T)

    @cached_property
    def overlap(self) -> NDArray[Any]:
        """1 if the two are spread alike over the batches, and 0 if no batch has both."""
        shares = self.counts / self.sizes[:, None]
        return np.minimum(shares[:, None], shares).sum(axis=2)


def one_cloud(clusters: Clusters) -> NDArray[np.bool_]:
    """The pairs that K-means has cut apart where the cells do not thin out, or of which one is a few strays."""
    no_valley = (clusters.gap < NO_VALLEY) & (clusters.overlap >= APART)
    too_small = np.minimum(clusters.sizes[:, None], clusters.sizes) < FEWEST_CELLS
    return no_valley | too_small


def one_type(clusters: Clusters) -> NDArray[np.bool_]:
    """Those pairs, and the ones that only a batch effect keeps apart."""
    return one_cloud(clusters) | _twins(clusters) | _copies(clusters)


def one_island(clusters: Clusters) -> NDArray[np.bool_]:
    """Those pairs, and the subtypes of one population."""
    near = (clusters.gap < ISLANDS) & (clusters.separation < SUBTYPES) & (clusters.overlap >= APART)
    return near | one_type(clusters)


def merge(
    clusters: Clusters, rule: Callable[[Clusters], NDArray[np.bool_]], fewest: int, most: int
) -> tuple[NDArray[np.int64], Clusters]:
    """Join the pairs that the rule allows, in Ward's order, and others while there are more than `most`.

    Returns what became of each cluster, and the joined clusters.
    """
    became = np.arange(len(clusters.sizes))
    while (count := len(clusters.sizes)) > fewest:
        allowed = np.triu(rule(clusters), 1)
        if not allowed.any():
            if count <= most:
                break
            allowed = np.triu(~allowed, 1)
        costs = np.where(allowed, clusters.squares / _pair_sums(1 / clusters.sizes), np.inf)
        kept, other = divmod(int(np.argmax(costs <= costs.min() * (1 + 1e-9))), count)
        clusters = clusters.joined(kept, other)
        became[became == other] = kept
        became[became > other] -= 1
    return became, clusters


def _twins(clusters: Clusters) -> NDArray[np.bool_]:
    """Near clusters from different batches, which a batch effect of the type's own would explain.

    Such an effect is often the common one, only stronger, so a multiple of that is forgiven. In
    other directions, the larger the common effect, the more is forgiven.
    """
    common = clusters.offsets[:, None] - clusters.offsets
    size, along = _dot(common, common), _dot(common, clusters.steps)
    times = np.clip(_ratio(along, size), 0.0, STRONGER)
    rest = clusters.separation - (2 * times * along - times**2 * size) / clusters.spread
    return (clusters.overlap < APART) & (
        rest < TWINS + TWINS_PER_OFFSET * np.minimum(size / clusters.spread, 1)
    )


def _copies(clusters: Clusters) -> NDArray[np.bool_]:
    """Distant clusters from different batches, of which one is a shifted copy of the other.

    They have the same covariance, which different types seldom do, and are nearer to each other than either is to
    a type that shares its batches.
    """
    apart = clusters.overlap < APART
    if not apart.any():
        return apart
    distances = _distances(clusters.raw_means)
    to_others = np.where(apart | np.eye(len(apart), dtype=bool), np.inf, distances).min(axis=1)
    nearest = np.minimum(to_others[:, None], to_others)
    near = np.isfinite(nearest) & (distances < COPY_DISTANCE * nearest)
    return apart & near & (clusters.gap > ISLANDS) & _same_shape(clusters)


def _same_shape(clusters: Clusters) -> NDArray[np.bool_]:
    """Compares the covariances, allowing for the error of estimating them."""
    shapes = clusters.covariances.reshape(len(clusters.sizes), -1)
    norms, traces = np.linalg.norm(shapes, axis=1), np.trace(clusters.covariances, axis1=1, axis2=2)
    error = (traces**2 + norms**2) * clusters.sizes / (clusters.sizes + PRIOR_CELLS) ** 2
    return _distances(shapes) ** 2 - _pair_sums(error) < (COPY_SHAPE * _pair_sums(norms)) ** 2


def _dot(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return np.einsum("ijk,ijk->ij", first, second)


def _distances(rows: NDArray[Any]) -> NDArray[Any]:
    products = rows @ rows.T
    return np.sqrt(np.maximum(_pair_sums(np.diag(products)) - 2 * products, 0.0))


def _pair_sums(values: NDArray[Any]) -> NDArray[Any]:
    return values[:, None] + values


def _ratio(numerator: NDArray[Any], denominator: NDArray[Any]) -> NDArray[Any]:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
