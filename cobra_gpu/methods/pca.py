"""Principal components from products with the covariance, so that sparse data is never centred or made dense."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.eigen import subspace_iteration

SPARE_VECTORS = 10
PASSES = 5
CANCELLATION = 1e-12  # a variance below this share of the mean square is rounding error


@dataclass(frozen=True)
class Components:
    loadings: Array  # genes x components, on the backend; each one's largest entry is positive
    variances: NDArray[np.float64]  # largest first
    total_variance: float

    @classmethod
    def of(cls, values: Array, vectors: Array, total_variance: float, backend: Backend) -> "Components":
        """From eigenvalues, largest first, and eigenvectors as columns, whose signs a solver leaves open."""
        xp = backend.xp
        # The margin lets the positive entry win where two are equally large, as for opposite genes.
        flipped = -xp.min(vectors, axis=0) > xp.max(vectors, axis=0) * (1 + 1e-9)
        variances = np.maximum(backend.to_host(values), 0.0)
        return cls(xp.where(flipped, -vectors, vectors), variances, total_variance)

    def first(self, count: int) -> "Components":
        count = min(count, len(self.variances))
        return Components(self.loadings[:, :count], self.variances[:count], self.total_variance)


def pca(
    matrix: Matrix,
    count: int,
    rng: np.random.Generator,
    groups: NDArray[np.int64] | None = None,
    passes: int = PASSES,
) -> Components:
    """Up to `count` components, of the variation within `groups` (codes from 0 up) if those are given.

    The scores are ``matrix.matmul(loadings)``, less their mean. Directions without variance are left out, since
    rounding would decide them; a constant matrix gets one component of zeros.
    """
    backend, xp, (n_cells, n_genes) = matrix.backend, matrix.backend.xp, matrix.shape
    sizes = np.array([n_cells]) if groups is None else np.bincount(groups)
    squares = matrix.group_sums(squared=True)
    matrix.require_finite(squares)
    between = matrix.group_sums(groups, len(sizes))[:, 0, :] / backend.asarray(np.sqrt(sizes)[:, None])
    freedom = max(n_cells - len(sizes), 1)

    def times(vectors: Array) -> Array:
        return (matrix.gram(vectors) - between.T @ (between @ vectors)) / freedom

    mean_square = float(xp.sum(squares)) / freedom
    total = max(mean_square - float(xp.sum(between**2)) / freedom, 0.0)
    probes = backend.asarray(rng.standard_normal((n_genes, min(count + SPARE_VECTORS, n_genes))))
    components = Components.of(*subspace_iteration(times, probes, passes, backend), total, backend).first(
        count
    )
    if rank := int(np.sum(components.variances > CANCELLATION * mean_square)):
        return components.first(rank)
    return Components(backend.zeros((n_genes, 1)), np.zeros(1), 0.0)


def elbow(variances: NDArray[Any], least: int = 5) -> int:
    """The number of components up to the variance that lies farthest from the chord through the first and last."""
    chord = np.linspace(variances[0], variances[-1], len(variances))
    return min(max(int(np.argmax(np.abs(chord - variances))) + 1, least), len(variances))
