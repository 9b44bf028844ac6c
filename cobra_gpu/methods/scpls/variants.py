"""The paper's own algorithms and its baseline, made of the same E and M steps as the fast fit."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.methods.scpls import em
from cobra_gpu.methods.scpls.correlation import Correlation
from cobra_gpu.methods.scpls.passes import Fit, Pass
from cobra_gpu.methods.scpls.start import control_components

PCA_PASSES = 50  # over the controls only


def plain_passes(data: Correlation, parameters: em.Parameters) -> Iterator[Pass]:
    """Plain EM."""
    while True:
        factors = em.posterior(parameters.loadings, parameters.noise)
        moments = em.expect(factors, data.times)
        updated = em.maximize_plain(parameters, moments)
        likelihood = em.log_likelihood(parameters, factors, moments)
        yield Pass(parameters, factors, likelihood, em.distance(parameters, updated))
        parameters = updated


def chunked_passes(
    data: Correlation, parameters: em.Parameters, rng: np.random.Generator, chunk_size: int
) -> Iterator[Pass]:
    """EM-in-chunks: the E step is the mean of those on the controls plus each random chunk of the targets.

    That is no longer an exact E step, so the likelihood may fall. It is still the true one that is reported.
    """
    controls, targets = np.arange(data.n_controls), rng.permutation(np.arange(data.n_controls, data.n_genes))
    parts = np.array_split(targets, -(-len(targets) // chunk_size))
    chunks = [np.concatenate([controls, part]) for part in parts]
    while True:
        factors = _mean_posterior(parameters, chunks)
        updated = em.maximize_plain(parameters, em.expect(factors, data.times))
        yield Pass(parameters, factors, _log_likelihood(data, parameters), em.distance(parameters, updated))
        parameters = updated


def control_pca(data: Correlation, n_confounders: int, rng: np.random.Generator) -> Fit:
    """Take the controls' principal components for the confounders: an E step with no uncertainty."""
    weights = control_components(data, n_confounders, rng, PCA_PASSES)
    factors = em.Posterior(weights, np.zeros((n_confounders, n_confounders)))
    loadings = em.expect(factors, data.times).cross  # the regression on uncorrelated scores of variance 1
    blank = em.Parameters(loadings, np.zeros((data.n_genes,)), data.n_controls, n_confounders)
    parameters = em.constrain(blank)
    return Fit(parameters, factors, (_log_likelihood(data, parameters),), converged=True)


def _mean_posterior(parameters: em.Parameters, chunks: list[NDArray[np.intp]]) -> em.Posterior:
    """The posterior mean is linear in the cell, so the mean over chunks is again one matrix of weights."""
    weights, covariance = np.zeros_like(parameters.loadings), np.zeros((parameters.loadings.shape[1],) * 2)
    for chunk in chunks:
        part = em.posterior(parameters.loadings[chunk], parameters.noise[chunk])
        weights[chunk] += part.weights
        covariance += part.covariance
    return em.Posterior(weights / len(chunks), covariance / len(chunks))


def _log_likelihood(data: Correlation, parameters: em.Parameters) -> float:
    exact = em.posterior(parameters.loadings, parameters.noise)
    return em.log_likelihood(parameters, exact, em.expect(exact, data.times))
