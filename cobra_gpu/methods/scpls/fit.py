"""Fit scPLS to a matrix: choose the numbers of factors that are not given, converge, and return a `FactorModel`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import cpu
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.scpls import variants
from cobra_gpu.methods.scpls.controls import NEGLIGIBLE
from cobra_gpu.methods.scpls.correlation import Correlation, Floats, Genes, Values, spread
from cobra_gpu.methods.scpls.em import MIN_NOISE
from cobra_gpu.methods.scpls.passes import Fit, converge, fast_passes
from cobra_gpu.methods.scpls.search import Candidate, assess, search
from cobra_gpu.methods.scpls.settings import ScPLSSettings
from cobra_gpu.methods.scpls.start import start

SOURCES = ("confounders", "biology", "noise")
FEWEST_CELLS = 20  # with fewer, controls of pure noise can predict a biological factor by chance
FEWEST_TARGETS = 10


@dataclass(frozen=True)
class FactorModel:
    """A fitted scPLS. Arrays are genes x factors, confounders first, and a constant gene's row is zero."""

    n_confounders: int
    loadings: Floats
    noise: Floats
    weights: Floats
    offset: Floats
    """The factors of a cell ``w`` are ``w @ weights - offset``."""
    support: Floats
    log_likelihood: Floats
    """At each pass of the final fit."""
    converged: bool
    bic: pd.DataFrame
    notes: list[str]

    @property
    def n_factors(self) -> int:
        return int(self.loadings.shape[1]) - self.n_confounders

    def shares(self) -> Floats:
        """Genes x `SOURCES`: the shares of each gene's variance."""
        explained = [np.sum(block**2, axis=1) for block in np.hsplit(self.loadings, [self.n_confounders])]
        parts = np.column_stack([*explained, self.noise])
        totals = parts.sum(axis=1, keepdims=True)
        return parts / np.where(totals > 0, totals, 1)

    def scores(self, values: Values) -> Floats:
        """Cells x factors: ``E[z, u | x, y]``."""
        if not self.offset.size:
            return np.empty((values.shape[0], 0))
        return values.backend.to_host(values.matmul(self.weights)) - self.offset


def fit(values: Values, is_control: NDArray[np.bool_], settings: ScPLSSettings) -> tuple[FactorModel, Floats]:
    """Fit to the controls and, as targets, all other genes. Return the model and the cells' scores."""
    (n_cells, n_genes), rng = values.shape, np.random.default_rng(settings.rng)
    numbers = int(settings.n_confounders or 0), int(settings.n_factors or 0)
    genes = Genes.of(values, is_control)
    fitted = genes.to_fit(n_cells, max(numbers[0], 1), max(numbers[1], FEWEST_TARGETS))
    data = Correlation(values, genes, fitted, many_products=settings.searches)
    _require_enough_data(data, settings)
    tried: list[Candidate] = []
    with cpu().iterating():
        if settings.searches:
            *tried, result = search(data, settings, rng)
            numbers = result.numbers
        if not settings.searches or settings.method != "fast":
            result = assess(data, _fit_from_start(data, *numbers, settings, rng))
    if (carried := int(np.sum(result.support > NEGLIGIBLE))) < len(result.support):
        raise ValueError(
            f"n_confounders={len(result.support)}, but the controls can carry at most {carried}: "
            "some of them are copies or combinations of the others."
        )
    parameters, posterior, deviations = result.fit.parameters, result.fit.posterior, genes.deviations[fitted]
    rotation = _canonical_rotation(parameters.loadings, parameters.n_confounders)
    weights = spread(posterior.weights @ rotation / deviations[:, None], fitted, n_genes)
    log_scale = n_cells * float(np.log(deviations).sum())  # the Jacobian of standardising
    model = FactorModel(
        n_confounders=parameters.n_confounders,
        loadings=spread(parameters.loadings @ rotation * deviations[:, None], fitted, n_genes),
        noise=spread(parameters.noise * deviations**2, fitted, n_genes),
        weights=weights,
        offset=genes.means @ weights,
        support=result.support,
        log_likelihood=n_cells * np.array(result.fit.trace) - log_scale,
        converged=result.fit.converged,
        bic=_table([*tried, result], n_cells, log_scale),
        notes=[*settings.unused(), *_notes(result, settings)],
    )
    scores = model.scores(values)
    covariance = rotation.T @ posterior.covariance @ rotation
    return _with_rare_genes(model, values, genes, scores, covariance), scores


def subtract(values: Matrix, confounders: Floats, loadings: Floats) -> Matrix:
    """``values - confounders @ loadings.T``: lazy, and dense even where there is no confounder."""
    if not loadings.size:
        return values.minus(np.zeros((1, 1, values.shape[1])))
    return values.minus(loadings.T[None], weights=confounders)


def _require_enough_data(data: Correlation, settings: ScPLSSettings) -> None:
    n_confounders, n_factors = settings.n_confounders or 0, settings.n_factors or 0
    n_targets = data.n_genes - data.n_controls
    for kind, count in (("control", data.n_controls), ("target", n_targets)):
        if not count:
            raise ValueError(f"Every {kind} gene is constant over the {data.n_cells:,} cells.")
    if settings.n_confounders is None and data.n_cells < FEWEST_CELLS:
        raise ValueError(
            f"{data.n_cells} cells are too few to tell confounders from chance, which takes {FEWEST_CELLS}. "
            "Set n_confounders= if you know it."
        )
    if n_confounders > data.n_controls:
        raise ValueError(
            f"n_confounders={n_confounders}, but the controls can carry at most {data.n_controls}: "
            "one for each control gene that varies."
        )
    if n_factors > n_targets:
        raise ValueError(f"n_factors={n_factors}, but only {n_targets} target genes vary.")
    if n_confounders + n_factors > data.n_cells - 2:
        raise ValueError(
            f"{n_confounders} confounders and {n_factors} factors need at least "
            f"{n_confounders + n_factors + 2} cells, but there are {data.n_cells}."
        )


def _fit_from_start(
    data: Correlation, kz: int, ku: int, settings: ScPLSSettings, rng: np.random.Generator
) -> Fit:
    if settings.method == "pca":
        return variants.control_pca(data, kz, rng)
    first = start(data, kz, ku, rng)
    if settings.method == "em":
        passes = variants.plain_passes(data, first)
    elif settings.method == "chunks":
        passes = variants.chunked_passes(data, first, rng, settings.chunk_size)
    else:
        passes = fast_passes(data, first, rng)
    return converge(passes, settings.max_iter, tol=settings.tol)


def _with_rare_genes(
    model: FactorModel, values: Values, genes: Genes, scores: Floats, covariance: Floats
) -> FactorModel:
    """Give the genes that were left out of the fit their loadings, by one M step on the cells' scores."""
    if not (rare := (genes.deviations > 0) & (model.noise == 0)).any():
        return model
    n_cells, kz = len(scores), model.n_confounders
    cross = values.backend.to_host(values.rmatmul(scores)) / n_cells if scores.size else model.loadings
    second = covariance + scores.T @ scores / n_cells
    loadings = cross @ np.linalg.inv(second)
    loadings[genes.is_control, :kz] = cross[genes.is_control, :kz] @ np.linalg.inv(second[:kz, :kz])
    loadings[genes.is_control, kz:] = 0.0
    noise = np.maximum(genes.deviations**2 - np.vecdot(loadings, cross), MIN_NOISE * genes.deviations**2)
    loadings, noise = np.where(rare[:, None], loadings, model.loadings), np.where(rare, noise, model.noise)
    return replace(model, loadings=loadings, noise=noise)


def _canonical_rotation(loadings: Floats, n_confounders: int) -> Floats:
    """The rotation to the principal axes of each block of loadings, with the signs that skew them right.

    The likelihood is the same under any rotation within ``z`` and within ``u``, so one has to be fixed.
    """
    rotation = np.zeros((loadings.shape[1],) * 2)
    for block in (slice(n_confounders), slice(n_confounders, None)):
        rotation[block, block] = np.linalg.eigh(loadings[:, block].T @ loadings[:, block])[1][:, ::-1]
    rotated = loadings @ rotation
    return rotation * np.where(np.sum(rotated * rotated * rotated, axis=0) < 0, -1, 1)


def _table(tried: list[Candidate], n_cells: int, log_scale: float) -> pd.DataFrame:
    rows = [
        {
            "n_confounders": each.numbers[0],
            "n_factors": each.numbers[1],
            "log_likelihood": n_cells * each.fit.trace[-1] - log_scale,
            "bic": each.bic + 2 * log_scale,
            "support": each.least_support,
            "admitted": each.admitted,
            "chosen": each is tried[-1],
        }
        for each in tried
    ]
    return pd.DataFrame(rows, index=[str(row) for row in range(len(rows))])  # files need a text index


def _notes(result: Candidate, settings: ScPLSSettings) -> Iterator[str]:
    kz, ku = result.numbers
    if not kz and settings.n_confounders is None:
        yield "No factor of the targets is both predicted by the controls and specific to them, so nothing was removed."
    if not result.admitted:
        yield (
            f"The controls predict only {result.least_support:.0%} of the variance of the weakest confounder, "
            "so removing it may remove biology. Without n_confounders=, only those with 50% or more are removed."
        )
    if kz + ku - (settings.n_confounders or 0) - (settings.n_factors or 0) >= settings.max_factors:
        yield f"The search stopped at max_factors={settings.max_factors}. The data may hold more factors."
    if not result.fit.converged:
        yield f"scPLS did not converge in max_iter={settings.max_iter} passes."
