"""Fine clusters, and the weights that they give a cell."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, SparseWeights, cpu

WIDTH = 0.05  # a weight falls by a factor of e with this much squared distance, in a ball of radius 1
FLOOR = 0.1  # norms are shrunk where their squares exceed this share of the mean
N_WEIGHTS = 3  # per cell
ANCHORED = 0.5  # of a labelled cell's weight; the rest follows the effects on its subtype
BARRED = -1e3  # a logit that gives a weight of exactly 0


def compressed(points: NDArray[Any]) -> NDArray[np.float64]:
    """Centre, and shrink large norms: ``x / sqrt(norm(x)² + FLOOR * mean norm²)``.

    A type's cells lie along a ray, at a distance that depends on their depth, so the direction says more.
    """
    points = points - points.mean(axis=0)
    squares = np.sum(points**2, axis=1, keepdims=True)
    return points / np.sqrt(squares + FLOOR * squares.mean() + 1e-300)


@dataclass(frozen=True)
class Clusters:
    """A cell is near a cluster if, less its batch's shift for that cluster and compressed, it is near the centre."""

    centres: NDArray[np.float64]  # clusters x components
    shifts: NDArray[np.float64]  # batches x clusters x components
    allowed: NDArray[np.bool_]  # batches x clusters
    floor: float

    def logits(self, scores: Array, batch: Array, backend: Backend) -> tuple[Array, Array]:
        """Cells x clusters: the logarithms of the weights, up to a constant, and the factors of the compression."""
        return _logits(scores, batch, self._on(backend), backend)

    def weights(self, scores: Array, batch: NDArray[np.int64], backend: Backend) -> SparseWeights:
        """Each cell's largest few weights, largest first."""
        xp, tables, batches = backend.xp, self._on(backend), backend.asarray(batch)
        height = max(1, backend.tile_values // len(self.centres) // 2)

        def tile(start: int) -> SparseWeights:
            rows = slice(start, min(start + height, len(batch)))
            return largest(_logits(scores[rows, :], batches[rows], tables, backend)[0], backend)

        tiles = backend.each(tile, range(0, len(batch), height))
        columns, values = xp.concat([t.columns for t in tiles]), xp.concat([t.values for t in tiles])
        return SparseWeights(columns, values, len(self.centres))

    def corrected(
        self, scores: NDArray[Any], batch: NDArray[np.int64]
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """The corrected scores of some cells, and their likeliest clusters, on the host."""
        weights, result = self.weights(scores, batch, cpu()), np.empty_like(scores)
        cpu().subtract(scores, batch, weights, cpu().contiguous(self.shifts), result)
        return result, weights.columns[:, 0].astype(np.int64)

    def _on(self, backend: Backend) -> list[Array]:
        """The tables of `_logits`, with which ``|z - f|²`` and ``2 (z - f)·c`` are linear in the scores z."""
        shifts, centres = self.shifts.transpose(0, 2, 1), self.centres.T
        lengths = np.sum(shifts**2, axis=1, keepdims=True) + self.floor
        tables = (
            np.concatenate([2 * shifts, -lengths], axis=1),
            centres * (2 / WIDTH),
            np.sum(shifts * centres, axis=1) * (2 / WIDTH),
            np.where(self.allowed, 0.0, BARRED) - np.sum(centres**2, axis=0) / WIDTH,
            np.array([self.floor / WIDTH]),
        )
        return [backend.asarray(table) for table in tables]


def _logits(scores: Array, batch: Array, tables: list[Array], backend: Backend) -> tuple[Array, Array]:
    expansion, centres, products, bias, floor = tables
    xp, n_cells = backend.xp, scores.shape[0]
    squares = backend.zeros((n_cells, centres.shape[1]))
    squares += xp.sum(scores * scores, axis=1, keepdims=True)
    with_constant = xp.concat([scores, backend.zeros((n_cells, 1)) + 1.0], axis=1)
    backend.subtract(squares, batch, with_constant, expansion, squares)
    factors = 1 / xp.sqrt(xp.abs(squares) + 1e-300)
    logits = scores @ centres
    logits -= xp.take(products, batch, axis=0)
    logits += floor * factors  # the point's own squared norm is 1 - floor * factors²
    logits *= factors
    logits += xp.take(bias, batch, axis=0)
    return logits, factors


def softmax(logits: Array, xp: Any) -> Array:
    weights = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    weights /= xp.sum(weights, axis=1, keepdims=True)
    return weights


def largest(logits: Array, backend: Backend) -> SparseWeights:
    """The `N_WEIGHTS` largest weights, each less the next largest, so that they change continuously with the logits."""
    xp, (n_cells, width) = backend.xp, logits.shape
    order = xp.argsort(-logits, axis=1, stable=False)[:, : min(N_WEIGHTS + 1, width)]
    starts = xp.arange(n_cells, device=backend.device)[:, None] * width
    top = xp.reshape(xp.take(xp.reshape(logits, (-1,)), xp.reshape(order + starts, (-1,))), order.shape)
    values = xp.exp(top - top[:, :1])
    if width > N_WEIGHTS:
        order, values = order[:, :-1], values[:, :-1] - values[:, -1:] * (1 - 1e-6)  # all may be equal
    values /= xp.sum(values, axis=1, keepdims=True)
    return SparseWeights(backend.asarray(order, "int32"), backend.contiguous(values), width)


@dataclass(frozen=True)
class Anchors:
    """The labels that some cells have. Each is one more column of weights, after those of the clusters.

    A labelled cell passes `ANCHORED` of its weights there, and all those of clusters that mostly have other labels.
    An unlabelled one passes `ANCHORED` times the cluster's share of cells with its commonest label, so a cluster
    of an unlabelled type keeps to itself.
    """

    names: NDArray[Any]
    label_of: NDArray[np.int64]  # per cluster
    shares: NDArray[np.float64]  # per cluster

    def weights(self, soft: SparseWeights, codes: NDArray[np.int64], backend: Backend) -> SparseWeights:
        """`codes` holds each cell's position in `names`, or -1."""
        xp, shape, clusters = backend.xp, soft.values.shape, backend.xp.reshape(soft.columns, (-1,))
        labels, shares = (
            xp.reshape(xp.take(backend.asarray(table), clusters), shape)
            for table in (self.label_of, self.shares)
        )
        known = backend.asarray(codes[:, None])
        is_other = xp.astype(labels != known, xp.float64)
        passed = soft.values * xp.where(known < 0, ANCHORED * shares, ANCHORED + (1 - ANCHORED) * is_other)
        columns = backend.asarray(xp.where(known < 0, labels, known) + soft.width, "int32")
        return SparseWeights(
            xp.concat([soft.columns, columns], axis=1),
            xp.concat([soft.values - passed, passed], axis=1),
            soft.width + len(self.names),
        )
