"""The one COBRA pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.confounding import NO_CONTRASTS, confounding_notes
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.effects import Correction, solve, stratum_means
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.cobra.strata import CELL_TYPE
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.messages import log_singletons, warn
from cobra_gpu.methods.metadata import Metadata, combinations
from cobra_gpu.methods.normalization import Library, normalize
from cobra_gpu.methods.pipeline.absent import absent_gene_notes, absent_notes
from cobra_gpu.methods.pipeline.spelling import spelling_notes
from cobra_gpu.methods.pseudo.estimate import Estimate
from cobra_gpu.methods.pseudo.paper import published_estimate
from cobra_gpu.methods.settings import no_effect
from cobra_gpu.methods.soft.estimate import SoftEffects, SoftPlan, soft_correction, soft_estimate
from cobra_gpu.methods.soft.frame import sums_of
from cobra_gpu.methods.soft.regression import sum_rows


@dataclass(frozen=True)
class Data:
    """The input of `fit`: the matrix, and what is known about its cells and genes."""

    matrix: Matrix
    metadata: Metadata
    library: Library = field(default_factory=Library)
    logged: bool = False
    """Whether a log transform is on record."""
    genes: NDArray[np.int64] | None = None
    """The genes from which cell types are found. None chooses variable ones."""
    embedding: Matrix | None = None
    """What cell types are found from, instead of genes."""


@dataclass(frozen=True)
class Fit:
    """A planned correction. The first pass runs when `correction` or `notes` is first read."""

    settings: CobraSettings
    """With the normalisation that was used."""
    values: Matrix
    """Normalised, but not corrected."""
    library_sizes: NDArray[np.float64] | None
    """None where the values were used as given."""
    metadata: Metadata
    """With the pseudo-cell types, if there were no others."""
    clusters: Estimate | None
    soft: SoftPlan | None
    """The cells' soft weights. Without them, the correction is the exact projection within the types."""
    option_notes: list[str]
    """Which options had no effect."""

    @cached_property
    def design(self) -> Design:
        """Of the exact projection. Beside soft weights, it only describes the pseudo-cell types."""
        return Design.of(self.metadata, self.settings)

    @cached_property
    def means(self) -> Array:
        return stratum_means(self.values, self.design)

    @cached_property
    def soft_effects(self) -> SoftEffects:
        assert self.soft is not None
        return SoftEffects.of(self.soft, self.values, self.settings.orthogonalize)

    @cached_property
    def correction(self) -> Correction:
        if (plan := self.soft) is None:
            return solve(self.means, self.design, self.values.backend)
        table, restored, layout = self.soft_effects.table, self.soft_effects.restored, plan.regression.layout
        return soft_correction(table, restored, layout, plan.weights, plan.in_reference, self.values.backend)

    @cached_property
    def notes(self) -> list[str]:
        """The warnings for the user. Reading them also refuses NaN and infinity in the matrix."""
        first_key = min(self.metadata.keys, key=lambda key: len(key.levels))
        found = self.clusters.notes if self.clusters else []
        if self.soft is not None:
            return [*self.option_notes, *found, *self._soft_notes(self.soft, first_key)]
        strata = self.design.strata
        groups = strata.of_cells(first_key.codes, self.design.cells), strata.codes(CELL_TYPE), strata.sizes
        labels = found if self.clusters else spelling_notes(strata.labels, strata.names[CELL_TYPE])
        absent = absent_gene_notes(self.values, self.means[:, 0, :], *groups, first_key)
        return [*self.option_notes, *labels, *self.design.notes(), *absent]

    @property
    def contrasts(self) -> pd.DataFrame:
        """How far the batches explain each preserved contrast. Without covariates, no design is built for it."""
        has_covariates = self.metadata.factors or self.metadata.slopes
        return self.design.contrasts if has_covariates else NO_CONTRASTS.copy()

    def _soft_notes(self, plan: SoftPlan, key: Factor) -> Iterator[str]:
        metadata, effects = self.metadata, self.soft_effects
        if (labels := metadata.anchors) is not None:
            labelled = np.flatnonzero(labels.codes >= 0)
            yield from spelling_notes(
                combinations([metadata.batch.take(labelled), labels.take(labelled)])[1], labels.name
            )
        if len(metadata.batch.levels) == 1:
            yield from self.design.notes()
        elif len(self.contrasts):
            yield from confounding_notes(
                self.design.strata, self.contrasts, orthogonalize=self.settings.orthogonalize
            )
        level = np.zeros(len(metadata.batch.levels), np.int64)
        level[metadata.batch.codes] = key.codes
        mass = sums_of(plan.regression.mass, level)
        totals = sum_rows(effects.by_batch, level, len(mass), np.ones((len(level), 1)), self.values.backend)
        yield from absent_notes(self.values, totals[:, 0, :], effects.by_cluster, mass, key)

    @property
    def n_singletons(self) -> int:
        return 0 if self.soft else int(np.count_nonzero(self.design.is_singleton))

    def announce(self) -> None:
        """Warn of what is left uncorrected."""
        warn(self.notes)
        log_singletons(self.n_singletons * self.settings.keep_singletons)


def fit(data: Data, settings: CobraSettings) -> Fit:
    """Normalise, find cell types if they are not given, and plan the correction."""
    metadata = data.metadata.require_groups()
    normalized = normalize(data.matrix, metadata.batch, settings.normalize, data.library, logged=data.logged)
    settings = replace(settings, normalize=normalized.method)
    clusters, soft, notes = None, None, []
    if metadata.cell_type is not None:
        notes += no_effect(settings.changed("flavor", "n_clusters", "n_pcs"), "where every cell has a label")
    elif settings.flavor == "default":
        soft, clusters = soft_estimate(normalized.values, metadata, settings, data.genes, data.embedding)
        notes += no_effect(settings.changed("keep_singletons"), "on soft clusters")
    elif data.embedding is None:
        clusters = published_estimate(normalized.values, metadata, settings, data.genes)
    else:
        clusters = published_estimate(data.embedding, metadata, settings, np.arange(data.embedding.shape[1]))
    if clusters and not soft and metadata.anchors is not None:
        notes.append(
            f"The labels in {metadata.anchors.name!r} were not used: flavor='paper' takes all or none."
        )
    if not (metadata.factors or metadata.slopes or settings.flavor == "paper"):
        notes += no_effect(settings.changed("orthogonalize"), "without covariates")
    metadata = clusters.added_to(metadata) if clusters else metadata
    if settings.reference is not None:
        metadata.in_batch(settings.reference)  # checks the name
    return Fit(settings, normalized.values, normalized.sizes, metadata, clusters, soft, notes)
