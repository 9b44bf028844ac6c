"""Whether a query's populations resemble the reference types that they were given.

A type that the reference lacks differs mostly outside the reference's components, and one cell is too noisy to
show it. So the query is clustered by itself, and each cluster's mean profile is correlated with that of its type.
A batch effect lowers that correlation too, and more for some types. So a population is new if it correlates much
less than the query's best match to the same type does, by the standard of the distances between the known types.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.pca import pca
from cobra_gpu.methods.transfer.atlas import Atlas, cluster, moments

N_PCS, MOST_POPULATIONS = 20, 40
ONE_TYPE = 0.4, 0.1  # what `_between_types` gives for blood cells
WIDTH = 0.12  # of the soft weights, in squared distances between points of length under 1


@dataclass(frozen=True)
class QueryClusters:
    """Soft clusters of a query, in its own principal components."""

    loadings: NDArray[np.float64]
    middle: NDArray[np.float64]
    scale: float
    centres: NDArray[np.float64]

    @classmethod
    def of(cls, sample: Matrix, rng: np.random.Generator) -> Self:
        loadings = sample.backend.to_host(pca(sample, N_PCS, rng, passes=3).loadings)
        scores = sample.backend.to_host(sample.matmul(loadings))
        middle, scale = scores.mean(axis=0), 0.3 * scores.var(axis=0).sum() or 1.0
        points = _shrunk(scores[:: -(-len(scores) // 3000)] - middle, scale)
        labels = cluster(points, int(np.clip(np.sqrt(len(scores) / 1.5), 3, MOST_POPULATIONS)), rng)
        members = np.eye(labels.max() + 1)[labels]
        return cls(loadings, middle, scale, members.T @ points / members.sum(axis=0)[:, None])

    def weights(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Cells x populations."""
        points = _shrunk(scores - self.middle, self.scale)
        closeness = 2 * points @ self.centres.T - np.sum(self.centres**2, axis=1)
        return softmax(closeness / WIDTH, axis=1)


@dataclass(frozen=True)
class Profiles:
    means: NDArray[np.float64]  # groups x genes
    noise: NDArray[np.float64]  # their variances

    @classmethod
    def pooled(cls, weights: NDArray[np.float64], atlas: Atlas) -> Self:
        """Weighted means of the reference's clusters."""
        shares = weights / weights.sum(axis=1, keepdims=True)
        return cls(shares @ atlas.profiles, shares**2 @ atlas.noise)

    def standardized(self, genes: NDArray[np.float64]) -> NDArray[np.float64]:
        """Rows whose products are correlations over the weighted genes, as they would be without the noise."""
        centred = self.means - (self.means @ genes)[:, None]
        variances = centred**2 @ genes
        signal = np.maximum(variances - self.noise @ genes, 0.3 * variances)
        return centred * np.sqrt(genes / (signal[:, None] + 1e-200))


def novelty_terms(
    sample: Matrix,
    weights: NDArray[np.float64],
    probabilities: NDArray[np.float64],
    depth: float,
    atlas: Atlas,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each population's dissimilarity from its type, and the most that is expected of a known one.

    `weights` and `probabilities` are the sample's, over its populations and over the reference's clusters.
    """
    sizes, means, noise = moments(sample, weights)
    matches = weights.T @ probabilities
    types = np.argmax(matches @ atlas.membership, axis=1)
    seen = Profiles(means, noise)
    known = Profiles.pooled((matches + 1e-300) * atlas.membership.T[types], atlas)

    def dissimilarity(genes: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.maximum(1 - np.vecdot(seen.standardized(genes), known.standardized(genes)), 0)

    # The best-matched populations show which genes have a batch effect, and those genes count less.
    plain = dissimilarity(np.full(means.shape[1], 1 / means.shape[1]))
    trust = sizes / np.maximum(plain, max(np.quantile(weights @ plain, 0.25), 1e-3)) ** 2
    effects = (trust @ (means - depth * known.means) / trust.sum()) ** 2
    genes = 1 / (1 + effects / (effects.mean() + 1e-200))
    found = dissimilarity(genes := genes / genes.sum())

    chance = (noise + known.noise) @ genes / (known.means.var(axis=1) + 1e-200) / 3
    best = np.argmin(np.where(types[:, None] == types, found + chance, np.inf), axis=1)
    farthest, nearest = _between_types(atlas, genes)
    usual = np.minimum(np.maximum(found[best], np.quantile(weights @ found, 0.25)), farthest / 2)
    return found, 1.5 * usual + nearest / 4 + chance


def _between_types(atlas: Atlas, genes: NDArray[np.float64]) -> tuple[float, float]:
    """The largest dissimilarity of two of the reference's types, and the median one of a type and its nearest."""
    if len(atlas.types) == 1:
        return ONE_TYPE
    rows = Profiles.pooled(atlas.membership.T * atlas.sizes, atlas).standardized(genes)
    apart = np.maximum(1 - rows @ rows.T, 1e-3)[~np.eye(len(rows), dtype=bool)].reshape(len(rows), -1)
    return float(apart.max()), float(np.median(apart.min(axis=1)))


def _shrunk(points: NDArray[np.float64], scale: float) -> NDArray[np.float64]:
    """Shrink large norms: ``x / sqrt(norm(x)² + scale)``. Outliers would otherwise get clusters to themselves."""
    return points / np.sqrt(np.sum(points**2, axis=1, keepdims=True) + scale)
