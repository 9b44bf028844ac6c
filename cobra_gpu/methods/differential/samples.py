"""The test with samples as replicates: a moderated t-test of their summed counts.

As in voom (Law et al. 2014), ``log(count + 1/2)`` is fitted by weighted least squares, and the variances are shrunk
towards their trend with the mean (Smyth 2004). Unlike there, the counting noise is not estimated but known:

- At low counts the logarithm is biased upwards and flattened. Where one group has smaller sums, as when a cell type
  is rarer in disease, that alone makes genes differ. So Poisson's bias and slope at the expected count are undone.
- A sum's variance is Poisson's plus the gene's own dispersion. Poisson's part is taken at the expected or the
  fitted count, whichever is lower, which keeps the tails of a small group in check.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy import optimize, special, stats

from cobra_gpu.methods.summing import summing

TRIM = 0.3  # of a sample's log ratios, from each end, as in TMM (Robinson and Oshlack 2010)
WELL_COUNTED, FEWEST_GENES = (
    5,
    100,
)  # library sizes rest on genes with this count in the smallest, or the top so many
FIRST_DISPERSION, DISPERSION_FREEDOM = (
    0.05,
    5,
)  # the first weights, and the strength of the shrinkage in the second
SPAN, KNOTS = 0.5, 32  # of the trend: the share of the genes in each local fit, and the number of fits
LEAST_MEAN_COUNT = 1.0
ROUNDING = 1e-8


@dataclass(frozen=True)
class Design:
    """``~ block + nuisance + group``, with a row per sum. The blocks are absorbed, so they can be many."""

    blocks: NDArray[np.int64]
    columns: NDArray[np.float64]  # of full rank; the last is the group's

    @classmethod
    def of(cls, in_group: NDArray[np.bool_], factors: Sequence[NDArray[Any]]) -> Self | None:
        """None if the factors explain the group. A factor is rows x levels: each row's share in each level."""
        whole = [factor for factor in factors if (factor.max(axis=1) == 1).all()]
        absorbed = max(
            whole, key=lambda factor: factor.any(axis=0).sum(), default=np.ones((len(in_group), 1))
        )
        blocks = np.unique(absorbed.argmax(axis=1), return_inverse=True)[1]
        columns = np.column_stack([*(factor for factor in factors if factor is not absorbed), in_group])
        columns = columns - (summing(blocks) @ columns / np.bincount(blocks)[:, None])[blocks]
        left, values, _ = scipy.linalg.svd(columns[:, :-1], full_matrices=False)
        nuisance = left[:, values > ROUNDING]
        contrast = columns[:, -1] - nuisance @ (columns[:, -1] @ nuisance)
        return cls(blocks, np.column_stack([nuisance, contrast])) if contrast @ contrast > ROUNDING else None

    @property
    def freedom(self) -> int:
        return len(self.blocks) - int(self.blocks.max() + 1) - self.columns.shape[1]

    def fit(self, y: NDArray[Any], weights: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Weighted least squares for each gene: the group's coefficient, its unscaled variance, and the residuals.

        `y` is rows x genes, and `weights` is the same or rows x 1.
        """
        x, add = self.columns, summing(self.blocks)
        mass, width = add @ weights, x.shape[1]

        def centred(values: NDArray[Any]) -> NDArray[Any]:
            return values - (add @ (weights * values) / mass)[self.blocks]

        sums = np.stack([(add @ (weights * column[:, None]) / np.sqrt(mass)).T for column in x.T], axis=1)
        products = weights.T @ (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)
        inverse = np.linalg.inv(products.reshape(-1, width, width) - sums @ sums.transpose(0, 2, 1))
        coefficients = (inverse @ ((weights * centred(y)).T @ x)[:, :, None])[:, :, 0]
        return coefficients[:, -1], inverse[:, -1, -1], centred(y - x @ coefficients.T)


@dataclass(frozen=True)
class Fit:
    """A value per gene."""

    log2_fold_change: NDArray[np.float64]
    t: NDArray[np.float64]
    p_values: NDArray[np.float64]


def testable(counts: NDArray[Any]) -> NDArray[np.bool_]:
    """The genes with enough counts for their logarithms to mean something. The groups have no say in it."""
    libraries = np.maximum(counts.sum(axis=1), 1.0)
    return np.median(libraries) * (1 / libraries) @ counts / len(counts) >= LEAST_MEAN_COUNT


def moderated_t(counts: NDArray[Any], design: Design) -> Fit:
    """Test each column of sums x genes counts."""
    libraries = effective_libraries(counts)[:, None]
    level = np.log(np.sum(counts / np.sqrt(libraries), axis=0) / np.sqrt(libraries).sum())
    expected = np.log(libraries) + level
    knots, bias, slope, dispersal = _poisson_logarithm()
    y = (np.log(counts + 0.5) - expected - np.interp(expected, knots, bias)) / np.interp(
        expected, knots, slope
    )
    noise = np.interp(expected, knots, dispersal) / np.exp(expected)

    first = 1 / (noise + FIRST_DISPERSION)
    residuals, mass = design.fit(y, first)[2], first.mean(axis=0)
    own = FIRST_DISPERSION + (np.sum(first * residuals**2, axis=0) / design.freedom - 1) / mass
    common = max(np.median(own[level >= np.median(level)]), 0)
    dispersion = np.maximum(
        common + (own - common) * design.freedom / (design.freedom + DISPERSION_FREEDOM), 0
    )
    fitted = expected + y - residuals
    floor = np.minimum(expected, 0)  # a fitted count under 1 says no more than that it is low
    noise = np.maximum(noise, np.interp(fitted, knots, dispersal) / np.exp(np.maximum(fitted, floor)))
    weights = 1 / (noise + dispersion)
    weights *= mass / weights.mean(axis=0)  # so that the variances keep the differences between genes

    coefficient, unscaled, residuals = design.fit(y, weights)
    variances = np.sum(weights * residuals**2, axis=0) / design.freedom
    trend = np.maximum(_lowess(level, variances**0.25) ** 4, ROUNDING)
    shrunk, freedom = shrink(variances / trend, design.freedom)
    t = coefficient / np.sqrt(unscaled * shrunk * trend)
    return Fit(coefficient / np.log(2), t, 2 * special.stdtr(freedom, -np.abs(t)))


def effective_libraries(counts: NDArray[Any]) -> NDArray[np.float64]:
    """Library sizes under which most genes do not differ, so that a few that do cannot shift the rest."""
    totals = np.maximum(counts.sum(axis=1), 1.0)
    shares = (1 / totals) @ counts / len(counts)
    genes = shares >= min(WELL_COUNTED / totals.min(), np.sort(shares)[-FEWEST_GENES:][0])
    return np.exp(stats.trim_mean(np.log((counts[:, genes] + 0.5) / shares[genes]), TRIM, axis=1))


@cache
def _poisson_logarithm() -> tuple[NDArray[Any], ...]:
    """Knots of ``log μ``, and at each for ``log(Poisson(μ) + 1/2)``: bias, slope, and ``μ * variance / slope²``."""
    knots, counts = np.linspace(np.log(1e-3), np.log(300), 128), np.arange(500)
    means, logs = np.exp(knots), np.log(counts + 0.5)
    chances = stats.poisson.pmf(counts, means[:, None])
    mean, slope = chances @ logs, (chances * (counts - means[:, None])) @ logs
    return knots, mean - knots, slope, means * (chances @ logs**2 - mean**2) / slope**2


def _lowess(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """Cleveland's robust local regression, fitted at evenly spaced knots and interpolated."""
    knots = np.linspace(x.min(), x.max(), KNOTS)
    distances = np.abs(x - knots[:, None])
    nearest = min(len(x), max(int(SPAN * len(x)), 10)) - 1
    distances /= np.partition(distances, nearest, axis=1)[:, nearest, None] + ROUNDING
    kernel = np.maximum(1 - distances * distances * distances, 0)
    kernel *= kernel * kernel
    centred, robustness = x - x.mean(), np.ones(len(x))
    terms = np.column_stack([robustness, centred, centred**2, y, centred * y])
    for _ in range(4):
        sums = kernel @ (robustness[:, None] * terms)
        _, mean_x, mean_xx, mean_y, mean_xy = (sums / sums[:, :1]).T
        slope = (mean_xy - mean_x * mean_y) / np.maximum(mean_xx - mean_x**2, ROUNDING)
        fitted = np.interp(x, knots, mean_y + slope * (knots - x.mean() - mean_x))
        errors = np.abs(y - fitted)
        robustness = np.maximum(1 - (errors / (6 * np.median(errors) + ROUNDING)) ** 2, ROUNDING) ** 2
    return fitted


def shrink(variances: NDArray[Any], freedom: int) -> tuple[NDArray[Any], float]:
    """The posterior variances and their degrees of freedom, under a prior matched to the logarithms' moments."""
    variances = np.maximum(variances, 1e-5 * (np.median(variances) or 1.0))
    if len(variances) < 3:
        return variances, freedom
    logs = np.log(variances) - special.digamma(freedom / 2) + np.log(freedom / 2)
    excess, pooled = logs.var(ddof=1) - special.polygamma(1, freedom / 2), freedom * len(variances)
    if excess < ROUNDING:
        return np.full_like(variances, np.exp(logs.mean())), pooled
    half = optimize.brentq(lambda half: special.polygamma(1, half) - excess, ROUNDING, 2 / ROUNDING)
    prior = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    return (2 * half * prior + freedom * variances) / (2 * half + freedom), min(2 * half + freedom, pooled)
