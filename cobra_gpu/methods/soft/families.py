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
from cobra_gpu.methods.soft.populations import SHAPE_CELLS, likeness, scatters

MATCH = 0.55  # two samples of one type mostly co-express their genes more alike than this, and two types less
SAME_SHAPE = 0.85
PRESENT = 0.1  # a set of batches has a population if this share of its cells is in it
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
    shares = cross_counts(set_of[sample.batch], found)
    is_present, links = shares > PRESENT * shares.sum(axis=1, keepdims=True), np.eye(count, dtype=bool)
    for pair in combinations(range(count), 2):
        (shared,) = np.nonzero(is_present[pair[0]] & is_present[pair[1]])
        if len(shared) == 1:
            cells = [np.flatnonzero((set_of[sample.batch] == each) & (found == shared[0])) for each in pair]
            ratio = ratios[np.ix_(sets == pair[0], sets == pair[1])].min()
            links[pair] = _matches(sample, cells, MATCH * min(ratio - 1, 1))
        else:
            links[pair] = len(shared) > 1
    return connected_components(links)[1][set_of].astype(np.int64)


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
