"""The exact PCA of the corrected matrix, which is never formed.

The corrected matrix is ``Y = X - W E``, where ``E`` is the table of effects and ``W`` holds each cell's weights in
its stratum's columns. With the means ``μ``,

    Y'Y - n μ μ' = X'X - A'E - E'A - n μ μ',    A = W'X - W'W E / 2,

so only ``X'X`` touches the data, which stays sparse.
"""

import numpy as np

from cobra_gpu.backend import Array, SparseWeights
from cobra_gpu.backend.blocks import map_arrays
from cobra_gpu.matrices import Matrix, in_memory
from cobra_gpu.methods.cobra.effects import Correction
from cobra_gpu.methods.eigen import lanczos
from cobra_gpu.methods.pca import Components

ONE_PASS_GENES = 6_000  # up to here, the covariance is worth its memory: it takes one pass instead of tens


def corrected_components(matrix: Matrix, correction: Correction, n_comps: int) -> tuple[Array, Components]:
    """The cells' scores, and the components."""
    backend, xp = matrix.backend, matrix.backend.xp
    n_cells, n_genes = matrix.shape
    matrix = matrix.cached()

    sums, weight_sums = _weighted_sums(matrix, correction)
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
    weights = map_arrays(backend.asarray, correction.weights)
    backend.subtract(scores, backend.asarray(correction.groups), weights, effects, scores)
    return scores, components


def _weighted_sums(matrix: Matrix, correction: Correction) -> tuple[Array, Array]:
    """``W'X`` and ``W'W`` for each group, each with a last row of plain sums."""
    backend, xp, weights, groups = matrix.backend, matrix.backend.xp, correction.weights, correction.groups
    n_groups, width, _ = correction.effects.shape
    if not isinstance(weights, SparseWeights):
        dense = np.column_stack([weights, np.ones(len(groups))])
        return matrix.group_sums(groups, n_groups, dense), in_memory(weights, backend).group_sums(
            groups, n_groups, dense
        )
    columns = xp.concat([weights.columns, backend.zeros((len(groups), 1), "int32") + width], axis=1)
    values = xp.concat([weights.values, backend.zeros((len(groups), 1)) + 1.0], axis=1)
    products, first = backend.zeros((n_groups * (width + 1), width, 1)), backend.asarray(groups) * (width + 1)
    for entry in range(columns.shape[1]):
        rows = first + xp.astype(columns[:, entry], xp.int64)
        backend.add_sums(backend.contiguous(values[:, entry : entry + 1]), rows, weights, False, products)
    sums = matrix.group_sums(groups, n_groups, SparseWeights(columns, values, width + 1))
    return sums, xp.reshape(products, (n_groups, width + 1, width))
