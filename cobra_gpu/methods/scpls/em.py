"""The model's parameters, and the E and M steps that every variant shares.

Genes are standardised and the controls come first, so a cell is ``w = L f + e``, with ``f = [z, u]``
standard normal, ``L = [[Lx, 0], [Ly, Lu]]`` and noise of diagonal covariance ``psi``. The data enter only
as ``S B``, the genes' correlation matrix times a few columns.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.methods.eigen import Operator
from cobra_gpu.methods.scpls.correlation import Floats

# The likelihood is unbounded where a factor can copy a gene, so the noise needs a floor.
MIN_NOISE = 1e-6


@dataclass(frozen=True)
class Parameters:
    """Loadings (genes x factors, confounders first) and noise variances of standardised genes."""

    loadings: Floats
    noise: Floats
    n_controls: int
    n_confounders: int

    @property
    def n_factors(self) -> int:
        """The number of biological factors."""
        return int(self.loadings.shape[1]) - self.n_confounders

    @property
    def on_controls(self) -> NDArray[np.bool_]:
        """Which factors load on the controls: the confounders, unless the controls carry biology too."""
        return np.any(self.loadings[: self.n_controls] != 0, axis=0)


@dataclass(frozen=True)
class Posterior:
    """The factors of a cell ``w`` are normal, with mean ``w @ weights`` and this covariance."""

    weights: Floats
    covariance: Floats


@dataclass(frozen=True)
class Moments:
    """The means over cells of ``E[w f']`` (genes x factors) and of ``E[f f']``."""

    cross: Floats
    second: Floats


def posterior(loadings: Floats, noise: Floats) -> Posterior:
    """Invert ``L L' + psi`` by Woodbury's identity, which needs only a factors x factors inverse."""
    scaled = loadings / noise[:, None]
    covariance = np.asarray(np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ scaled), np.float64)
    return Posterior(scaled @ covariance, covariance)


def expect(factors: Posterior, correlation: Operator) -> Moments:
    """Take the E step: one product with the data."""
    cross = correlation(factors.weights)
    return Moments(cross, factors.covariance + factors.weights.T @ cross)


def log_likelihood(parameters: Parameters, factors: Posterior, moments: Moments) -> float:
    """The marginal log-likelihood per cell, given the E step at `parameters`.

    ``w' inv(L L' + psi) w`` is the least ``|w - L f|^2 / psi + |f|^2`` over ``f``. As a minimum, that form is
    hardly touched by the rounding error of the posterior, which is large where a gene has almost no noise.
    """
    loadings, noise = parameters.loadings, parameters.noise
    log_determinant = np.sum(np.log(noise)) - np.linalg.slogdet(factors.covariance).logabsdet
    of_means = moments.second - factors.covariance
    residual = 1 + np.vecdot(loadings, loadings @ of_means - 2 * moments.cross)
    quadratic = np.sum(residual / noise) + np.linalg.trace(of_means)
    return -(noise.shape[0] * math.log(2 * math.pi) + float(log_determinant + quadratic)) / 2


def maximize_plain(parameters: Parameters, moments: Moments) -> Parameters:
    """Take the paper's M step: regress the controls on ``z``, and the targets on ``z`` and ``u``."""
    q, kz = parameters.n_controls, parameters.n_confounders
    controls = moments.cross[:q, :kz] @ np.linalg.inv(moments.second[:kz, :kz])
    loadings = moments.cross @ np.linalg.inv(moments.second)
    loadings[:q, :kz] = controls
    loadings[:q, kz:] = 0.0
    return _with_noise(parameters, loadings, explained=np.vecdot(loadings, moments.cross))


def maximize(parameters: Parameters, moments: Moments) -> Parameters:
    """Take an M step that is also free to rescale the factors and to rotate ``z`` into ``u``.

    The likelihood is almost flat along those directions, which costs plain EM thousands of steps.
    """
    loadings = moments.cross @ np.linalg.inv(np.linalg.cholesky(moments.second)).T
    return constrain(replace(parameters, loadings=loadings))


def constrain(parameters: Parameters) -> Parameters:
    """Call ``z`` the factors that load most on the controls, and take ``u`` off the controls."""
    kz = parameters.n_confounders
    if kz and parameters.n_factors:
        axes = control_axes(parameters)[1]
        # Any basis of each block would do. The nearest to the old one lets the loadings settle.
        blocks = [axes[:, :kz] @ _polar(axes[:kz, :kz]).T, axes[:, kz:] @ _polar(axes[kz:, kz:]).T]
        loadings = parameters.loadings @ np.hstack(blocks)
    else:
        loadings = parameters.loadings.copy()
    loadings[: parameters.n_controls, kz:] = 0.0
    return _with_noise(parameters, loadings, explained=np.vecdot(loadings, loadings))


def control_axes(parameters: Parameters) -> tuple[Floats, Floats]:
    """Return the controls' signal-to-noise ratio on each axis of the factors, best first, and the axes."""
    controls = parameters.loadings[: parameters.n_controls, :]
    ratios, axes = np.linalg.eigh(controls.T @ (controls / parameters.noise[: parameters.n_controls, None]))
    return ratios[::-1], axes[:, ::-1]


def distance(old: Parameters, new: Parameters) -> float:
    """The largest change in a loading or in the logarithm of a noise variance."""
    moves = new.loadings - old.loadings, np.log(new.noise / old.noise)
    return max(float(np.abs(move).max(initial=0)) for move in moves)


def _polar(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _with_noise(parameters: Parameters, loadings: Floats, explained: Floats) -> Parameters:
    noise = np.maximum(1 - explained, MIN_NOISE)
    return replace(parameters, loadings=loadings, noise=noise)
