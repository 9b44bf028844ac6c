"""Iterate to the maximum of the likelihood, in few passes over the data.

An EM step is a step of subspace iteration, which is slow when the last factor kept is hardly stronger than the
first one left out, as on most real data. So each pass multiplies the correlation matrix ``S`` by an orthonormal
basis ``Q`` of the weights and of a few spare directions, and many steps are taken on Nystrom's approximation
``S Q inv(Q' S Q) Q' S``, the sketch. It is at most ``S`` and equals it on ``Q``, so its likelihood is a lower
bound that is exact at the current parameters: raising it raises the true one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from cobra_gpu.methods.eigen import Operator
from cobra_gpu.methods.scpls.correlation import Correlation, Floats
from cobra_gpu.methods.scpls.em import (
    Parameters,
    Posterior,
    distance,
    expect,
    log_likelihood,
    maximize,
    posterior,
)

MIN_SPARE = 10
# A step on the sketch costs about as much as a pass over this many cells.
CELLS_PER_STEP = 300
MAX_STEPS = 50
PATIENCE = 25  # passes after which few cells get a sketch too
MIN_EIGENVALUE = 1e-6  # noise alone has eigenvalues near 1; raising those near 0 only lowers the bound


@dataclass(frozen=True)
class Pass:
    """What one pass learnt of its parameters; `change` is how far one more step would move them."""

    parameters: Parameters
    posterior: Posterior
    log_likelihood: float
    change: float


@dataclass(frozen=True)
class Fit:
    """The last pass's parameters, and the log-likelihood per cell at every pass."""

    parameters: Parameters
    posterior: Posterior
    trace: tuple[float, ...]
    converged: bool


def converge(passes: Iterator[Pass], max_iter: int, *, tol: float = 0.0, gain: float = -math.inf) -> Fit:
    """Run until the parameters move by under `tol`, or the log-likelihood per cell by under `gain`."""
    trace: list[float] = []
    while True:
        last = next(passes)
        converged = last.change < tol or (bool(trace) and last.log_likelihood - trace[-1] < gain)
        trace.append(last.log_likelihood)
        if converged or len(trace) >= max_iter:
            return Fit(last.parameters, last.posterior, tuple(trace), converged)


def fast_passes(data: Correlation, parameters: Parameters, rng: np.random.Generator) -> Iterator[Pass]:
    """Take the rotating M step: repeatedly, on a sketch of each pass, where cells are many or the fit is slow."""
    n_spare = max(MIN_SPARE, parameters.loadings.shape[1])  # the further down the spectrum, the denser it is
    spare = rng.standard_normal((data.n_genes, n_spare))
    correlation: Operator = data.times
    for n_passes in count():
        n_steps = min(max(data.n_cells // CELLS_PER_STEP, n_passes - PATIENCE), MAX_STEPS)
        if n_steps > 1:
            correlation, spare = _sketch(data, parameters, spare)
        factors = posterior(parameters.loadings, parameters.noise)
        moments = expect(factors, correlation)
        updated = maximize(parameters, moments)
        change = distance(parameters, updated)
        yield Pass(parameters, factors, log_likelihood(parameters, factors, moments), change)
        parameters = _refine(updated, correlation, n_steps - 1, tol=change / 10)


def _sketch(data: Correlation, parameters: Parameters, spare: Floats) -> tuple[Operator, Floats]:
    """Return the product with a sketch that is exact along the weights, and the next spare directions."""
    deviation = np.sqrt(parameters.noise)[:, None]
    basis = np.linalg.qr(np.hstack([parameters.loadings, spare]) / deviation).Q / deviation
    product = data.times(basis)
    values, vectors = np.linalg.eigh(basis.T @ product)
    root = product @ (vectors / np.sqrt(np.maximum(values, MIN_EIGENVALUE)))
    return lambda weights: root @ (root.T @ weights), product[:, parameters.loadings.shape[1] :]


def _refine(parameters: Parameters, correlation: Operator, n_steps: int, tol: float) -> Parameters:
    for _ in range(n_steps):
        previous = parameters
        parameters = maximize(previous, expect(posterior(previous.loadings, previous.noise), correlation))
        if distance(previous, parameters) < tol:
            break
    return parameters
