"""The corrected reference as a mixture of clusters, each of one cell type."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import cpu
from cobra_gpu.backend.kmeans import kmeans, seeds
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.pca import pca

N_PCS = 30
CELLS_PER_CLUSTER, MOST_CLUSTERS = 25, 8  # a type of n cells gets sqrt(n / 25) clusters


@dataclass(frozen=True)
class Atlas:
    genes: NDArray[np.int64]
    loadings: NDArray[np.float64]  # those genes x components
    covariance: NDArray[np.float64]  # of the scores, within clusters
    types: NDArray[Any]  # their names
    type_of: NDArray[np.int64]  # per cluster
    sizes: NDArray[np.float64]  # per cluster, in the sample
    profiles: NDArray[np.float64]  # clusters x genes: the means
    noise: NDArray[np.float64]  # clusters x genes: the variances of those means

    @classmethod
    def of(cls, sample: Matrix, labels: Factor, genes: NDArray[np.int64], rng: np.random.Generator) -> Self:
        """Cluster each type. `sample` holds the corrected values of these `genes`, for labelled cells."""
        loadings = sample.backend.to_host(pca(sample, N_PCS, rng).loadings)
        scores, clusters = sample.backend.to_host(sample.matmul(loadings)), np.empty(len(labels), np.int64)
        type_of: list[int] = []
        for code in range(len(labels.levels)):
            points = scores[members := labels.codes == code]
            found = cluster(points, min(round((len(points) / CELLS_PER_CLUSTER) ** 0.5), MOST_CLUSTERS), rng)
            clusters[members] = len(type_of) + found
            type_of += [code] * (found.max() + 1)
        sizes, profiles, noise = moments(sample, np.eye(len(type_of))[clusters])
        residuals = scores - (profiles @ loadings)[clusters]
        covariance = residuals.T @ residuals / max(len(scores) - len(sizes), 1)
        ridge = 1e-6 * scores.var(axis=0).sum() or 1.0  # for duplicate cells
        covariance += ridge * np.eye(len(covariance))
        return cls(genes, loadings, covariance, labels.levels, np.array(type_of), sizes, profiles, noise)

    @property
    def membership(self) -> NDArray[np.float64]:
        """Clusters x types."""
        return np.eye(len(self.types))[self.type_of]

    def for_columns(self, columns: NDArray[np.int64]) -> Self:
        """The atlas for a matrix that has each fitted gene in these columns, or -1 where it lacks one."""
        kept = columns[self.genes] >= 0
        genes = columns[self.genes[kept]]
        return replace(
            self,
            genes=genes,
            loadings=self.loadings[kept],
            profiles=self.profiles[:, kept],
            noise=self.noise[:, kept],
        )


def cluster(points: NDArray[np.float64], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Up to `count` K-means clusters, at least one, and none empty."""
    labels = kmeans(points, seeds(points, max(count, 1), rng), cpu()).labels
    return np.unique(labels, return_inverse=True)[1]


def moments(sample: Matrix, weights: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each column of cells x clusters weights: its sum, the weighted mean, and that mean's variance."""
    sizes = weights.sum(axis=0) + 1e-12
    means, squares = (
        sample.backend.to_host(sample.group_sums(weights=weights, squared=squared))[0] / sizes[:, None]
        for squared in (False, True)
    )
    within, n_cells = squares - means**2, (sizes**2 / (np.sum(weights**2, axis=0) + 1e-24))[:, None]
    # A cluster of one cell shows no variance, so each counts one more cell, of the usual variance.
    return sizes, means, (within * n_cells + np.average(within, axis=0, weights=sizes)) / n_cells**2
