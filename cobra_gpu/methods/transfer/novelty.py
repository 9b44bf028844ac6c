"""Whether a query's populations resemble the reference types that they were given.

A type that the reference lacks differs mostly outside the reference's components, and one cell is too noisy to
show it. So the query is clustered by itself, and each cluster's mean profile is correlated with that of its type.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.pca import pca
from cobra_gpu.methods.transfer.atlas import Atlas, cluster, moments

N_PCS, MOST_POPULATIONS = 20, 40
WIDTH = 0.12  # of the soft weights, in squared distances between points of length under 1


@dataclass(frozen=True)
class Populations:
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
        closeness = 2 * _shrunk(scores - self.middle, self.scale) @ self.centres.T - np.sum(
            self.centres**2, axis=1
        )
        return softmax(closeness / WIDTH, axis=1)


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
    matches = (matches + 1e-300) * atlas.membership.T[np.argmax(matches @ atlas.membership, axis=1)]
    expected, expected_noise = _pooled(matches, atlas)
    plain = _dissimilarity(means, expected, noise, expected_noise)
    # The best-matched populations show the batch effect. Only half is taken off, since they too may be new.
    trust = sizes / np.maximum(plain, max(np.quantile(weights @ plain, 0.25), 1e-3)) ** 2
    offset = trust @ (means - depth * expected) / trust.sum()
    found = np.maximum(_dissimilarity(means - offset / 2, expected, noise, expected_noise), 0)

    types, type_noise = _pooled(atlas.membership.T * atlas.sizes, atlas)
    apart = np.array(
        [
            _dissimilarity(types, one, type_noise, spread)
            for one, spread in zip(types, type_noise, strict=True)
        ]
    )
    usual, nearest = np.quantile(weights @ found, 0.25), 0.1  # with one type, a usual distance between two
    if len(types) > 1:
        usual, nearest = (
            min(usual, apart.max() / 2),
            np.median(np.min(apart + np.diag([np.inf] * len(types)), axis=1)),
        )
    chance = (noise + expected_noise) / (expected.var(axis=1) + 1e-300)
    return found, 2 * usual + (max(nearest, 1e-3) + chance) / 3


def _pooled(weights: NDArray[np.float64], atlas: Atlas) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weighted means of the reference's profiles, and their noise."""
    shares = weights / weights.sum(axis=1, keepdims=True)
    return shares @ atlas.profiles, shares**2 @ atlas.noise


def _dissimilarity(
    first: NDArray[Any], second: NDArray[Any], first_noise: Any, second_noise: Any
) -> NDArray[Any]:
    """One minus the correlation over the genes, as it would be without the profiles' sampling noise."""
    first, second = (each - each.mean(axis=-1, keepdims=True) for each in (first, second))
    variances = [np.mean(each**2, axis=-1) for each in (first, second)]
    signal = [
        np.maximum(v - noise, 0.3 * v)
        for v, noise in zip(variances, (first_noise, second_noise), strict=True)
    ]
    return 1 - np.mean(first * second, axis=-1) / np.sqrt(signal[0] * signal[1] + 1e-300)


def _shrunk(points: NDArray[np.float64], scale: float) -> NDArray[np.float64]:
    """Shrink large norms: ``x / sqrt(norm(x)² + scale)``. Outliers would otherwise get clusters to themselves."""
    return points / np.sqrt(np.sum(points**2, axis=1, keepdims=True) + scale)
