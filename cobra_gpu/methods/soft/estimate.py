"""From a matrix and its metadata to each cell's weights, and from those to the correction."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, SparseWeights, cpu
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.effects import Correction
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo.estimate import HISTORY, Estimate, bic, unshared_notes
from cobra_gpu.methods.pseudo.space import sample_cells
from cobra_gpu.methods.silhouette import silhouettes
from cobra_gpu.methods.soft.clustering import Clustering, centring, cluster
from cobra_gpu.methods.soft.effects import INSIDE, OUTSIDE, Kinship, Residuals, Sizes, gene_effects
from cobra_gpu.methods.soft.frame import Frame, Sample, fit_frame
from cobra_gpu.methods.soft.populations import Gradients, reader_types
from cobra_gpu.methods.soft.regression import (
    Layout,
    Regression,
    Terms,
    subtract_by_cluster,
    sum_by_cluster,
    sum_rows,
)
from cobra_gpu.methods.soft.weights import Anchors, Clusters

HISTORY_CELLS = 500


@dataclass(frozen=True)
class SoftPlan:
    """The weights of every cell, and all else that the effects need but the sums of the genes."""

    frame: Frame
    clusters: Clusters
    anchors: Anchors | None
    kinship: Kinship
    gradients: Gradients
    spread: float
    terms: Terms
    regression: Regression
    weights: SparseWeights
    nearest: NDArray[np.int64]
    """Each cell's likeliest fine cluster, or its label's column."""
    type_of: NDArray[np.int64]
    """Each cluster's pseudo-cell type."""
    in_reference: NDArray[np.bool_] | None  # per batch


@dataclass(frozen=True)
class SoftEffects:
    table: Array  # batches x columns of weights x genes
    biology: Array
    """Columns x terms x genes: the fixed effects of the corrected cells."""
    restored: Array | None
    """In that shape, what `orthogonalize` puts back: the part of the effects that the covariates explain."""
    by_batch: Array
    by_cluster: Array
    """The sums of the genes."""

    @classmethod
    def of(cls, plan: SoftPlan, values: Matrix, orthogonalize: bool) -> Self:
        """Pass 1, and the solve."""
        regression, frame, kinship, backend = plan.regression, plan.frame, plan.kinship, values.backend
        layout, mass, xp = regression.layout, regression.mass, backend.xp
        sums = values.group_sums(layout.stratum, len(layout.terms), layout.expanded(plan.weights, backend))
        plain, ones = sums[:, : mass.shape[1], :], np.ones((len(layout.terms), 1))
        by_batch = sum_rows(xp.sum(plain, axis=1), layout.batch_of, len(mass), ones, backend)[:, 0, :]
        by_cluster, biology = xp.sum(plain, axis=0), regression.coefficients(sums, backend)
        table = regression.residuals(sums, biology, backend)
        residuals = Residuals.of(table, frame, regression.layout.batch, plan.weights, backend)
        if not np.isfinite(residuals.squares).all():
            values.require_finite(by_batch)
        sizes = Sizes.measured(residuals, mass, regression.basis, frame, plan.spread)
        shares, certainty = mass.sum(axis=1) / mass.sum(), kinship.certainty[:, None, None]
        shield = plan.gradients.shield(sizes.offset * frame.noise * float(1 - shares @ shares))
        shield = shield + certainty * (np.eye(len(shield)) - shield)
        priors = sizes.prior(kinship, INSIDE), sizes.prior(kinship, OUTSIDE)
        table = gene_effects(residuals, regression, priors, frame, backend, shield)
        if plan.in_reference is not None:
            _onto_reference(table, plan, plan.in_reference, backend)
        explained, restored = regression.explained(table, backend), None
        if orthogonalize and plan.terms.names:
            totals = regression.totals.sum(axis=0)
            mean = backend.asarray(totals / (totals[:, :1] + 1e-9))[:, None, :] @ explained
            restored = explained - backend.asarray(np.eye(totals.shape[1], 1)) * mean
        return cls(table, biology - explained, restored, by_batch, by_cluster)


def soft_correction(
    table: Array,
    restored: Array | None,
    layout: Layout,
    weights: SparseWeights,
    is_spared: NDArray[np.bool_] | None,
    backend: Backend,
) -> Correction:
    """What is subtracted from cells with these weights. `is_spared` marks the batches that keep their values."""
    xp, (n_strata, n_values, n_terms) = backend.xp, layout.terms.shape
    if is_spared is not None:
        moves = backend.asarray(~is_spared[layout.batch, None], "float64")
        weights = SparseWeights(weights.columns, weights.values * moves, weights.width)
    if restored is None:
        return Correction(layout.batch, weights, table)
    effects = backend.zeros((n_strata, n_values * weights.width, table.shape[2]))
    effects[:, : weights.width, :] = xp.take(table, backend.asarray(layout.batch_of), axis=0)
    terms = np.broadcast_to(layout.terms[:, :, None], (n_strata, n_values, weights.width, n_terms))
    subtract_by_cluster(effects, terms, restored, backend)
    return Correction(layout.stratum, layout.expanded(weights, backend), effects)


def soft_estimate(
    values: Matrix,
    metadata: Metadata,
    settings: CobraSettings,
    genes: NDArray[np.int64] | None,
    embedding: Matrix | None,
) -> tuple[SoftPlan, Estimate]:
    """Cluster a sample of the cells, by their `genes` or by an `embedding`, and weigh every cell."""
    backend, rng, batch = values.backend, np.random.default_rng(settings.rng), metadata.batch.codes
    terms, labels = Terms.of(metadata), metadata.anchors
    layout, cells = Layout.of(metadata, terms), sample_cells(batch, rng)
    fewest, most = settings.cluster_range((1, len(cells)))
    in_reference = None
    if settings.reference is not None:
        in_reference = np.bincount(batch, metadata.in_batch(settings.reference)) > 0

    with backend.iterating():
        matrix = values if embedding is None else embedding
        chosen = genes if embedding is None else np.arange(embedding.shape[1])
        sample, variances, total = fit_frame(matrix.cells(cells), batch[cells], chosen, settings.n_pcs, rng)
        known = None if labels is None else labels.codes[cells]
        found = cluster(sample, layout.take(cells), known, 2 * fewest, rng)
        space, clusters = sample.frame.space, found.rounds[-1]
        scores = (
            backend.asarray(sample.scores)
            if len(cells) == len(batch)
            else space.scores(matrix.genes(space.genes))
        )
        weights = clusters.weights(scores, batch, backend)
        nearest = backend.to_host(weights.columns[:, 0]).astype(np.int64)
        type_of = _types(sample, found, nearest, cells, fewest, most)
        history = _history(sample, found, type_of, rng)
        if embedding is not None and embedding is not values:  # the effects are split in the genes' own frame
            sample = fit_frame(values.cells(cells), batch[cells], None, None, rng)[0]

    result = Estimate(
        labels=type_of[nearest],
        n_pcs=space.loadings.shape[1],
        n_genes=len(space.genes),
        variances=variances,
        total_variance=total,
        history=history,
        kept_round=len(history) - 1,
        notes=_notes(metadata.batch, nearest, found.family),
    )
    spread, anchors = sample.spread(nearest[cells]), None
    kinship = Kinship.of(clusters.centres, np.bincount(nearest, minlength=len(type_of)))
    if labels is not None:
        anchors, kinship = _anchors(labels, nearest, clusters.centres)
        weights = anchors.weights(weights, labels.codes, backend)
        nearest = np.where(labels.codes < 0, nearest, len(type_of) + labels.codes)
    regression = Regression.of(layout, backend.to_host(layout.sums(layout.values, weights, backend)))
    gradients = Gradients.of(sample, centring(sample, found.family), found.populations)
    return SoftPlan(
        sample.frame,
        clusters,
        anchors,
        kinship,
        gradients,
        spread,
        terms,
        regression,
        weights,
        nearest,
        type_of,
        in_reference,
    ), result


def _types(
    sample: Sample,
    found: Clustering,
    nearest: NDArray[np.int64],
    cells: NDArray[np.int64],
    fewest: int,
    most: int,
) -> NDArray[np.int64]:
    """Each cluster's pseudo-cell type. These are numbered by size, and then by first cell."""
    clusters = found.rounds[-1]
    points = clusters.corrected(sample.scores, sample.batch)[0]
    if found.family.any():  # families are far apart outside, which the scores do not show
        far = 10 * np.sqrt(points.var(axis=0).sum())
        points = np.column_stack([points, far * found.family[sample.batch]])
    used, codes = np.unique(nearest[cells], return_inverse=True)
    stand_in = np.argmin(np.sum((clusters.centres[:, None] - clusters.centres[used]) ** 2, axis=2), axis=1)
    stand_in[used] = np.arange(len(used))
    type_of = reader_types(points, codes, fewest, most)[stand_in]
    codes, seen = pd.factorize(type_of[nearest])
    return np.argsort(seen[np.argsort(-np.bincount(codes), kind="stable")])[type_of]


def _history(
    sample: Sample, found: Clustering, type_of: NDArray[np.int64], rng: np.random.Generator
) -> pd.DataFrame:
    """How well the final pseudo-cell types fit some of the cells after each round."""
    rows, lines = rng.permutation(len(sample.batch))[:HISTORY_CELLS], []
    for clusters in found.rounds:
        points, nearest = clusters.corrected(sample.scores[rows], sample.batch[rows])
        types = type_of[nearest]
        width = silhouettes(points, types, cpu()).mean()
        lines.append((int(type_of.max()) + 1, float(width), bic(points, sample.batch[rows], types, cpu())))
    return pd.DataFrame(lines, columns=HISTORY)


def _anchors(labels: Factor, nearest: NDArray[np.int64], centres: NDArray[Any]) -> tuple[Anchors, Kinship]:
    counts = np.zeros((len(centres), len(labels.levels) + 1))
    np.add.at(counts, (nearest, labels.codes), 1)  # the unlabelled cells are in the last column
    sizes, labelled = counts.sum(axis=1), counts[:, :-1]
    shares = labelled / labelled.sum(axis=0)
    certainty = (labelled.sum(axis=1) / np.maximum(sizes, 1) @ shares) ** 2
    kinship = Kinship.of(
        np.vstack([centres, shares.T @ centres]),
        np.r_[sizes, np.zeros(len(certainty))],
        np.r_[np.zeros(len(sizes)), certainty],
    )
    purity = labelled.max(axis=1) / np.maximum(sizes, 1)
    return Anchors(labels.levels, labelled.argmax(axis=1), purity), kinship


def _onto_reference(table: Array, plan: SoftPlan, in_reference: NDArray[np.bool_], backend: Backend) -> None:
    """Take the reference's effects off all, in the clusters that it may have cells in."""
    mass, allowed = plan.regression.mass, plan.clusters.allowed
    shares = (mass + 1e-6 * mass.sum(axis=1, keepdims=True)) * in_reference[:, None]
    shares /= shares.sum(axis=0)
    shares[:, : allowed.shape[1]] *= allowed[in_reference].any(axis=0)
    subtract_by_cluster(
        table, np.ones((*mass.shape, 1)), sum_by_cluster(table, shares[:, :, None], backend), backend
    )


def _notes(batch: Factor, nearest: NDArray[np.int64], family: NDArray[np.int64]) -> list[str]:
    if not family.any():
        return unshared_notes(batch, nearest)
    sizes = np.bincount(family[batch.codes])
    sets = [
        f"({listing(map(repr, batch.levels[family == number]), 3)})"
        for number in np.argsort(-sizes, kind="stable")
    ]
    alone = sizes[np.bincount(family) == 1].sum() / len(nearest)
    return [
        f"These sets of batches in {batch.name!r} share no cell population, so they were not aligned with each other: "
        f"{listing(sets)}. {alone:.0%} of the cells are left in clusters of one batch. That is right if they are "
        "different cell types, as after sorting. If not, give the cell types."
    ]
