"""The test with cells as replicates: ``y ~ batch + group`` by least squares, from sums of powers of ``y``.

With ``p`` the group's share of a batch's ``n`` cells, the coefficient is ``T / Σ n p (1 - p)``, where
``T = Σ (sum in the group - p * sum in the batch)`` over the batches.

Student's tail is far too thin for a sparse gene in a small group: one count among 10 of 10,000 cells gives
t = 32, although one run in a thousand puts it there. It also takes one variance for all batches. So the p-value
is the larger of Student's and one for shuffling the groups within each batch. Under shuffling, each batch's part
of ``T`` has a known variance ``v`` and third cumulant ``k``. Those of a Poisson variable with steps of ``k / v``
are the same, and that is what a sum of rare counts is. As the steps shrink, its tail becomes the normal one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cobra_gpu.methods.normalization import CANCELLATION

SMALLEST_STEP = 1e-3  # in standard deviations: below it, the Poisson tail is the normal one


@dataclass(frozen=True)
class Moments:
    """One side of a comparison, batch by batch."""

    sizes: NDArray[Any]
    sums: NDArray[np.float64]  # batches x 3 x genes: of the values, their squares and their cubes


@dataclass(frozen=True)
class Fit:
    """A value per gene. The means weigh the batches alike on both sides, so their difference is the coefficient."""

    group_mean: NDArray[np.float64]
    reference_mean: NDArray[np.float64]
    t: NDArray[np.float64]
    freedom: int

    @property
    def p_values(self) -> NDArray[np.float64]:
        """Student's, two-sided."""
        return 2 * special.stdtr(self.freedom, -np.abs(self.t))


def why_not(group_sizes: NDArray[Any], reference_sizes: NDArray[Any]) -> str | None:
    """The reason, if there is one, why sides with these cells in each batch cannot be compared."""
    if not (group_sizes * reference_sizes).any():
        return "no batch holds cells of both"
    if (n_cells := int(np.sum(group_sizes + reference_sizes))) - len(group_sizes) < 2:
        return f"{n_cells} cells are too few to estimate the noise"
    return None


def least_squares(group: Moments, reference: Moments) -> Fit:
    """Fit ``y ~ batch + group``. A gene that is constant within the batches has ``t = 0``."""
    n = group.sizes + reference.sizes
    information, freedom = group.sizes @ (reference.sizes / n), int(n.sum()) - len(n) - 1
    group_mean = (reference.sizes / n) @ group.sums[:, 0] / information
    reference_mean = (group.sizes / n) @ reference.sums[:, 0] / information
    difference = group_mean - reference_mean
    squares = np.sum(group.sums[:, 1] + reference.sums[:, 1], axis=0)
    spread = squares - (1 / n) @ (group.sums[:, 0] + reference.sums[:, 0]) ** 2
    residual = np.maximum(spread - information * difference**2, CANCELLATION * squares)
    error = np.sqrt(residual / (freedom * information))
    t = np.divide(difference, error, out=np.zeros_like(error), where=spread > CANCELLATION * squares)
    return Fit(group_mean, reference_mean, t, freedom)


def shuffling_p_values(group: Moments, reference: Moments) -> NDArray[np.float64]:
    """Twice the chance that shuffling the sides within each batch takes ``T`` as far in the same direction."""
    n = (group.sizes + reference.sizes)[:, None].astype(np.float64)
    share = group.sizes[:, None] / n
    first, second, third = np.moveaxis(group.sums + reference.sums, 1, 0)
    mean = first / n
    total = np.sum(group.sums[:, 0] - share * first, axis=0)
    squares = second - first * mean
    varies = squares > CANCELLATION * second
    variances = varies * squares * (n * share * (1 - share) / np.maximum(n - 1, 1))
    cubes = third - mean * (3 * second - 2 * first * mean)
    steps = np.divide(cubes, squares, out=np.zeros_like(cubes), where=varies)
    # Only batches whose skew points the way of T lengthen its tail. The others must not cancel them.
    steps = np.maximum(steps * np.sign(total) * ((1 - 2 * share) * n / np.maximum(n - 2, 1)), 0)
    skew, deviation = np.sum(variances * steps, axis=0), np.sqrt(variances.sum(axis=0))
    step = np.divide(np.sum(variances * steps**2, axis=0), skew, out=np.zeros_like(skew), where=skew > 0)
    z = np.divide(np.abs(total), deviation, out=np.zeros_like(total), where=deviation > 0)
    tail = special.ndtr(-z)
    skewed = step > SMALLEST_STEP * deviation
    root = deviation[skewed] / step[skewed]  # of the Poisson mean
    tail[skewed] = special.gammainc(root * (root + z[skewed]), root**2)
    return np.minimum(2 * tail, 1.0)
