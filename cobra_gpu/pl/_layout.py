"""Two coordinates per cell that keep neighbours together."""

import warnings
from importlib.util import find_spec
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from cobra_gpu.methods.settings import require_choice

type Layout = Literal["auto", "umap", "quick", "pca"]

AXES = {"umap": "UMAP", "quick": "Neighbour layout", "pca": "PC"}
NEIGHBOURS = 15
EPOCHS = 200
STRANGERS = 20
"""The random cells that push each cell away in each epoch."""


def has_umap() -> bool:
    return find_spec("umap") is not None


def choose_layout(layout: Layout, n_cells: int) -> Layout:
    require_choice("layout", layout, Layout)
    if layout == "umap" and not has_umap():
        raise ValueError("layout='umap' needs the package umap-learn, which is not installed.")
    if n_cells <= 2 * NEIGHBOURS:
        return "pca"
    return layout if layout != "auto" else "umap" if has_umap() else "quick"


def lay_out(points: NDArray[np.float64], layout: Layout) -> NDArray[np.float64]:
    """Cells x 2, from principal components. Both neighbour layouts start from the first two."""
    start = np.pad(points, [(0, 0), (0, 1)])[:, :2]
    if layout == "pca":
        return start
    start = 10 * start / (np.abs(start).max() or 1)
    distances, nearest = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(points).kneighbors(points)
    if layout == "quick":
        return _by_forces(start, nearest[:, 1:])
    with warnings.catch_warnings(action="ignore"):  # about threads, and that new cells cannot be added
        from umap.umap_ import UMAP

        model = UMAP(
            min_dist=0.4, init=start, n_epochs=EPOCHS, precomputed_knn=(nearest, distances), random_state=0
        )
        return model.fit_transform(points)


def _by_forces(start: NDArray[np.float64], nearest: NDArray[np.int64]) -> NDArray[np.float64]:
    """Neighbours attract and random cells repel, as in LargeVis and UMAP, but all cells move at once."""
    rng, n_cells = np.random.default_rng(0), len(start)
    places = np.array(start.T + rng.normal(0, 1e-3, start.T.shape), np.float32, order="C")
    ends = np.ascontiguousarray(nearest.T)
    links = len(ends) + np.bincount(ends.ravel(), minlength=n_cells)
    for rate in np.linspace(3, 0, EPOCHS, endpoint=False, dtype=np.float32):
        pulls = places.take(ends, axis=1) - places[:, None]
        pulls /= 1 + np.sum(pulls**2, axis=0)
        pushes = places[:, None] - places.take(rng.integers(n_cells, size=(STRANGERS, n_cells)), axis=1)
        squares = np.sum(pushes**2, axis=0)
        pushes /= (0.1 + squares) * (1 + squares)
        pulled = pulls.sum(axis=1) - [np.bincount(ends.ravel(), axis.ravel(), n_cells) for axis in pulls]
        places += rate * (pulled / links + 2 * pushes.mean(axis=1))
    return places.T.astype(np.float64)
