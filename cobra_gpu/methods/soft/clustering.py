"""Fitting the fine clusters to a sample: K-means, then effects and weights in turn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, cpu
from cobra_gpu.backend.kmeans import kmeans, nearest_centre, seeds
from cobra_gpu.methods.soft.effects import INSIDE, Kinship, Sizes, Solver
from cobra_gpu.methods.soft.families import families
from cobra_gpu.methods.soft.frame import Sample, sums_of
from cobra_gpu.methods.soft.populations import Gradients, Merging, twin_shifts
from cobra_gpu.methods.soft.regression import Layout, Regression, sum_rows
from cobra_gpu.methods.soft.weights import BARRED, FLOOR, WIDTH, Clusters, compressed, softmax

MOST_CLUSTERS, MOST_UNKNOWNS = 40, 3_000  # the second counts clusters x terms
WIDENING = 3, 2, 1.5, 1, 1, 1  # of the weights in each round: wide ones reach a type's other batches
NARROW = 0.7  # for cells whose cluster has all the batches already
DISTINCT = 1.5  # squared radii between two populations that count as two when batches are compared
KMEANS_CELLS = 3_000
START = 10.0  # an offset's prior variance along a component, over that along a direction outside


@dataclass(frozen=True)
class Clustering:
    rounds: list[Clusters]
    """The last is the result."""
    family: NDArray[np.int64]  # per batch
    populations: NDArray[np.int64]  # per sampled cell, at the start


def cluster(
    sample: Sample, layout: Layout, labels: NDArray[np.int64] | None, least: int, rng: np.random.Generator
) -> Clustering:
    """At `least` so many clusters, where there are that many distinct cells."""
    width = layout.terms.shape[2] + layout.minor.shape[1]
    count = min(max(int(np.sqrt(len(sample.batch) / 2)), 3), MOST_CLUSTERS, max(MOST_UNKNOWNS // width, 10))
    trial = _fit(sample, layout, np.zeros(layout.n_batches, np.int64), max(count, least), rng)

    def populations() -> NDArray[np.int64]:
        points, nearest = trial.rounds[-1].corrected(sample.scores, sample.batch)
        clusters = np.unique(nearest, return_inverse=True)[1]
        return Merging.of(points, clusters).merged(DISTINCT).group_of[clusters]

    family = families(sample, labels, populations)
    return _fit(sample, layout, family, max(count, least), rng) if family.any() else trial


def _fit(
    sample: Sample, layout: Layout, family: NDArray[np.int64], count: int, rng: np.random.Generator
) -> Clustering:
    backend, batch, within = sample.cells.backend, sample.batch, centring(sample, family)
    points = sample.scores - first_offsets(sample, within)[batch]
    clusters, home = _kmeans(compressed(points), family[batch], count, backend, rng)
    populations = Merging.of(points, clusters).merged(0.0).group_of[clusters]
    if (shifts := twin_shifts(sample, points, populations)).any():
        points = points - shifts[populations]
        clusters, home = _kmeans(compressed(points), family[batch], count, backend, rng)

    shares = sample.sizes / len(batch)
    outside, n_inside = sample.offset_size(within), sample.frame.n_inside
    size = outside / sample.noise / max(float(shares @ np.diag(within)), 1e-9)
    shield = np.eye(points.shape[1])
    shield[:n_inside, :n_inside] = Gradients.of(sample, within, populations).shield(outside)

    allowed, ball = family[:, None] == home, compressed(points)
    centres = sums_of(ball, clusters) / np.bincount(clusters)[:, None]
    logits = (2 * ball @ centres.T - np.sum(centres**2, axis=1)) / WIDTH + np.where(allowed, 0.0, BARRED)[
        batch
    ]
    floor = FLOOR * points.var(axis=0).sum() + 1e-200
    scores, batches = backend.asarray(sample.scores), backend.asarray(batch)
    logits, factors, rounds = backend.asarray(logits), None, []
    for widening in WIDENING:
        widths = NARROW + (widening - NARROW) * _loneliness(logits, batches, shares, allowed, backend)
        regression, sums, scaled = measure(
            layout, scores, softmax(logits / widths, backend.xp), factors, backend
        )
        means = regression.coefficients(sums, cpu())
        prior = Sizes(size, size).prior(Kinship.of(centres, regression.mass.sum(axis=0)), INSIDE)
        shifts = Solver(regression, prior).effects(regression.residuals(sums, means, cpu()), cpu()) @ shield
        shifts -= np.tensordot(regression.mass, shifts, 2) / len(batch)  # the corrected scores stay centred
        if scaled is not None:
            totals = np.sum(scaled[:, :, :-1] - scaled[:, :, -1:] * shifts, axis=0)
            centres = (totals + 1e-3 * centres) / (regression.mass.sum(axis=0)[:, None] + 1e-3)
        rounds.append(Clusters(centres, shifts, allowed, floor))
        logits, factors = rounds[-1].logits(scores, batches, backend)
    return Clustering(rounds, family, populations)


def _loneliness(
    logits: Array, batch: Array, shares: NDArray[Any], allowed: NDArray[np.bool_], backend: Backend
) -> Array:
    """A column with, for each cell, the part of the other batches that its cluster lacks, from 0 to 1.

    Only lonely cells get wide weights. The tails of all the others would drag a rare type onto its neighbour.
    """
    xp, weights = backend.xp, softmax(2 * logits, backend.xp)
    mass = sum_rows(weights, batch, len(shares), np.ones((logits.shape[0], 1)), backend)[:, 0, :]
    share = backend.asarray(shares[:, None])
    lack = 1 - (mass + 1) / (share * xp.sum(mass, axis=0) + 1)
    lack = xp.where(lack > 0, lack**2, 0.0)  # xp.clip would wait for a GPU
    lacking = xp.sum(lack * backend.asarray(shares[:, None] * allowed), axis=0) / (1 - share + 1e-9)
    lacking = xp.take(xp.where(lacking < 1, lacking, 1.0), batch, axis=0)
    return xp.sum(weights * lacking, axis=1, keepdims=True)


def measure(
    layout: Layout, scores: Array, weights: Array, factors: Array | None, backend: Backend
) -> tuple[Regression, NDArray[np.float64], NDArray[np.float64] | None]:
    """For dense weights, in one wait: their regression, and the scores' sums by stratum.

    With `factors`, also the sums by batch of the scores and of 1, with the weights times those.
    """
    xp, n_values = backend.xp, layout.values.shape[1]
    rows = xp.concat([scores, backend.asarray(layout.values)], axis=1)
    tables = [layout.sums(rows, weights, backend)]
    if factors is not None:
        tables.append(sum_rows(rows, layout.batch, layout.n_batches, weights * factors, backend))
    sums, *scaled = backend.all_to_host(*tables)
    return (
        Regression.of(layout, sums[:, :, -n_values:]),
        np.ascontiguousarray(sums[:, :, :-n_values]),
        scaled[0][:, :, : scores.shape[1] + 1] if scaled else None,
    )


def centring(sample: Sample, family: NDArray[np.int64]) -> NDArray[np.float64]:
    """The matrix that takes its family's mean off each batch's."""
    kin = (family[:, None] == family) * sample.sizes
    return np.eye(len(family)) - kin / kin.sum(axis=1, keepdims=True)


def first_offsets(sample: Sample, centring: NDArray[Any]) -> NDArray[np.float64]:
    """Each batch's mean, shrunk along the components on which its mix of cells could as well have moved it."""
    size = START * sample.offset_size(centring) / sample.n_outside / max(np.diag(centring).mean(), 1e-9)
    variances = np.zeros(sample.scores.shape[1])
    variances[: sample.frame.n_inside] = sample.frame.variances
    return centring @ sample.means * (size / (size + variances + 1e-300))


def _kmeans(
    points: NDArray[Any], family: NDArray[np.int64], count: int, backend: Backend, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each cell's cluster, and each cluster's family. No cluster is empty or spans two families."""
    clusters, home = np.zeros(len(points), np.int64), list[int]()
    for number, size in enumerate(np.bincount(family).tolist()):
        own, share = points[family == number], min(-(-count * size // len(points)), size)
        candidates = own[rng.permutation(size)[: max(KMEANS_CELLS, 10 * share)]]
        found = kmeans(backend.asarray(candidates), seeds(candidates, share, rng), backend)
        nearest = nearest_centre(own, backend.to_host(found.centres), np)
        used, codes = np.unique(nearest, return_inverse=True)
        clusters[family == number] = len(home) + codes
        home += [number] * len(used)
    return clusters, np.array(home)
