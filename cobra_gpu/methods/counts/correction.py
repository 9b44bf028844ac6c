"""The two passes of corrected counts: sum the counts by stratum, and draw new ones."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.strata import CELL_TYPE
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.counts.factors import Factors
from cobra_gpu.methods.pipeline.fit import Fit
from cobra_gpu.methods.summing import summing


def corrected_counts(counts: Matrix, fit: Fit) -> Matrix:
    """The corrected counts, lazily. `fit` is the pipeline's plan for the same counts."""
    design, sizes, host = _design(fit), fit.library_sizes, counts.backend.to_host
    assert sizes is not None
    stratum, n_cells, types = design.cells.stratum, design.strata.sizes, design.strata.codes(CELL_TYPE)
    means = host(
        counts.group_sums(stratum, len(n_cells), design.cells.weights / (sizes * n_cells[stratum])[:, None])
    )
    squares = host(counts.group_sums(types[stratum], types.max() + 1, sizes[:, None] ** -2, squared=True))[
        :, 0
    ]
    table = Factors(design, sizes, None if fit.soft is None else _lineage(fit, types[stratum])[types]).table(means, squares)
    keys = np.random.default_rng(fit.settings.rng).integers(2**63, size=len(stratum))
    return counts.redrawn(keys, np.where(design.is_spared, len(n_cells), stratum), sizes, table)


def _design(fit: Fit) -> Design:
    """Soft weights become types: each cell's likeliest. Their tails would add counts of every cluster's genes."""
    if fit.soft is None:
        return fit.design
    weights, backend = fit.soft.weights, fit.values.backend
    largest = backend.xp.argmax(weights.values, axis=1)[:, None]
    likeliest = backend.to_host(backend.xp.take_along_axis(weights.columns, largest, axis=1))
    metadata = replace(fit.metadata, cell_type=Factor.of("cluster", likeliest[:, 0]))
    return Design.of(metadata, replace(fit.settings, keep_singletons=False))


def _lineage(fit: Fit, cluster: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each cluster's commonest pseudo-cell type."""
    assert fit.clusters is not None
    return (summing(cluster) @ summing(fit.clusters.labels).T).toarray().argmax(axis=1)
