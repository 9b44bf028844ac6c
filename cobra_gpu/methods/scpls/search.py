"""Choose the numbers of factors, in a handful of fits instead of a grid.

The many targets decide how many factors there are: the total grows, with every factor free to load on the
controls. BIC then decides which are confounders, among those that pass the tests in `controls`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.methods.scpls.controls import (
    MAX_LEAK,
    MIN_SUPPORT,
    count_enriched,
    count_supported,
    measure_leak,
    purest,
    support,
)
from cobra_gpu.methods.scpls.correlation import Correlation, Floats
from cobra_gpu.methods.scpls.em import Parameters, constrain, control_axes, posterior
from cobra_gpu.methods.scpls.passes import Fit, converge, fast_passes
from cobra_gpu.methods.scpls.settings import ScPLSSettings
from cobra_gpu.methods.scpls.start import residual_factors, start

PROPOSALS, PROPOSAL_PASSES = 24, 5
GAP, GAP_WIDTH = 1.5, 5  # a weak factor must be this much stronger than the one so many places after it
MAX_PASSES = 100
PRECISION = 0.005  # a candidate is done once a pass gains less than this share of the penalty at stake


@dataclass(frozen=True)
class Candidate:
    """A fit, its BIC for standardised genes, and the support of its confounders."""

    fit: Fit
    bic: float
    support: Floats

    @property
    def numbers(self) -> tuple[int, int]:
        return self.fit.parameters.n_confounders, self.fit.parameters.n_factors

    @property
    def least_support(self) -> float:
        return float(self.support.min(initial=1.0))

    @property
    def admitted(self) -> bool:
        return self.least_support >= MIN_SUPPORT


def assess(data: Correlation, fit: Fit) -> Candidate:
    kz, ku = fit.parameters.n_confounders, fit.parameters.n_factors
    n_loadings = data.n_genes * (kz + ku) - data.n_controls * int(np.sum(~fit.parameters.on_controls))
    n_rotations = math.comb(kz, 2) + math.comb(ku, 2)
    penalty = (n_loadings - n_rotations + data.n_genes) * math.log(data.n_cells)
    return Candidate(fit, penalty - 2 * data.n_cells * fit.trace[-1], support(data, fit.parameters))


def search(data: Correlation, settings: ScPLSSettings, rng: np.random.Generator) -> list[Candidate]:
    """Return the models that were compared. The last is the chosen one, fitted to convergence."""
    kz, ku = settings.n_confounders, settings.n_factors

    def finish(parameters: Parameters) -> Candidate:
        return assess(data, converge(fast_passes(data, parameters, rng), settings.max_iter, tol=settings.tol))

    most = min((kz or 0) + (ku or 0) + settings.max_factors, data.n_cells - 2)
    grown = _grow(data, start(data, kz or 0, 0, rng), most, rng, controls=kz is None)
    if kz is not None:
        return [finish(grown)]
    axes, count = control_axes(grown)[1], count_supported(data, grown)
    if count and (leak := measure_leak(data, grown, axes[:, count:])) > MAX_LEAK:
        if ku is None and purest(data, grown, leak).n_confounders:
            fit = finish(grown).fit
            pure = purest(data, fit.parameters, leak)
            rotated = replace(fit, parameters=pure, posterior=posterior(pure.loadings, pure.noise))
            return [assess(data, rotated)]
        count = min(count, count_enriched(data, grown, axes))
    tried = _split(data, grown, count, rng)
    best = min((each for each in tried.values() if each.admitted), key=lambda each: each.bic).fit.parameters
    if ku is not None:
        tried, best = {}, start(data, min(best.n_confounders, most - ku), ku, rng)
    while not (chosen := finish(best)).admitted:  # support can be lost while converging
        kz, best = best.n_confounders, chosen.fit.parameters
        tried[kz] = chosen
        best = constrain(replace(best, n_confounders=kz - 1)) if ku is None else start(data, kz - 1, ku, rng)
    return [*(each for count, each in tried.items() if count != best.n_confounders), chosen]


def _grow(
    data: Correlation, parameters: Parameters, most: int, rng: np.random.Generator, *, controls: bool
) -> Parameters:
    """Add factors in rounds, up to `most`. They are biological, unless they may load on the `controls`.

    Each is judged at fixed noise variances, and so earns nothing by driving those of duplicated genes to zero.
    One that is only a noisy cell or two is added only on the way to a weaker, real one.
    """
    n_genes = data.n_genes - (0 if controls else data.n_controls)
    parameters = _fit_roughly(data, parameters, n_genes, rng).parameters
    while (room := most - parameters.loadings.shape[1]) > 0:
        variances, loadings = residual_factors(
            data, parameters, rng, width=PROPOSALS, n_passes=PROPOSAL_PASSES, controls=controls
        )
        cells_left = data.n_cells - 1 - parameters.loadings.shape[1]
        strong = np.flatnonzero(_are_strong(variances, n_genes, cells_left))
        shared = strong[data.are_shared(loadings[:, strong] / parameters.noise[:, None])]
        if not (count := min(int(shared.max(initial=-1)) + 1, room)):
            break
        grown = np.hstack([parameters.loadings, loadings[:, :count]])
        n_confounders = parameters.n_confounders + (count if controls else 0)
        parameters = replace(parameters, loadings=grown, n_confounders=n_confounders)
        parameters = _fit_roughly(data, parameters, n_genes, rng).parameters
    return parameters


def _are_strong(variances: Floats, n_genes: int, n_cells: int) -> NDArray[np.bool_]:
    """Which of these residual variances, in units of the noise and largest first, stand above the noise.

    With ``g`` genes per cell that is left, a factor of signal ``s`` shows a variance of ``(1 + s)(1 + g / s)``. Above
    ``2 (1 + g)`` its signal exceeds the noise in its scores, 1, and that in its loadings, ``g``. Cells that are
    noisier than others also get there, so it must either stand out from the next ones or lower BIC.
    """
    excess = np.maximum(variances - 1, 0)
    lowers_bic = excess - np.log1p(excess) > _penalty(n_genes, n_cells)
    later = np.minimum(np.arange(len(variances)) + GAP_WIDTH, len(variances) - 1)
    return (variances > 2 * (1 + n_genes / n_cells)) & (lowers_bic | (variances > GAP * variances[later]))


def _split(data: Correlation, free: Parameters, most: int, rng: np.random.Generator) -> dict[int, Candidate]:
    """From `most` confounders, turn one after another into a biological factor, until BIC stops falling."""
    tried, best = {}, math.inf
    for count in range(most, -1, -1):
        fit = _fit_roughly(data, constrain(replace(free, n_confounders=count)), data.n_controls, rng)
        tried[count] = fewer = assess(data, fit)
        if fewer.bic >= best:
            break
        if fewer.admitted:
            best = fewer.bic
    return tried


def _fit_roughly(data: Correlation, parameters: Parameters, n_at_stake: int, rng: np.random.Generator) -> Fit:
    gain = PRECISION * _penalty(n_at_stake, data.n_cells) / 2
    return converge(fast_passes(data, parameters, rng), MAX_PASSES, gain=gain)


def _penalty(n_loadings: int, n_cells: int) -> float:
    """BIC's price for some loadings, per cell."""
    return n_loadings * math.log(n_cells) / n_cells
