"""How far groups of cells lie apart in an embedding, and which groups are distinct."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.cluster.hierarchy import ward
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

type Positions = NDArray[np.int64]
type Floats = NDArray[np.float64]

NEIGHBOURS = 15
SMALLEST = 10
"""The fewest cells that make a population."""
MOST_POPULATIONS = 30
DISTINCT = 4.0
"""The `separations` of distinct groups. Halving a normal cloud gives 2.7, and halving an even trajectory 3.5."""
APART = 0.1
"""The `contacts` of groups that do not mix."""


@dataclass(frozen=True)
class Stage:
    """The cells' principal components, before or after a correction."""

    points: Floats

    @cached_property
    def nearest(self) -> Positions:
        return neighbours(self.points)


def members_of(codes: NDArray[Any]) -> list[Positions]:
    return list(pd.Series(codes).groupby(codes).indices.values())


def neighbours(points: Floats, count: int = NEIGHBOURS) -> Positions:
    """Cells x `count`: each cell's nearest others, or all the others where there are fewer."""
    if len(points) < 2:
        return np.empty((len(points), 0), np.int64)
    search = NearestNeighbors(n_neighbors=min(count, len(points) - 1), algorithm="brute")
    return search.fit(points).kneighbors(return_distance=False)


def contacts(nearest: Positions, groups: Sequence[Positions]) -> Floats:
    """Groups x groups: the links to neighbours between two groups, over the geometric mean of those within each.

    That is 0 for groups that are apart and about 1 for groups that are mixed, whatever their sizes. A link counts
    for both of its cells, since noisy cells take clean ones as neighbours but are not taken in return.
    """
    group = np.full(len(nearest), len(groups))
    for number, cells in enumerate(groups):
        group[cells] = number
    ends = np.repeat(group, nearest.shape[1]), group[nearest.ravel()]
    links = csr_array((np.ones(nearest.size), ends), shape=(len(groups) + 1,) * 2).toarray()[:-1, :-1]
    links = links + links.T + 1  # one more link, so that a handful of cells is not apart by chance
    return links / np.sqrt(np.outer(links.diagonal(), links.diagonal()))


def separations(points: Floats, groups: Sequence[Positions]) -> Floats:
    """Groups x groups: the distance between two means, less sampling noise, in standard deviations along it."""
    centres = np.stack([points[cells].mean(axis=0) for cells in groups])
    noise = np.array([points[cells].var(axis=0).sum() / (len(cells) - 1) for cells in groups])
    along = np.stack(
        [(points[c] @ (centres - m).T).var(axis=0) for c, m in zip(groups, centres, strict=True)]
    )
    squares = cdist(centres, centres, "sqeuclidean")
    signal = np.maximum(squares - noise[:, None] - noise, 0)
    return np.sqrt(signal * squares / np.maximum((along + along.T) / 2, 1e-12 * squares**2 + 1e-300))


def distinct_groups(points: Floats) -> list[Positions]:
    """The branches of Ward's tree that are both far from each other and apart. Stray cells are left out."""
    if len(points) < 2 * SMALLEST:
        return [np.arange(len(points))] if len(points) >= SMALLEST else []
    nearest = neighbours(points, SMALLEST - 1)
    branches: dict[int, list[Positions]] = {leaf: [np.array([leaf])] for leaf in range(len(points))}

    def are_distinct(pair: list[Positions]) -> bool:
        return bool(
            len(branches) < MOST_POPULATIONS
            and min(map(len, pair)) >= SMALLEST
            and contacts(nearest, pair)[0, 1] < APART
            and separations(points, pair)[0, 1] >= DISTINCT
        )

    for node, (left, right) in enumerate(ward(points)[:, :2].astype(int).tolist(), len(points)):
        parts = branches.pop(left) + branches.pop(right)
        branches[node] = parts if len(parts) > 2 or are_distinct(parts) else [np.concatenate(parts)]
    return [np.sort(part) for part in branches.popitem()[1] if len(part) >= SMALLEST]
