"""Scores of an embedding: how far its cells are mixed by batch, and set apart by type."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import check_array

from cobra_gpu.backend import cpu
from cobra_gpu.backend.kmeans import kmeans, seeds
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.metadata import cross
from cobra_gpu.methods.settings import Seed
from cobra_gpu.methods.silhouette import silhouettes
from cobra_gpu.metrics._groups import members_of

MAX_CELLS = 5000
STARTS = 10


def asw(embedding: ArrayLike, labels: ArrayLike, *, max_cells: int = MAX_CELLS, rng: Seed = 0) -> float:
    """The average silhouette width of the labels (2.4.1), from -1 to 1. Higher means better separated.

    Parameters
    ----------
    embedding
        Cells x dimensions, dense and on the host.
    labels
        Each cell's type or condition.
    max_cells, rng
        The time is quadratic, so above this many cells a sample is drawn, with this seed.

    Returns
    -------
    scikit-learn's ``silhouette_score``, or NaN if there is one label. scIB reports ``(asw + 1) / 2``.
    """
    points, (codes,) = _checked(embedding, labels=labels)
    cells = sample(len(points), max_cells, rng)
    return float(silhouettes(points[cells], codes[cells], cpu()).mean()) if np.ptp(codes[cells]) else np.nan


def batch_asw(
    embedding: ArrayLike,
    batch: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    max_cells: int = MAX_CELLS,
    rng: Seed = 0,
) -> float:
    """The mean size of the batches' silhouette widths within each group (2.4.1). 0 is mixed, and 1 is apart.

    Parameters
    ----------
    embedding
        Cells x dimensions, dense and on the host.
    batch, groups
        Each cell's batch, and its type or condition. Every group counts equally. One that lies in a single batch,
        or has no two cells in the same batch, is left out.
    max_cells, rng
        Above this many cells in a group a sample is drawn, with this seed.

    Returns
    -------
    The score, or NaN if no group counts. scIB reports ``1 - batch_asw``.
    """
    points, (batches, within) = _checked(embedding, batch=batch, groups=groups)
    rng = np.random.default_rng(rng)
    scores = []
    for members in members_of(within):
        cells = members[sample(len(members), max_cells, rng)]
        if 1 < len(np.unique(batches[cells])) < len(cells):
            scores.append(np.abs(silhouettes(points[cells], batches[cells], cpu())).mean())
    return float(np.mean(scores)) if scores else np.nan


def pcr(embedding: ArrayLike, batch: ArrayLike, groups: ArrayLike | None = None) -> float:
    """Principal component regression (2.4.2): the share of an embedding's variance that the batches explain.

    That is the mean of the components' R² on the batch, each weighted by its variance.

    Parameters
    ----------
    embedding
        Cells x principal components, dense and on the host. The paper uses 50.
    batch
        Each cell's batch.
    groups
        Each cell's type. With it, the share is of the variance within the types, and each type has its own batch
        effects. Batches that differ only in their mix of types then score near 0.

    Returns
    -------
    The share, from 0 to 1, or NaN if there is no variance.
    """
    points, (batches, within) = _checked(embedding, batch=batch, groups=groups)
    total = _squares_within(points, within)
    return max(0.0, 1 - _squares_within(points, cross(within, batches)) / total) if total else np.nan


def ari(embedding: ArrayLike, labels: ArrayLike, *, max_cells: int = MAX_CELLS, rng: Seed = 0) -> float:
    """The adjusted Rand index between the labels and as many K-means clusters, from the best of ten starts.

    Parameters
    ----------
    embedding
        Cells x dimensions, dense and on the host.
    labels
        Each cell's type.
    max_cells, rng
        Above this many cells a sample is drawn. The seed also sets the starts.

    Returns
    -------
    1 if the clusters are the labels, about 0 if they are unrelated, and NaN if there is one label.
    """
    points, (codes,) = _checked(embedding, labels=labels)
    rng = np.random.default_rng(rng)
    cells = sample(len(points), max_cells, rng)
    points, codes = points[cells], codes[cells]
    if (count := len(np.unique(codes))) < 2:
        return np.nan
    fits = [kmeans(points, seeds(points, count, rng), cpu()).labels for _ in range(STARTS)]
    return float(
        adjusted_rand_score(codes, min(fits, key=lambda clusters: _squares_within(points, clusters)))
    )


def sample(n_cells: int, max_cells: int, rng: Seed) -> NDArray[np.int64]:
    """Ascending positions: all, or a uniform sample."""
    if max_cells < 2:
        raise ValueError(f"max_cells= must be at least 2, not {max_cells}.")
    if n_cells <= max_cells:
        return np.arange(n_cells)
    return np.sort(np.random.default_rng(rng).choice(n_cells, max_cells, replace=False))


def _squares_within(points: NDArray[np.float64], codes: NDArray[Any]) -> float:
    return float(np.sum((points - pd.DataFrame(points).groupby(codes).transform("mean").to_numpy()) ** 2))


def _checked(embedding: ArrayLike, **columns: Any) -> tuple[NDArray[np.float64], list[NDArray[np.int64]]]:
    """The points, and each column as codes. A column that is None has one level."""
    points = check_array(embedding, dtype=np.float64, order="C", input_name="embedding")
    factors = [Factor.of(name, np.zeros(len(points)) if v is None else v) for name, v in columns.items()]
    for factor in factors:
        if len(factor) != len(points):
            raise ValueError(
                f"{factor.name!r} has {len(factor):,} values, but there are {len(points):,} cells."
            )
    return points, [factor.codes for factor in factors]
