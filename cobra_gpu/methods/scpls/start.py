"""Starting values: the PCA of the controls, then that of what they leave of the targets."""

from dataclasses import replace

import numpy as np

from cobra_gpu.backend import cpu
from cobra_gpu.methods.eigen import subspace_iteration
from cobra_gpu.methods.scpls.correlation import Correlation, Floats
from cobra_gpu.methods.scpls.em import MIN_NOISE, Parameters

OVERSAMPLING = 8
START_PASSES = 3
# A control that is its own principal component would otherwise start, and stay, at the noise floor.
MIN_START_NOISE = 0.1
# Variances in units of the noise are at least 0, and factors lie above 1. Taking off a half separates
# the factors from the noise sooner, and leaves them the largest in magnitude.
SHIFT = 0.5


def start(data: Correlation, n_confounders: int, n_factors: int, rng: np.random.Generator) -> Parameters:
    """Return the parameters that every fit at given numbers of factors starts from."""
    loadings = data.times(control_components(data, n_confounders, rng))
    noise = np.maximum(1 - np.vecdot(loadings, loadings), MIN_START_NOISE)
    parameters = Parameters(loadings, noise, data.n_controls, n_confounders)
    if not n_factors:
        return parameters
    width = n_factors + OVERSAMPLING
    _, biology = residual_factors(data, parameters, rng, width=width, n_passes=START_PASSES, controls=False)
    return replace(parameters, loadings=np.concatenate([loadings, biology[:, :n_factors]], axis=1))


def control_components(data: Correlation, count: int, rng: np.random.Generator, n_passes: int = 5) -> Floats:
    """Return the weights (genes x `count`) that give the controls' leading PCs, with unit variance."""
    weights = np.zeros((data.n_genes, count))
    if not count:
        return weights
    probes = rng.standard_normal((data.n_controls, count + OVERSAMPLING))
    variances, axes = subspace_iteration(data.controls_times, probes, n_passes, cpu())
    weights[: data.n_controls, :] = axes[:, :count] / np.sqrt(np.maximum(variances[:count], MIN_NOISE))
    return weights


def residual_factors(
    data: Correlation,
    parameters: Parameters,
    rng: np.random.Generator,
    *,
    width: int,
    n_passes: int,
    controls: bool,
) -> tuple[Floats, Floats]:
    """Find the `width` strongest factors that `parameters` lack, on the targets or on the `controls` too.

    Returns their variances in units of the noise, largest first, and their best loadings at that noise.
    """
    first = 0 if controls else data.n_controls
    deviation = np.sqrt(parameters.noise[first:])[:, None]

    def on_all_genes(columns: Floats) -> Floats:
        return np.concatenate([np.zeros((first, columns.shape[1])), columns])

    def shifted_residual(vectors: Floats) -> Floats:
        weights = on_all_genes(vectors / deviation)
        residual = data.times(weights) - parameters.loadings @ (parameters.loadings.T @ weights)
        return residual[first:, :] / deviation - SHIFT * vectors

    probes = rng.standard_normal((data.n_genes - first, width))
    values, axes = subspace_iteration(shifted_residual, probes, n_passes, cpu())
    variances = values + SHIFT
    # A factor that starts at zero stays there, so the weakest still get some loading.
    return variances, on_all_genes(deviation * axes * np.sqrt(np.maximum(variances - 1, 0.01)))
