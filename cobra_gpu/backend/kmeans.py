"""K-means engines behind one function.

Every engine starts from the same centres, drawn on the host, and works in float64. Their rules for stopping
differ, so Lloyd's algorithm on the array API finishes each answer: the result is a fixed point whichever ran.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend.blocks import Array
from cobra_gpu.backend.interface import Backend

Engine: TypeAlias = Callable[[Array, Array], Array]
"""From points and initial centres to better centres."""

MOST_STEPS = 10_000  # far more than Lloyd's algorithm takes, unless rounding makes it cycle
TIE = 1e-11  # squared distances that differ by less than this share of the points' squares count as equal


@dataclass(frozen=True)
class Clusters:
    labels: NDArray[np.int64]  # on the host
    centres: Array


def kmeans(points: Array, centres: NDArray[Any], backend: Backend, engine: Engine | None = None) -> Clusters:
    """Cluster float64 points on the backend, from initial centres on the host."""
    start = backend.asarray(centres, "float64")
    if len(centres) > 1:
        backend.synchronize()  # cuML works on a stream of its own, which does not wait for the caller's
        start = (engine or _engine_for(backend))(points, start)
    return lloyd(points, start, backend)


def seeds(points: NDArray[Any], count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Greedy k-means++ centres, or fewer than `count` if there are fewer distinct points."""
    draws, chosen = rng.random((count, 2 + int(np.log(count)))), [int(rng.integers(len(points)))]
    centred = points - points.mean(axis=0)
    squares = np.sum(centred**2, axis=1)
    zero = TIE * np.mean(np.sum(points**2, axis=1))

    def distances(index: Any) -> NDArray[np.float64]:
        return squares[index, None] + squares - 2 * centred[index] @ centred.T

    nearest = distances(chosen)[0]
    for draw in draws[1:]:
        mass = np.cumsum(np.where(nearest > zero, nearest, 0.0))
        if mass[-1] == 0:
            break
        candidates = np.searchsorted(mass, draw * mass[-1], side="right")
        trials = np.minimum(nearest, distances(candidates))
        costs = trials.sum(axis=1)
        best = np.argmax(costs <= costs.min() + zero * len(points))  # two lone neighbours tie exactly
        chosen.append(candidates[best])
        nearest = trials[best]
    return points[chosen]


def lloyd(points: Array, centres: Array, backend: Backend) -> Clusters:
    """Iterate until no label changes."""
    xp = backend.xp
    labels = nearest_centre(points, centres, xp)
    for _ in range(MOST_STEPS):
        members = indicators(labels, centres.shape[0], backend)
        sizes = backend.to_host(xp.sum(members, axis=0))
        if not sizes.all():
            members = indicators(_refilled(points, centres, labels, sizes, backend), len(sizes), backend)
        counts = xp.sum(members, axis=0)[:, None]
        centres = xp.where(counts > 0, members.T @ points / xp.clip(counts, min=1.0), centres)
        previous, labels = labels, nearest_centre(points, centres, xp)
        if xp.all(labels == previous):
            break
    return Clusters(backend.to_host(labels).astype(np.int64), centres)


def nearest_centre(points: Array, centres: Array, xp: Any) -> Array:
    return xp.argmin(xp.sum(centres**2, axis=1) + points @ (-2 * centres.T), axis=1)


def squared_distances(points: Array, others: Array, xp: Any) -> Array:
    """Points x others. Rounding may leave a zero slightly negative."""
    return xp.sum(points**2, axis=1)[:, None] + (xp.sum(others**2, axis=1) + points @ (-2 * others.T))


def indicators(labels: Array, count: int, backend: Backend) -> Array:
    """Points x clusters, 1 for a member."""
    xp = backend.xp
    return xp.astype(labels[:, None] == xp.arange(count, device=backend.device), xp.float64)


def scikit_learn(points: Array, centres: Array) -> Array:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # about duplicate points
        return KMeans(len(centres), init=centres, n_init=1, tol=0).fit(points).cluster_centers_


def cuml(points: Array, centres: Array) -> Array:
    """Written against the source of cuML 26.10, and never run. It refuses a tolerance of 0."""
    engine = _cuml_kmeans()(n_clusters=len(centres), init=centres, n_init=1, tol=1e-20, output_type="cupy")
    return engine.fit(points).cluster_centers_


def unaided(points: Array, centres: Array) -> Array:
    """Leaves all the work to `lloyd`."""
    return centres


def _engine_for(backend: Backend) -> Engine:
    if backend.name == "cpu":
        return scikit_learn
    return cuml if "cupy" in backend.xp.__name__ and find_spec("cuml") else unaided


@cache
def _cuml_kmeans() -> Any:
    import cupy

    allocator = cupy.cuda.get_allocator()
    try:
        from cuml.cluster import KMeans
    finally:
        cupy.cuda.set_allocator(allocator)  # the import replaces it for the whole process
    return KMeans


def _refilled(points: Array, centres: Array, labels: Array, sizes: NDArray[Any], backend: Backend) -> Array:
    """scikit-learn's rule: the empty clusters take the points that lie farthest from their centres."""
    xp, empty = backend.xp, np.flatnonzero(sizes == 0)
    distances = backend.to_host(xp.sum((points - xp.take(centres, labels, axis=0)) ** 2, axis=1))
    if distances.max() <= TIE * float(xp.max(points**2)):
        return labels
    moved = backend.to_host(labels).copy()
    moved[np.argpartition(distances, -len(empty))[: -len(empty) - 1 : -1]] = empty
    return backend.asarray(moved)
