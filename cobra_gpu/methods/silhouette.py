"""Rousseeuw's silhouette width."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.backend.kmeans import indicators

TILE = 256
"""The side of a tile of distances, which then stays in a core's cache."""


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
    """Points x clusters: the sum of the distances to the cluster's members.

    Each distance is computed once, for both of its points. These are sorted, so a tile meets few clusters.
    """
    xp, order = backend.xp, np.argsort(codes, kind="stable")
    points = xp.take(points - xp.mean(points, axis=0), backend.asarray(order, "int64"), axis=0)
    # Slightly too small, since a square root would magnify the rounding error in the distance to a duplicate.
    squares = (1 - 1e-13) * xp.sum(points**2, axis=1, keepdims=True)
    left = xp.concat([points, squares, xp.ones_like(squares)], axis=1)
    right = xp.concat([-2 * points, xp.ones_like(squares), squares], axis=1)
    tiles = []
    for start in range(0, len(codes), TILE):
        rows = slice(start, min(start + TILE, len(codes)))
        first, last = codes[order[rows]][[0, -1]].tolist()
        members = indicators(backend.asarray(codes[order[rows]] - first, "int64"), last - first + 1, backend)
        tiles.append((rows, slice(first, last + 1), members))
    totals, zeros = backend.zeros((len(codes), int(codes.max()) + 1)), backend.zeros((TILE, TILE))
    for done, (rows, row_clusters, row_members) in enumerate(tiles):
        for columns, clusters, members in tiles[done:]:
            tile = left[rows, :] @ right[columns, :].T
            tile = xp.sqrt(xp.maximum(tile, zeros[: tile.shape[0], : tile.shape[1]]))
            totals[rows, clusters] += tile @ members
            if columns != rows:
                totals[columns, row_clusters] += tile.T @ row_members
    return backend.to_host(totals)[np.argsort(order)]
