"""Pseudo-cell types as the reader sees them: the labels, how well they fit, and whether the batches share them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo.classifier import Classifier, as_factor
from cobra_gpu.methods.pseudo.tables import cross_counts, means_by, minus

HISTORY = ["n_clusters", "silhouette", "bic"]
HARDLY_SHARED = 0.05  # of the share that the other batches would have in a cluster by chance
LARGE_SHARE = 0.25  # of all cells; of one batch's, twice that


@dataclass(frozen=True, kw_only=True)
class Estimate:
    labels: NDArray[np.int64]  # 0 is the largest type
    n_pcs: int
    n_genes: int
    variances: NDArray[np.float64]
    total_variance: float
    history: pd.DataFrame  # a row per round
    kept_round: int
    notes: list[str]
    classifier: Classifier | None = None
    """Of hard clusters."""

    def added_to(self, metadata: Metadata) -> Metadata:
        return replace(metadata, cell_type=as_factor(self.labels))


def bic(corrected: Array, groups: NDArray[np.int64], types: NDArray[np.int64], backend: Backend) -> float:
    """Of the regression of the scores on batch and type, with one variance. Lower is better."""
    (n_cells, n_pcs), means = corrected.shape, means_by(corrected, types, backend)
    squares = float(backend.xp.sum(minus(corrected, means, types, backend) ** 2))
    n_means = np.count_nonzero(np.bincount(groups * (types.max() + 1) + types))
    variance = max(squares / (n_cells * n_pcs), np.finfo(float).tiny)
    return float(n_cells * n_pcs * np.log(variance) + n_means * n_pcs * np.log(n_cells))


def unshared_notes(batch: Factor, clusters: NDArray[np.int64]) -> list[str]:
    """Say if a large share of the cells, or most of a batch's, are in clusters that one batch has to itself."""
    counts = cross_counts(batch.codes, clusters)
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    by_chance = totals * (1 - sizes / len(clusters))[:, None]
    alone = np.sum(counts * (totals - counts < HARDLY_SHARED * by_chance), axis=1)
    share = alone.sum() / len(clusters)
    at_fault = alone > sizes * LARGE_SHARE * (1 if share > LARGE_SHARE else 2)
    if not at_fault.any():
        return []
    return [
        f"{share:.0%} of the cells are left in clusters of one batch, most of all in "
        f"{listing(map(repr, batch.levels[at_fault]))} of {batch.name!r}, so they were not aligned with other cells. "
        "That is right if they are of types that the other batches lack. If not, give the cell types."
    ]
