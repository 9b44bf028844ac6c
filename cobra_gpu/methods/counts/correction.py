"""The two passes of corrected counts: sum the counts by stratum, and draw new ones."""

import numpy as np

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.strata import CELL_TYPE
from cobra_gpu.methods.counts.factors import Factors
from cobra_gpu.methods.pipeline.fit import Fit


def corrected_counts(counts: Matrix, fit: Fit) -> Matrix:
    """The corrected counts, lazily. `fit` is the pipeline's plan for the same counts."""
    design, sizes, host = fit.design, fit.library_sizes, counts.backend.to_host
    assert sizes is not None
    stratum, n_cells, types = design.cells.stratum, design.strata.sizes, design.strata.codes(CELL_TYPE)
    means = host(
        counts.group_sums(stratum, len(n_cells), design.cells.weights / (sizes * n_cells[stratum])[:, None])
    )
    squares = host(counts.group_sums(types[stratum], types.max() + 1, sizes[:, None] ** -2, squared=True))[
        :, 0
    ]
    table = Factors(design, sizes, moves_types=fit.clusters is not None).table(means, squares)
    keys = np.random.default_rng(fit.settings.rng).integers(2**63, size=len(stratum))
    return counts.redrawn(keys, np.where(design.is_spared, len(n_cells), stratum), sizes, table)
