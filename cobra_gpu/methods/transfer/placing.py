"""The probabilities of a reference's clusters for the cells of one new batch.

A cell's scores are ``offset + depth * centre + noise``, with Student's t noise. `depth` is below 1 where shallower
libraries flatten every profile. The centres stay as they are; EM fits the rest, the clusters' shares included, since
the batch may hold any mix of the types.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from cobra_gpu.methods.transfer.atlas import Atlas

ROUNDS = 8
FREEDOM = 8.0
# the weight of the reference's shares; its depth and covariance count five and twenty times this
PRIOR_CELLS = 10
# a batch effect outside the components, divided by this, is the first guess of that along each
EFFECT_RANK = 40
# the share of the variance between clusters by which another mix of types moves a batch's mean
COMPOSITION = 0.1


@dataclass(frozen=True)
class Placement:
    centres: NDArray[np.float64]
    offset: NDArray[np.float64]
    depth: float
    shares: NDArray[np.float64]
    covariance: NDArray[np.float64]

    @classmethod
    def of(cls, scores: NDArray[np.float64], outside: float, atlas: Atlas) -> Self:
        """Fit one batch. `outside` is its mean's squared distance from the reference's, outside the components."""
        centres = atlas.profiles @ atlas.loadings
        prior = atlas.sizes / atlas.sizes.sum()
        n_cells = len(scores)
        middle, within = prior @ centres, atlas.covariance
        between = ((centres - middle).T * prior) @ (centres - middle)
        effect = np.eye(len(within)) * outside / EFFECT_RANK
        total = effect + COMPOSITION * between + within / n_cells
        offset = effect @ np.linalg.solve(total, scores.mean(axis=0) - middle)
        placed = cls(centres, offset, 1.0, prior, within + effect / 2)
        for _ in range(ROUNDS):
            weights = placed.probabilities(scores)
            expected = weights @ centres
            seen, fitted = (placed._whitened(each - each.mean(axis=0)) for each in (scores, expected))
            slope = (np.vdot(seen, fitted) + 5 * PRIOR_CELLS) / (np.vdot(fitted, fitted) + 5 * PRIOR_CELLS)
            depth = float(np.clip(slope, 0.3, 1.5))
            residuals = scores - depth * expected
            residuals -= (offset := residuals.mean(axis=0))
            shares = (weights.sum(axis=0) + PRIOR_CELLS * prior) / (n_cells + PRIOR_CELLS)
            covariance = (residuals.T @ residuals + 20 * PRIOR_CELLS * within) / (n_cells + 20 * PRIOR_CELLS)
            placed = cls(centres, offset, depth, shares, covariance)
        return placed

    def probabilities(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Cells x clusters."""
        points, centres = self._whitened(scores - self.offset), self._whitened(self.depth * self.centres)
        tails = points @ (-2 * centres.T) + np.sum(centres**2, axis=1)
        tails += (FREEDOM + np.sum(points**2, axis=1))[:, None]
        power = (FREEDOM + points.shape[1]) / 2
        weights = (tails.min(axis=1, keepdims=True) / tails) ** power * self.shares
        return weights / weights.sum(axis=1, keepdims=True)

    def _whitened(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        inverse = solve_triangular(np.linalg.cholesky(self.covariance), np.eye(points.shape[1]), lower=True)
        return points @ inverse.T
