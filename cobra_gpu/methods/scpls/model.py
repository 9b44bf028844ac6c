"""A fit in the units and the order of the user's genes, on the host, and the correction that it makes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.scpls.correlation import Genes, Values
from cobra_gpu.methods.scpls.criteria import Candidate

SOURCES = ("confounders", "biology", "noise")


@dataclass(frozen=True)
class Model:
    """Arrays have a row per gene, all zero for a constant one, and a column per factor, confounders first."""

    n_confounders: int
    loadings: NDArray[np.float64]
    noise: NDArray[np.float64]
    weights: NDArray[np.float64]
    offset: NDArray[np.float64]
    """The factors of a cell ``w`` are ``w @ weights - offset``."""
    support: NDArray[np.float64]
    log_likelihood: NDArray[np.float64]
    """At each pass of the final fit."""
    converged: bool
    bic: pd.DataFrame
    notes: list[str]

    @classmethod
    def of(
        cls, values: Values, genes: Genes, result: Candidate, tried: Iterable[Candidate], notes: list[str]
    ) -> Self:
        fit, deviations = result.fit, genes.deviations[:, None]
        on_backend = fit.parameters.loadings, fit.parameters.noise, fit.posterior.weights
        loadings, noise, weights = map(values.backend.to_host, on_backend)
        rotation = _canonical_rotation(loadings, fit.parameters.n_confounders)
        weights = weights @ rotation / deviations
        n_cells, n_genes = values.shape
        log_scale = n_cells * float(np.log(deviations).sum())  # the Jacobian of standardising
        return cls(
            n_confounders=fit.parameters.n_confounders,
            loadings=spread(loadings @ rotation * deviations, genes.columns, n_genes),
            noise=spread(noise * genes.deviations**2, genes.columns, n_genes),
            weights=spread(weights, genes.columns, n_genes),
            offset=genes.means @ weights,
            support=result.support,
            log_likelihood=n_cells * np.array(fit.trace) - log_scale,
            converged=fit.converged,
            bic=_table(tried, result, n_cells, log_scale),
            notes=notes,
        )

    @property
    def n_factors(self) -> int:
        return int(self.loadings.shape[1]) - self.n_confounders

    def shares(self) -> NDArray[np.float64]:
        """Genes x `SOURCES`: the shares of each gene's variance."""
        explained = [np.sum(block**2, axis=1) for block in np.hsplit(self.loadings, [self.n_confounders])]
        parts = np.column_stack([*explained, self.noise])
        totals = parts.sum(axis=1, keepdims=True)
        return parts / np.where(totals > 0, totals, 1)

    def scores(self, values: Values) -> NDArray[np.float64]:
        """Cells x factors: ``E[z, u | x, y]``."""
        if not self.offset.size:
            return np.empty((values.shape[0], 0))
        return values.backend.to_host(values.matmul(self.weights)) - self.offset


def subtract(values: Matrix, confounders: Array, loadings: NDArray[np.float64]) -> Matrix:
    """``values - confounders @ loadings.T``: lazy, and dense even where there is no confounder."""
    if not loadings.size:
        return values.minus(np.zeros((1, 1, values.shape[1])))
    return values.minus(loadings.T[None], weights=confounders)


def spread(rows: NDArray[Any], positions: NDArray[np.intp], n_genes: int) -> NDArray[Any]:
    """Put some genes' rows in their places among zeros."""
    result = np.zeros((n_genes, *rows.shape[1:]), rows.dtype)
    result[positions] = rows
    return result


def _canonical_rotation(loadings: NDArray[np.float64], n_confounders: int) -> NDArray[np.float64]:
    """Rotations within ``z`` and within ``u`` change nothing, so fix one.

    Take the principal axes of the standardised loadings, each with the sign that skews them to the right.
    """
    rotation = np.zeros((loadings.shape[1],) * 2)
    for block in (slice(n_confounders), slice(n_confounders, None)):
        rotation[block, block] = np.linalg.eigh(loadings[:, block].T @ loadings[:, block])[1][:, ::-1]
    rotated = loadings @ rotation
    return rotation * np.where(np.sum(rotated * rotated * rotated, axis=0) < 0, -1, 1)


def _table(tried: Iterable[Candidate], result: Candidate, n_cells: int, log_scale: float) -> pd.DataFrame:
    rows = [
        {
            "n_confounders": each.numbers[0],
            "n_factors": each.numbers[1],
            "log_likelihood": n_cells * each.fit.trace[-1] - log_scale,
            "bic": each.bic + 2 * log_scale,
            "support": each.least_support,
            "admitted": each.admitted,
            "chosen": each is result,
        }
        for each in tried
    ]
    return pd.DataFrame(rows, index=[str(row) for row in range(len(rows))])  # files need a text index
