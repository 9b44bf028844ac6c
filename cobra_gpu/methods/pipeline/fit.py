"""The one COBRA pipeline."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.effects import Correction, solve, stratum_means
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.cobra.strata import CELL_TYPE
from cobra_gpu.methods.messages import log_singletons, warn
from cobra_gpu.methods.metadata import Metadata, spelling_notes
from cobra_gpu.methods.normalization import Library, Method, normalize
from cobra_gpu.methods.pipeline.absent import absent_gene_notes
from cobra_gpu.methods.pseudo.estimate import Estimate, estimate
from cobra_gpu.methods.settings import no_effect


@dataclass(frozen=True)
class Data:
    """What is corrected, and what is known about it."""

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
    clusters: Estimate | None
    """The pseudo-cell types, if there were no others."""
    design: Design
    option_notes: list[str]
    """Which options had no effect."""

    @cached_property
    def means(self) -> Array:
        return stratum_means(self.values, self.design)

    @cached_property
    def correction(self) -> Correction:
        return solve(self.means, self.design, self.values.backend)

    @cached_property
    def notes(self) -> list[str]:
        """What the user must be told. Reading them also refuses NaN and infinity in the matrix."""
        strata, first_key = self.design.strata, min(self.metadata.keys, key=lambda key: len(key.levels))
        groups = strata.of_cells(first_key.codes, self.design.cells), strata.codes(CELL_TYPE), strata.sizes
        labels = (
            self.clusters.notes if self.clusters else spelling_notes(strata.labels, strata.names[CELL_TYPE])
        )
        absent = absent_gene_notes(self.values, self.means[:, 0, :], *groups, first_key)
        return [*self.option_notes, *labels, *self.design.notes(), *absent]

    @property
    def n_singletons(self) -> int:
        return int(np.count_nonzero(self.design.is_singleton))

    def announce(self) -> None:
        """Warn of what is left uncorrected."""
        warn(self.notes)
        log_singletons(self.n_singletons * self.settings.keep_singletons)


def fit(data: Data, settings: CobraSettings) -> Fit:
    """Normalise, find cell types if they are not given, and plan the correction."""
    metadata = data.metadata.require_groups()
    normalized = normalize(data.matrix, metadata.batch, settings.normalize, data.library, logged=data.logged)
    settings = replace(settings, normalize=normalized.method)
    clusters = None
    if metadata.cell_type is None:
        matrix, genes = _to_cluster(data, normalized.values, normalized.method, settings)
        clusters = estimate(matrix, metadata, settings, genes)
        metadata = clusters.added_to(metadata)
    unused = [] if clusters else settings.changed("flavor", "n_clusters", "n_pcs")
    notes = no_effect(unused, "where every cell has a label")
    if not (metadata.factors or metadata.slopes or settings.flavor == "paper"):
        notes += no_effect(settings.changed("orthogonalize"), "without covariates")
    return Fit(
        settings,
        normalized.values,
        normalized.sizes,
        metadata,
        clusters,
        Design.of(metadata, settings),
        notes,
    )


def _to_cluster(
    data: Data, values: Matrix, method: Method, settings: CobraSettings
) -> tuple[Matrix, NDArray[np.int64] | None]:
    """The matrix and the genes from which cell types are found."""
    if data.embedding is not None:
        return data.embedding, np.arange(data.embedding.shape[1])
    if method == "paper" and settings.flavor == "default":
        # Scaling by batch moves batches apart where their mix of types differs, so cluster before it.
        values = normalize(data.matrix, data.metadata.batch, "log", data.library).values
    return values, data.genes
