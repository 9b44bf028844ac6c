"""The exact PCA of the corrected matrix, which is never formed.

The corrected matrix is ``Y = X - W E``, where ``E`` is the table of effects and ``W`` holds each cell's weights in
its stratum's columns. With the means ``μ``,

    Y'Y - n μ μ' = X'X - A'E - E'A - n μ μ',    A = W'X - W'W E / 2,

so only ``X'X`` touches the data, which stays sparse.
"""

import numpy as np

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix, in_memory
from cobra_gpu.methods.cobra.effects import Correction
from cobra_gpu.methods.eigen import lanczos
from cobra_gpu.methods.pca import Components

ONE_PASS_GENES = 6_000  # up to here, the covariance is worth its memory: it takes one pass instead of tens


def corrected_components(matrix: Matrix, correction: Correction, n_comps: int) -> tuple[Array, Components]:
    """The cells' scores, and the components."""
    backend, xp = matrix.backend, matrix.backend.xp
    (n_cells, n_genes), n_strata = matrix.shape, correction.effects.shape[0]
    stratum, weights = correction.groups, correction.weights
    matrix = matrix.cached()

    with_constant = np.column_stack([weights, np.ones(n_cells)])
    sums = matrix.group_sums(stratum, n_strata, with_constant)
    weight_sums = in_memory(weights, backend).group_sums(stratum, n_strata, with_constant)
    removed = weight_sums @ correction.effects
    mean = xp.sum(sums[:, -1, :] - removed[:, -1, :], axis=0) / n_cells
    # The means join A and E as one more row of each.
    A = xp.concat(
        [xp.reshape(sums[:, :-1, :] - removed[:, :-1, :] / 2, (-1, n_genes)), mean[None, :] * (n_cells / 2)]
    )
    E = xp.concat([xp.reshape(correction.effects, (-1, n_genes)), mean[None, :]])

    if n_genes <= ONE_PASS_GENES:
        scatter, overlap = matrix.gram(), A.T @ E
        scatter -= overlap
        scatter -= overlap.T
        total = xp.linalg.trace(scatter)
        values, loadings = backend.leading_eigh(scatter, n_comps)
    else:
        total = xp.sum(matrix.group_sums(squared=True)) - 2 * xp.sum(A * E)
        with backend.iterating():
            values, loadings = lanczos(
                lambda V: matrix.gram(V) - A.T @ (E @ V) - E.T @ (A @ V), n_genes, n_comps, backend
            )

    components = Components.of(values / (n_cells - 1), loadings, float(total) / (n_cells - 1), backend)
    scores = matrix.matmul(components.loadings)
    scores -= mean @ components.loadings
    effects = backend.contiguous(correction.effects @ components.loadings)
    backend.subtract(scores, backend.asarray(stratum), backend.asarray(weights), effects, scores)
    return scores, components
