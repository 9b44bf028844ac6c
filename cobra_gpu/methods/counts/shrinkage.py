"""Empirical Bayes for ratios of observed to expected counts.

A ratio is either exactly 1 or drawn from one of a few gamma distributions with mean 1. The share of each is
estimated from the data. So where batches do not differ the ratios go to 1, and a large effect in a few genes is
not shrunk for the sake of the many that have none.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

SHAPES = (0.5, 3.0, 20.0, 120.0, 700.0)  # standard deviations from 140% down to 4%
NULL_VOTES = (
    10.0  # added to the share of "exactly 1", as in ash (Stephens 2017), so that a few ratios cannot overfit
)
LEAST_SHARE = 1e-4
ROUNDS = 60


@dataclass
class Prior:
    """Estimated from the first ratios that it shrinks, and the same for all later ones."""

    shares: NDArray[np.float64] | None = None

    def shrink(self, observed: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
        """The posterior mean of each ratio."""
        logs = np.empty((len(SHAPES) + 1, *observed.shape))
        logs[0] = -expected
        for row, shape in zip(logs[1:], SHAPES, strict=True):
            row[...] = gammaln(observed + shape) - (observed + shape) * np.log(expected + shape)
            row += shape * np.log(shape) - gammaln(shape)
        logs -= logs.max(axis=0)
        chances = np.exp(np.maximum(logs, -60, out=logs), out=logs)
        if self.shares is None:
            self.shares = _shares(chances.reshape(len(chances), -1))
        total, mean = self.shares[0] * chances[0], self.shares[0] * chances[0]
        for share, row, shape in zip(self.shares[1:], chances[1:], SHAPES, strict=True):
            total += share * row
            mean += share * row * (observed + shape) / (expected + shape)
        return mean / total


def _shares(chances: NDArray[Any]) -> NDArray[np.float64]:
    """The mixture's weights by EM, given components x ratios likelihoods."""
    shares, votes = np.full(len(chances), 1 / len(chances)), NULL_VOTES * np.eye(len(chances))[0]
    for _ in range(ROUNDS):
        shares = shares * (chances @ (1 / (shares @ chances))) + votes
        shares = np.maximum(shares / shares.sum(), LEAST_SHARE)
    return shares
