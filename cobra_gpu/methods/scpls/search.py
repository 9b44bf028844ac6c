"""Choose the numbers of factors by BIC, in a handful of fits instead of a grid.

The many targets decide how many factors there are, and the controls which of them are confounders. So first
the total grows, with every factor free to load on the controls, and then it is split.

BIC alone calls a factor a confounder once the controls are slightly correlated with it, and the correction then
removes all of it. So a model is admitted only if the controls alone predict half the variance of each confounder.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from cobra_gpu.methods.scpls.correlation import Correlation, Floats
from cobra_gpu.methods.scpls.em import Parameters, constrain, control_axes
from cobra_gpu.methods.scpls.passes import Fit, converge, fast_passes
from cobra_gpu.methods.scpls.settings import ScPLSSettings
from cobra_gpu.methods.scpls.start import residual_factors, start

MIN_SUPPORT = 0.5
NEGLIGIBLE = 1e-10
PROPOSALS = 24
PROPOSAL_PASSES = 5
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
    n_loadings = data.n_genes * kz + (data.n_genes - data.n_controls) * ku
    n_rotations = math.comb(kz, 2) + math.comb(ku, 2)
    penalty = (n_loadings - n_rotations + data.n_genes) * math.log(data.n_cells)
    return Candidate(fit, penalty - 2 * data.n_cells * fit.trace[-1], _support(data, fit.parameters))


def _support(data: Correlation, parameters: Parameters) -> Floats:
    """The squared canonical correlations of ``z`` with ``E[z | x]``, largest first.

    They use the controls' observed correlations, because the model's miss any factor that only the controls
    have, such as the volume of spike-in that was added.
    """
    loadings = parameters.loadings[: parameters.n_controls, : parameters.n_confounders]
    predictors = np.linalg.qr(loadings / parameters.noise[: parameters.n_controls, None]).Q
    cross, own = predictors.T @ loadings, predictors.T @ data.controls.times(predictors)
    squares = np.linalg.eigvalsh(cross.T @ np.linalg.pinv(own, NEGLIGIBLE, hermitian=True) @ cross)
    return squares[::-1].clip(0, 1)


class Search:
    def __init__(self, data: Correlation, settings: ScPLSSettings, rng: np.random.Generator) -> None:
        self.data, self.settings, self.rng = data, settings, rng
        given = (settings.n_confounders or 0) + (settings.n_factors or 0)
        self.max_total = min(given + settings.max_factors, data.n_cells - 2)
        self.candidates: dict[tuple[int, int], Candidate] = {}
        """Every model that has been fitted, by its numbers of confounders and biological factors."""

    def choose(self) -> Candidate:
        """The best model with the number that is given, if one is, fitted to convergence."""
        n_confounders, n_factors = self.settings.n_confounders, self.settings.n_factors
        current = self._start(n_confounders or 0, n_factors or 0)
        if n_confounders is not None:
            return self._finish(self._grow(current, controls=False))
        if n_factors is None:
            self._split(self._grow(current, controls=True))
        else:
            self._add_confounders(current)
        while True:  # support can be lost while converging, though never by a model without confounders
            admitted = [each for each in self.candidates.values() if each.admitted]
            if (best := self._finish(min(admitted, key=lambda each: each.bic))).admitted:
                return best

    def _grow(self, current: Candidate, *, controls: bool) -> Candidate:
        """Add, in rounds, every factor that lowers BIC with the noise variances held fixed.

        A factor of variance ``t``, in units of the noise, then gains ``n (t - 1 - log t)``, and refitting can
        only add to that. The test is blind, on purpose, to the unbounded gain of a factor that drives the
        noise of a few duplicated genes to zero.
        """
        data = self.data
        n_loadings = data.n_genes - (0 if controls else data.n_controls)
        while (room := self.max_total - sum(current.numbers)) > 0:
            old = current.fit.parameters
            variances, loadings = residual_factors(
                data, old, self.rng, width=PROPOSALS, n_passes=PROPOSAL_PASSES, controls=controls
            )
            excess = np.maximum(variances[:room] - 1, 0)
            count = int(np.sum(excess - np.log1p(excess) > self._penalty(n_loadings)))
            if not count:
                break
            grown = np.hstack([old.loadings, loadings[:, :count]])
            n_confounders = old.n_confounders + (count if controls else 0)
            current = self._fit(replace(old, loadings=grown, n_confounders=n_confounders), n_loadings)
        return current

    def _split(self, free: Candidate) -> None:
        """Turn confounders into biological factors, until the rest are admitted and BIC stops falling."""
        if not free.numbers[0]:
            return
        parameters, n_controls = free.fit.parameters, self.data.n_controls
        # Per cell, loading on the controls gains a factor no more than its signal-to-noise ratio there.
        ratios = control_axes(parameters)[0]
        worthwhile = int(np.sum(ratios > self._penalty(n_controls)))
        best = math.inf
        for n_confounders in range(min(worthwhile, int(np.sum(free.support >= MIN_SUPPORT))), -1, -1):
            fewer = self._fit(constrain(replace(parameters, n_confounders=n_confounders)), n_controls)
            if fewer.bic >= best:
                break
            if fewer.admitted:
                best = fewer.bic

    def _add_confounders(self, current: Candidate) -> None:
        """One at a time, while they are admitted and BIC falls."""
        n_factors = current.numbers[1]
        for n_confounders in range(1, min(self.data.n_controls, self.max_total - n_factors) + 1):
            more = self._start(n_confounders, n_factors)
            if more.bic >= current.bic or not more.admitted:
                break
            current = more

    def _start(self, n_confounders: int, n_factors: int) -> Candidate:
        return self._fit(start(self.data, n_confounders, n_factors, self.rng), self.data.n_genes)

    def _fit(self, parameters: Parameters, n_at_stake: int) -> Candidate:
        passes = fast_passes(self.data, parameters, self.rng)
        return self._keep(converge(passes, MAX_PASSES, gain=PRECISION * self._penalty(n_at_stake) / 2))

    def _finish(self, candidate: Candidate) -> Candidate:
        passes = fast_passes(self.data, candidate.fit.parameters, self.rng)
        return self._keep(converge(passes, self.settings.max_iter, tol=self.settings.tol))

    def _keep(self, fit: Fit) -> Candidate:
        candidate = assess(self.data, fit)
        self.candidates[candidate.numbers] = candidate
        return candidate

    def _penalty(self, n_loadings: int) -> float:
        """BIC's price for some loadings, per cell."""
        return n_loadings * math.log(self.data.n_cells) / self.data.n_cells
