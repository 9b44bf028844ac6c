"""Small data from the model, and its likelihood and posterior by the dense textbook formulas."""

import numpy as np
import scipy.stats


def simulate(n_cells=120, n_targets=60, n_controls=12, n_confounders=2, n_factors=3, seed=0):
    """Targets and controls, in float64, with unequal means and noise."""
    rng, n_genes = np.random.default_rng(seed), n_controls + n_targets
    loadings = rng.normal(size=(n_genes, n_confounders + n_factors))
    loadings[:n_controls, n_confounders:] = 0
    values = rng.normal(size=(n_cells, loadings.shape[1])) @ loadings.T + rng.normal(3, 1, n_genes)
    values += rng.normal(size=values.shape) * rng.uniform(0.5, 1.5, n_genes)
    return values[:, n_controls:].copy(), values[:, :n_controls].copy()


def covariance(model):
    zeros = np.zeros((len(model.control_loadings_), model.n_factors_))
    loadings = np.block(
        [[model.control_loadings_, zeros], [model.confounder_loadings_, model.factor_loadings_]]
    )
    return loadings, loadings @ loadings.T + np.diag(np.r_[model.control_noise_, model.noise_])


def log_likelihood(model, targets, controls):
    values = np.hstack([controls, targets])
    return scipy.stats.multivariate_normal(values.mean(axis=0), covariance(model)[1]).logpdf(values).sum()


def corrected(model, targets, controls, means):
    loadings, dense = covariance(model)
    scores = np.linalg.solve(dense, (np.hstack([controls, targets]) - means).T).T @ loadings
    return targets - scores[:, : model.n_confounders_] @ model.confounder_loadings_.T


def droplets(n_cells=600, n_genes=900, n_controls=120, cycle=1.0, dividing=(0.3, 0.3, 0.3, 0.3), seed=0):
    """Sparse counts of very unequal depth, with four types and weaker programmes that act on every gene.

    The first `n_controls` genes, and a few others, rise in the cycling cells, whose share in each type is `dividing`.
    """
    rng = np.random.default_rng(seed)
    kind = rng.integers(4, size=n_cells)
    cycling = rng.random(n_cells) < np.array(dividing)[kind]
    responds = (np.arange(n_genes) < n_controls) | (rng.random(n_genes) < 0.03)
    logs = rng.normal(-0.8, 1, n_genes) + rng.normal(0, 0.7, (4, n_genes))[kind]
    logs += rng.normal(size=(n_cells, 8)) @ rng.normal(0, 0.12, (8, n_genes))
    logs += cycle * np.outer(cycling, responds * rng.uniform(0.5, 1.5, n_genes))
    return rng.poisson(np.exp(logs + rng.normal(0, 0.5, (n_cells, 1)))).astype(float), kind, cycling


def log_normalized(counts):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e4)


def between(values, groups):
    """The variance between the groups' means, summed over the genes."""
    return sum(
        np.mean(groups == g) * np.sum((values[groups == g].mean(0) - values.mean(0)) ** 2)
        for g in set(groups)
    )
