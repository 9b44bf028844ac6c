"""Each batch's own populations, found before the correction, and the evidence that two of them are the same cells.

Nothing here sees the corrected values, so no correction can arrange the answers. Within one batch there is no batch
effect, so its populations are biology. Three cosines compare a population P with a population Q of another batch:

- Co-expression: whether the genes vary together within P as they do within Q. No shift of the means changes it.
- Position: whether P lies among its batch's other populations as Q does among its own, and ``P - Q`` points the
  way of the differences between those others, which are the batch effect.
- Continuation: whether ``P - Q`` runs along the variation within both, as between two stages of a trajectory.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from cobra_gpu.metrics._groups import Floats, Positions, distinct_groups, members_of

FEWEST_CELLS, MOST_CELLS = 50, 300
"""For an estimate of co-expression."""
CLEAR = 3.0
"""Co-expression is compared only where it is this many times its own sampling noise."""
LEADING = 3
"""The components of a population that count as its own variation."""


@dataclass(frozen=True)
class Covariance:
    """The covariance of the genes within one population, without a genes x genes matrix."""

    deviations: NDArray[Any]  # cells x genes
    variances: Floats
    strength: float
    """The sum of the squared covariances between different genes, without bias."""


class Populations:
    """The distinct groups of each sample, which is a combination of batch and preserved levels."""

    def __init__(self, values: NDArray[Any] | None, points: Floats, sample: NDArray[np.int64]) -> None:
        """`values` are the uncorrected cells x genes, if there are any, and `points` their principal components."""
        self._values, self._points = values, points
        self.members = [c[part] for c in members_of(sample) for part in distinct_groups(points[c])]
        self.first_cells: Positions = np.array([cells[0] for cells in self.members], np.int64)
        self.sample, self.sizes = sample[self.first_cells], np.array([len(c) for c in self.members], np.int64)
        self._centres = np.array([points[cells].mean(axis=0) for cells in self.members])
        self._covariance, self._components = cache(self._covariance_of), cache(self._components_of)
        self._aligned = cache(self._align)

    def counterpart(self, p: int, sample: int) -> int:
        """The population of another sample that is nearest, once the offset between the samples is removed."""
        ours, nearest, _ = self._aligned(self.sample[p], sample)
        return int(nearest[ours == p][0])

    def coexpression(self, p: int, q: int) -> float:
        """The cosine of the two covariance matrices off their diagonals, or NaN if either is unclear."""
        if (one := self._covariance(p)) is None or (other := self._covariance(q)) is None:
            return np.nan
        product = np.mean((one.deviations @ other.deviations.T) ** 2) - one.variances @ other.variances
        return float(product / np.sqrt(one.strength * other.strength))

    def position(self, p: int, q: int) -> float:
        """`position_among` the pairs of their samples that are each other's nearest."""
        ours, theirs, mutual = self._aligned(self.sample[p], self.sample[q])
        return self.position_among(p, q, ours[mutual], theirs[mutual])

    def position_among(self, p: int, q: int, ours: Positions, theirs: Positions) -> float:
        """The smaller of its two cosines, or NaN if none of these pairs of populations is without P and Q."""
        if not (others := (ours != p) & (theirs != q)).any():
            return np.nan
        our_rest, their_rest = self._means(ours[others], theirs[others])
        one, other = self._centres[[p, q]]
        place = _cosine(one - our_rest, other - their_rest)  # 1/2 for unrelated types, so it is squared
        return min(place * abs(place), _cosine(one - other, our_rest - their_rest))

    def continuation(self, p: int, q: int) -> float:
        """The smaller cosine between ``P - Q`` and each population's leading components."""
        gap = self._centres[p] - self._centres[q]
        bases = self._components(p), self._components(q)
        return min(_cosine(gap, basis @ (gap @ basis)) for basis in bases)

    def _align(self, one: int, other: int) -> tuple[Positions, Positions, NDArray[np.bool_]]:
        """One sample's populations, the nearest of the other's to each, and whether that is mutual."""
        ours, theirs = np.flatnonzero(self.sample == one), np.flatnonzero(self.sample == other)
        offset = np.zeros(self._centres.shape[1])
        for _ in range(2):
            distances = cdist(self._centres[ours] - offset, self._centres[theirs])
            nearest = distances.argmin(axis=1)
            mutual = distances.argmin(axis=0)[nearest] == np.arange(len(ours))
            offset = np.subtract(*self._means(ours[mutual], theirs[nearest[mutual]]))
        return ours, theirs[nearest], mutual

    def _means(self, ours: Positions, theirs: Positions) -> tuple[Floats, Floats]:
        """Of paired populations, with the same weights on both sides, so that composition cancels."""
        weights = np.minimum(self.sizes[ours], self.sizes[theirs])
        return np.average(self._centres[ours], 0, weights), np.average(self._centres[theirs], 0, weights)

    def _covariance_of(self, p: int) -> Covariance | None:
        if self._values is None or self.sizes[p] < FEWEST_CELLS:
            return None
        x = self._values[self.members[p][:: -(-self.sizes[p] // MOST_CELLS)]]
        # Depth moves all genes together in any population, and a few extreme cells would decide the rest.
        basis = np.linalg.qr(np.stack([np.ones_like(x[:, 0]), x.sum(axis=1)], axis=1), "complete")[0]
        x = normalize(x - basis[:, :2] @ (basis[:, :2].T @ x))
        x, n = basis[:, 2:].T @ x, len(x) - 2  # unlike residuals, these rows are uncorrelated
        squares = np.square(x, dtype=np.float64)
        variances = squares.mean(axis=0)
        # The mean squared product of two different cells is the sum of all the squared covariances.
        diagonal = (n**2 * variances @ variances - np.vdot(squares, squares)) / (n * (n - 1))
        strength = float(np.mean((x @ x.T)[np.triu_indices(n, 1)] ** 2) - diagonal)
        return Covariance(x, variances, strength) if strength * n > CLEAR * diagonal else None

    def _components_of(self, p: int) -> Floats:
        """At most a tenth of the dimensions, since all of them would hold any direction."""
        centred = self._points[self.members[p]] - self._centres[p]
        vectors = np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
        return vectors[:, : min(LEADING, len(vectors) // 10)]


def _cosine(one: Floats, other: Floats) -> float:
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) or 1.0))
