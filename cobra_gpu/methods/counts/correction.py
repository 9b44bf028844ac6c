"""The two passes of corrected counts: sum the counts by stratum, and draw new ones."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.strata import CELL_TYPE
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.counts.factors import Factors
from cobra_gpu.methods.normalization import NEARLY_WHOLE, TARGET_SUM
from cobra_gpu.methods.pipeline.fit import Fit
from cobra_gpu.methods.soft.estimate import SoftPlan
from cobra_gpu.methods.summing import summing


def corrected_counts(counts: Matrix, fit: Fit) -> Matrix:
    """The corrected counts, lazily. `fit` is the pipeline's plan for the same counts."""
    sizes, host = fit.library_sizes, counts.backend.to_host
    assert sizes is not None
    cells = _with_a_library(counts, sizes)
    design = _design(fit, cells)
    n_cells, types = design.strata.sizes, design.strata.codes(CELL_TYPE)
    stratum, weights = np.zeros(len(sizes), np.int64), np.zeros((len(sizes), design.strata.n_weights))
    stratum[cells], weights[cells] = design.cells.stratum, design.cells.weights
    weights /= sizes[:, None]

    means = host(counts.group_sums(stratum, len(n_cells), weights))
    means /= n_cells[:, None, None]
    squares = host(counts.group_sums(types[stratum], types.max() + 1, weights[:, :1] ** 2, squared=True))
    lineage = None
    if fit.soft is not None and fit.clusters is not None:  # each cluster's commonest pseudo-cell type
        votes = summing(types[design.cells.stratum]) @ summing(fit.clusters.labels[cells]).T
        lineage = votes.toarray().argmax(axis=1)[types]
    table = Factors(design, sizes[cells], lineage).table(means, squares[:, 0])

    rows = np.full(len(sizes), len(n_cells))
    rows[cells] = np.where(design.is_spared, len(n_cells), design.cells.stratum)
    keys = np.random.default_rng(fit.settings.rng).integers(2**63, size=len(sizes))
    return counts.redrawn(keys, rows, sizes, table)


def _with_a_library(counts: Matrix, sizes: NDArray[np.float64]) -> NDArray[np.intp]:
    """The cells that are not empty. The others say nothing of their batch, and must stay empty."""
    if (is_empty := sizes == TARGET_SUM).any():  # the size that stands in for none
        is_empty &= counts.backend.to_host(counts.survey().totals) <= NEARLY_WHOLE
    if is_empty.all():
        raise ValueError("The matrix holds no counts.")
    return np.flatnonzero(~is_empty)


def _design(fit: Fit, cells: NDArray[np.intp]) -> Design:
    metadata, settings, is_whole = fit.metadata, fit.settings, len(cells) == len(fit.metadata.batch)
    if fit.soft is not None:
        metadata = replace(metadata, cell_type=Factor.of("cluster", _likeliest(fit.soft)))
        settings = replace(settings, keep_singletons=False)
    elif is_whole:
        return fit.design
    return Design.of(metadata if is_whole else metadata.take(cells), settings)


def _likeliest(plan: SoftPlan) -> NDArray[np.int64]:
    """Each cell's label or fine cluster. Soft weights would add counts of other clusters' genes to it."""
    if (anchors := plan.anchors) is None:
        return plan.nearest
    # A cluster joins its commonest label, unless it has under half the usual share of labelled cells.
    n_clusters, columns = len(anchors.shares), np.arange(plan.weights.width)
    joins = anchors.shares >= np.mean(plan.nearest >= n_clusters) / 2
    columns[:n_clusters][joins] = n_clusters + anchors.label_of[joins]
    return columns[plan.nearest]
