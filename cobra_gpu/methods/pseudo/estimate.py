"""From a matrix and its batches to a pseudo-cell type for every cell."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Factor, Metadata
from cobra_gpu.methods.pseudo import space
from cobra_gpu.methods.pseudo.classifier import Classifier, as_factor, grouping
from cobra_gpu.methods.pseudo.default import Default
from cobra_gpu.methods.pseudo.loop import Flavor, Round
from cobra_gpu.methods.pseudo.paper import Paper
from cobra_gpu.methods.pseudo.tables import cross_counts, means_by, scatters_by

FLAVORS: dict[str, type[Flavor]] = {"default": Default, "paper": Paper}
HARDLY_SHARED = 0.05  # of the share that the other batches would have in a cluster by chance


@dataclass(frozen=True)
class Estimate:
    labels: NDArray[np.int64]  # 0 is the largest type
    classifier: Classifier
    n_pcs: int
    variances: NDArray[np.float64]
    total_variance: float
    history: pd.DataFrame  # a row per round
    kept_round: int
    notes: list[str]

    def added_to(self, metadata: Metadata) -> Metadata:
        return replace(metadata, cell_type=as_factor(self.labels))


def estimate(
    matrix: Matrix,
    metadata: Metadata,
    settings: CobraSettings,
    genes: NDArray[np.int64] | None = None,
) -> Estimate:
    """Without `genes`, variable genes are chosen. The default flavor reads the matrix twice."""
    backend, kind, rng = matrix.backend, FLAVORS[settings.flavor], np.random.default_rng(settings.rng)
    groups, group_labels = grouping(metadata)
    cells = space.sample_cells(groups, rng) if kind.samples else np.arange(len(groups))
    within = (
        (metadata.batch.codes if settings.orthogonalize else groups)[cells] if kind.within_batches else None
    )

    sample = matrix if genes is None else matrix.genes(genes)
    sample = sample.cells(cells) if kind.samples else sample.cached()
    matrix.require_finite(sample.group_sums())
    with backend.iterating():
        if genes is None:
            genes = space.variable_genes(sample, within, rng)
            sample = sample.genes(genes).cached()
        components, n_pcs = space.components(sample, settings.n_pcs or kind.n_pcs, within, rng)
        basis = space.Space.of(sample, genes, components.first(n_pcs))
        scores = basis.scores(sample)

        flavor = kind(scores, metadata.take(cells), groups[cells], settings, backend, rng)
        rounds = flavor.run()
        kept = flavor.best(rounds)
        classifier = _classifier(flavor, rounds[kept], basis, group_labels)

        if len(cells) < len(groups):
            scores = basis.scores(matrix.genes(genes))
        classifier, labels = classifier.renumbered(classifier.assign(scores, groups, backend), groups)
    history = pd.DataFrame(
        [(each.partition.n_types, each.silhouette, each.bic) for each in rounds],
        columns=["n_clusters", "silhouette", "bic"],
    )
    notes = _notes(metadata.batch, labels)
    return Estimate(
        labels, classifier, n_pcs, components.variances, components.total_variance, history, kept, notes
    )


def _classifier(flavor: Flavor, kept: Round, basis: space.Space, group_labels: NDArray[Any]) -> Classifier:
    backend, scores, groups, partition = flavor.backend, flavor.scores, flavor.groups, kept.partition
    centres = means_by(kept.corrected, partition.clusters, backend)
    # A type may be in a batch and yet be missing from its sample.
    present = (cross_counts(groups, partition.types) > 0) | flavor.samples
    scatter = scatters_by(scores, groups, means_by(scores, groups, backend), backend).sum(axis=0)
    return Classifier(
        basis, group_labels, centres, partition.type_of, kept.effects, present, scatter / len(groups)
    )


def _notes(batch: Factor, labels: NDArray[np.int64]) -> list[str]:
    """Name the batches that have most of their cells in clusters to themselves."""
    counts = cross_counts(batch.codes, labels)
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    by_chance = totals * (1 - sizes / len(labels))[:, None]
    alone = np.sum(counts * (totals - counts < HARDLY_SHARED * by_chance), axis=1) > sizes / 2
    if not alone.any():
        return []
    return [
        f"The pseudo-cell types coincide with {batch.name!r}: most cells of {listing(map(repr, batch.levels[alone]))} "
        "are in clusters that no other batch shares, so they are hardly corrected. That is right if they are other "
        "cell types. If not, give the cell types, or set a smaller n_clusters."
    ]
