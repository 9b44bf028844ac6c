"""K-means engines behind one function.

Every engine starts from the same centres, drawn on the host, and works in float64. Their rules for stopping
differ, so Lloyd's algorithm on the array API finishes each answer: the result is a fixed point whichever ran.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend.blocks import Array
from cobra_gpu.backend.interface import Backend

type Engine = Callable[[Array, Array], Array]
"""From points and initial centres to better centres."""

MOST_STEPS = 10_000  # far more than Lloyd's algorithm takes, unless rounding makes it cycle
FIRST_RUN = 16  # steps before a GPU's first look
TIE = 1e-11  # squared distances that differ by less than this share of the points' squares count as equal


@dataclass(frozen=True)
class Clusters:
    labels: NDArray[np.int64]  # on the host
    centres: Array


def kmeans(points: Array, centres: NDArray[Any], backend: Backend, engine: Engine | None = None) -> Clusters:
    """Cluster float64 points on the backend, from initial centres on the host."""
    start = backend.asarray(centres, "float64")
    if len(centres) > 1:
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
    """Iterate until no label changes.

    A step at the fixed point changes nothing, so a GPU takes ever more steps between two looks, each of which is
    a wait. If a cluster has emptied on the way, those steps are taken again, one at a time.
    """
    xp, count, labels = backend.xp, centres.shape[0], nearest_centre(points, centres, backend.xp)
    run, n_steps, n_single = FIRST_RUN, 0, MOST_STEPS if backend.is_host else 0
    while n_steps < MOST_STEPS:
        length = 1 if n_steps < n_single else run
        new_centres, new_labels, smallest = centres, labels, backend.zeros((1,)) + 1.0
        for _ in range(length):
            previous = new_labels
            new_centres, new_labels, sizes = _step(points, new_centres, previous, count, backend)
            smallest = xp.minimum(smallest, xp.min(sizes))
        seen = backend.to_host(
            xp.concat([xp.astype(each, xp.int64) for each in (smallest, previous, new_labels)])
        )
        before, after = seen[1:].reshape(2, -1)
        if not seen[0] and length > 1:
            n_single = n_steps + length
            continue
        if not seen[0]:
            refilled = _refilled(points, centres, before, backend)
            new_centres, new_labels, _ = _step(points, centres, refilled, count, backend)
            after = backend.to_host(new_labels).astype(np.int64)
        centres, labels, n_steps, run = new_centres, new_labels, n_steps + length, max(run, 2 * length)
        if np.array_equal(before, after):
            break
    return Clusters(after, centres)


def _step(
    points: Array, centres: Array, labels: Array, count: int, backend: Backend
) -> tuple[Array, Array, Array]:
    """The centres of the clusters, the labels that those give, and the clusters' sizes."""
    xp, members = backend.xp, indicators(labels, count, backend)
    sizes = xp.sum(members, axis=0)[:, None]
    centres = xp.where(sizes > 0, members.T @ points / xp.where(sizes > 0, sizes, 1.0), centres)
    return centres, nearest_centre(points, centres, xp), sizes


def nearest_centre(points: Array, centres: Array, xp: Any) -> Array:
    return xp.argmin(xp.sum(centres**2, axis=1) + points @ (-2 * centres.T), axis=1)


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
    """cuML's centres, or the given ones if it fails. Written against the source of cuML 26.10, and never run on it."""
    import cupy

    try:
        allocator = cupy.cuda.get_allocator()
        cupy.cuda.set_allocator(allocator)  # inside `using_allocator` this raises, and so would the import
        try:
            from cuml.cluster import KMeans
        finally:
            cupy.cuda.set_allocator(allocator)  # the import replaces it for the whole process
        cupy.cuda.get_current_stream().synchronize()  # cuML's own stream does not wait for the caller's
        # cuML refuses a tolerance of 0.
        engine = KMeans(n_clusters=len(centres), init=centres, n_init=1, tol=1e-20, output_type="cupy")
        return engine.fit(points).cluster_centers_
    except Exception as error:  # a broken installation can fail in any way
        logging.getLogger("cobra_gpu").info("K-means runs without cuML, which failed: %r", error)
        return centres


def unaided(points: Array, centres: Array) -> Array:
    """Leaves all the work to `lloyd`."""
    return centres


def _engine_for(backend: Backend) -> Engine:
    if backend.is_host:
        return scikit_learn
    return cuml if backend.name == "cuda" and find_spec("cuml") else unaided


def _refilled(points: Array, centres: Array, labels: NDArray[np.int64], backend: Backend) -> Array:
    """scikit-learn's rule: the empty clusters take the points that lie farthest from their centres."""
    xp, empty = backend.xp, np.setdiff1d(np.arange(centres.shape[0]), labels)
    own = xp.take(centres, backend.asarray(labels), axis=0)
    distances, moved = backend.to_host(xp.sum((points - own) ** 2, axis=1)), labels.copy()
    if distances.max() > TIE * float(xp.max(points**2)):
        moved[np.argpartition(distances, -len(empty))[: -len(empty) - 1 : -1]] = empty
    return backend.asarray(moved)
