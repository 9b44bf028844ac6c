"""From scores on the device to small tables on the host, and back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend


def sums_by(
    points: Array, labels: NDArray[Any], count: int, backend: Backend, weights: Array | None = None
) -> NDArray[np.float64]:
    """Labels x weights x components."""
    weights = backend.zeros((len(labels), 1)) + 1.0 if weights is None else weights
    sums = backend.zeros((count, weights.shape[1], points.shape[1]))
    points, weights = backend.contiguous(points), backend.contiguous(weights)
    backend.add_sums(points, backend.asarray(labels, "int64"), weights, False, sums)
    return backend.to_host(sums)


def means_by(points: Array, labels: NDArray[Any], backend: Backend, count: int = 0) -> NDArray[np.float64]:
    """Labels x components, with zeros for a label that no cell has."""
    sizes = np.bincount(labels, minlength=count)
    return sums_by(points, labels, len(sizes), backend)[:, 0] / np.maximum(sizes, 1)[:, None]


def scatters_by(
    points: Array, labels: NDArray[Any], means: NDArray[Any], backend: Backend
) -> NDArray[np.float64]:
    """Labels x components x components: the sums of the outer products of the deviations from the means."""
    deviations = minus(points, means, labels, backend)
    return sums_by(deviations, labels, len(means), backend, deviations)


def cross_counts(groups: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.float64]:
    """Groups x labels."""
    shape = groups.max() + 1, labels.max() + 1
    return np.bincount(groups * shape[1] + labels, minlength=shape[0] * shape[1]).reshape(shape).astype(float)


def cross_means(points: Array, groups: NDArray[Any], labels: NDArray[Any], backend: Backend) -> NDArray[Any]:
    """Groups x labels x components."""
    shape = int(groups.max()) + 1, int(labels.max()) + 1
    return means_by(points, groups * shape[1] + labels, backend, shape[0] * shape[1]).reshape(*shape, -1)


def minus(points: Array, table: NDArray[Any], labels: NDArray[Any], backend: Backend) -> Array:
    """``points - table[labels]``."""
    return points - backend.xp.take(backend.asarray(table), backend.asarray(labels, "int64"), axis=0)
