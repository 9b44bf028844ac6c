"""Rousseeuw's silhouette width."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.backend.kmeans import indicators, squared_distances

TILE_VALUES = 1 << 18


def silhouettes(points: Array, labels: NDArray[Any], backend: Backend) -> NDArray[np.float64]:
    """Each point's width, which is 0 if it is alone in its cluster or there is no other cluster.

    The time is quadratic in the points, so give it a sample. They are float64 rows on the backend.
    """
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return np.zeros(len(codes))
    totals, own = _total_distances(points, codes, backend), (np.arange(len(codes)), codes)
    within = totals[own] / np.maximum(sizes[codes] - 1, 1)
    totals[own] = np.inf
    nearest = (totals / sizes).min(axis=1)
    larger = np.maximum(within, nearest)
    return np.divide(
        nearest - within, larger, out=np.zeros(len(codes)), where=(sizes[codes] > 1) & (larger > 0)
    )


def _total_distances(points: Array, codes: NDArray[Any], backend: Backend) -> NDArray[np.float64]:
    """Points x clusters: the sum of the distances to the cluster's members."""
    xp, n_points = backend.xp, len(codes)
    points = points - xp.mean(points, axis=0)
    members = indicators(backend.asarray(codes, "int64"), int(codes.max()) + 1, backend)
    # A square root would magnify the rounding error in a point's distance to itself or to a duplicate.
    zero = 1e-13 * xp.sum(points**2, axis=1, keepdims=True)
    height, totals = max(1, TILE_VALUES // n_points), []
    for start in range(0, n_points, height):
        rows = slice(start, min(start + height, n_points))
        squares = squared_distances(points[rows, :], points, xp)
        totals.append(xp.sqrt(xp.where(squares > zero[rows, :], squares, 0.0)) @ members)
    return backend.to_host(xp.concat(totals))
