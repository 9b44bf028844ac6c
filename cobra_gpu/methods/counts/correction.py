"""The two passes of corrected counts: sum the counts by stratum, and draw new ones."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.strata import CELL_TYPE
from cobra_gpu.methods.columns import Factor, Slope
from cobra_gpu.methods.counts.factors import Factors
from cobra_gpu.methods.normalization import NEARLY_WHOLE, TARGET_SUM
from cobra_gpu.methods.pipeline.fit import Fit
from cobra_gpu.methods.soft.estimate import SoftPlan
from cobra_gpu.methods.summing import summing

LEAST_GRADIENT = 0.05  # the batches' mean square along a direction, over the variance within them
LEFT_ALONE = 0.05  # the soft correction removes less than this share of that mean square
STEPS = 8  # per deviation: positions are rounded, so that the devices' rounding does not reach the draws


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
    squares = host(counts.group_sums(types[stratum], int(types.max()) + 1, weights[:, :1] ** 2, squared=True))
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
        clusters = _likeliest(fit.soft)
        slopes = *metadata.slopes, *_gradients(fit, fit.soft, clusters)
        metadata = replace(metadata, cell_type=Factor.of("cluster", clusters), slopes=slopes)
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


def _gradients(fit: Fit, plan: SoftPlan, clusters: NDArray[np.int64]) -> list[Slope]:
    """The cells' positions along the gradients that the soft correction leaves alone, such as time windows.

    Batches differ along those within a cluster too. As covariates, the positions keep that out of the factors.
    """
    backend, gradients, n_clusters = fit.values.backend, plan.gradients, len(plan.type_of)
    variances = plan.frame.variances @ gradients.directions**2
    if not (is_large := gradients.shifts > LEAST_GRADIENT * variances).any():
        return []
    loadings = plan.frame.inside(fit.values.shape[1]) @ gradients.directions[:, is_large]
    effects = backend.to_host(fit.soft_effects.table @ backend.asarray(loadings))[:, :n_clusters]
    mass = plan.regression.mass[:, :n_clusters]
    is_left = np.tensordot(mass, effects**2, 2) < LEFT_ALONE * gradients.shifts[is_large] * mass.sum()
    if not is_left.any():
        return []
    scores = backend.to_host(fit.values.matmul(loadings[:, is_left]))
    positions = np.rint(STEPS * scores / np.sqrt(variances[is_large][is_left]))
    positions[clusters >= n_clusters] = 0  # within a label, all differences are batch effects
    return [Slope(f"gradient {number}", each, 0.0) for number, each in enumerate(positions.T)]
