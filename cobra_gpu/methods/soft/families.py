"""Which batches may be aligned at all.

Batches that lie far apart may hold one type with a batch effect, or different types, as after sorting. A trial
alignment overlays them either way, so they are joined only if what it overlays has a matching inner structure.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from cobra_gpu.methods.pseudo.tables import cross_counts
from cobra_gpu.methods.soft.frame import Sample, deviations
from cobra_gpu.methods.soft.populations import SHAPE_CELLS, Merging, likeness, scatters

MATCH = 0.55  # two samples of one type mostly co-express their genes more alike than this, and two types less
SAME_SHAPE = 0.85
PRESENT = 0.1  # this share of a set of batches' cells always counts as having a population
MOST_SETS, MOST_CELLS = 20, 300


def families(
    sample: Sample, labels: NDArray[np.int64] | None, populations: Callable[[], NDArray[np.int64]]
) -> NDArray[np.int64]:
    """Number the sets of batches that may be aligned with each other. `populations` gives those of the trial.

    Two batches may if they share a label, or differ by less outside than one of them varies along its own first
    component. Farther ones must share two populations, or one whose structure matches: fully so at twice that
    distance. A batch too small to show a structure goes with the nearest that does.
    """
    (large,), one = np.nonzero(sample.sizes >= SHAPE_CELLS), np.zeros(len(sample.sizes), np.int64)
    if len(large) < 2:
        return one
    own = scatters(deviations(sample.scores, sample.batch), sample.batch)[large]
    widths, distances = np.linalg.eigvalsh(own)[:, -1] / sample.sizes[large], sample.distances()
    ratios = distances[np.ix_(large, large)] / (np.maximum.outer(widths, widths) + 1e-100)
    has = np.zeros((len(large), 0)) if labels is None else cross_counts(sample.batch, labels + 1)[large, 1:]
    count, sets = connected_components((ratios <= 1) | (has @ has.T > 0))
    if not 1 < count <= MOST_SETS:
        return one
    distances[large, large] = -1
    set_of, found = sets[np.argmin(distances[:, large], axis=1)], populations()
    is_present, links = _present(cross_counts(set_of[sample.batch], found)), np.eye(count, dtype=bool)
    for pair in combinations(range(count), 2):
        if (is_shared := (is_present[pair[0]] & is_present[pair[1]])[found]).any():
            cells = [np.flatnonzero((set_of[sample.batch] == each) & is_shared) for each in pair]
            ratio = ratios[np.ix_(sets == pair[0], sets == pair[1])].min()
            are_several = all(_are_several(sample.scores[each], found[each]) for each in cells)
            links[pair] = are_several or _matches(sample, cells, MATCH * min(ratio - 1, 1))
    return connected_components(links)[1][set_of].astype(np.int64)


def _present(counts: NDArray[Any]) -> NDArray[np.bool_]:
    """Which populations each set of batches has. Among many small ones, half of a typical cell's is enough."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    return shares > np.minimum(PRESENT, np.sum(shares**2, axis=1, keepdims=True) / 2)


def _are_several(scores: NDArray[Any], populations: NDArray[np.int64]) -> bool:
    """Whether some of these populations were apart before the trial, which can scatter one type over many."""
    return len(Merging.of(scores, np.unique(populations, return_inverse=True)[1]).merged(0.0).sizes) > 1


def _directions(sample: Sample, cells: NDArray[np.int64]) -> NDArray[np.float64]:
    """Some of these cells' unit vectors from their batch's mean, over the genes."""
    cells = cells[np.linspace(0, len(cells) - 1, min(len(cells), MOST_CELLS)).astype(int)]
    rows = sample.cells.cells(cells).group_sums(np.arange(len(cells)), len(cells))[:, 0, :]
    steps = deviations(sample.cells.backend.to_host(rows), sample.batch[cells])
    return steps / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-300)


def _matches(sample: Sample, cells: list[NDArray[np.int64]], least: float) -> bool:
    """Whether two groups of cells have the same shape in the scores, or co-express their genes alike.

    That is, the covariances between different genes have a cosine of `least`, or differ only by chance, as in Li
    and Chen's test (Annals of Statistics 40:908, 2012).
    """
    both, sizes = np.concatenate(cells), [len(each) for each in cells]
    steps = deviations(sample.scores[both], sample.batch[both])
    if min(sizes) < SHAPE_CELLS or likeness(steps, np.repeat([0, 1], sizes))[0, 1] > SAME_SHAPE:
        return True
    first, second = (_directions(sample, each) for each in cells)

    def products(a: NDArray[Any], b: NDArray[Any]) -> tuple[float, float]:
        """Unbiased estimates of the trace of the covariances' product: off their diagonals, and in all."""
        squares, diagonal, pairs = np.sum((a @ b.T) ** 2), np.sum(a**2, 0) @ np.sum(b**2, 0), len(a) * len(b)
        if a is b:
            squares, diagonal, pairs = squares - np.sum(a**2), diagonal - np.sum(a**4), pairs - len(a)
        return (squares - diagonal) / pairs, squares / pairs

    (cross, whole), (a, _), (b, _) = products(first, second), products(first, first), products(second, second)
    chance = 3 * 2 * (1 / len(first) + 1 / len(second)) * whole
    return bool(cross >= least * np.sqrt(max(a, 0) * max(b, 0)) or a + b - 2 * cross <= chance)
