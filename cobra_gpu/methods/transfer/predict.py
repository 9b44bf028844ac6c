"""From a query's values to its cells' types."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.pseudo.space import sample_cells
from cobra_gpu.methods.transfer.atlas import Atlas
from cobra_gpu.methods.transfer.novelty import QueryClusters, novelty_terms
from cobra_gpu.methods.transfer.placing import Placement

TILE_CELLS = 4096
EMPTY_CELL = 100.0  # the novelty of a cell with no counts


@dataclass(frozen=True)
class Prediction:
    types: NDArray[np.int64]
    """The likeliest of the atlas's types."""
    probability: NDArray[np.float64]
    """Of that type, given that the cell is of one of them."""
    novelty: NDArray[np.float64]
    """Above 1 for a cell that is unlike all of them."""

    @property
    def is_novel(self) -> NDArray[np.bool_]:
        return self.novelty > 1

    @property
    def confidence(self) -> NDArray[np.float64]:
        """The probability, times a factor that falls from 1 through a half at a novelty of 1."""
        return self.probability / (1 + self.novelty**2)


def predict(values: Matrix, batch: NDArray[np.int64], atlas: Atlas, rng: np.random.Generator) -> Prediction:
    """Fit on a sample of the cells, then score all of them in one pass."""
    backend, chosen, cells = values.backend, values.genes(atlas.genes), sample_cells(batch, rng)
    sample, split = chosen.cells(cells), atlas.loadings.shape[1]
    values.require_finite(sums := sample.group_sums(batch[cells], int(batch.max()) + 1))
    shifts = backend.to_host(sums)[:, 0] / np.bincount(batch[cells])[:, None]
    shifts -= np.average(atlas.profiles, axis=0, weights=atlas.sizes)
    outside = np.maximum(np.sum(shifts**2, axis=1) - np.sum((shifts @ atlas.loadings) ** 2, axis=1), 0)
    with backend.iterating():
        populations = QueryClusters.of(sample, rng)
        scores = chosen.matmul(np.hstack([atlas.loadings, populations.loadings]))
        values.require_finite(scores)
        scores, own_scores = np.hsplit(backend.to_host(scores), [split])

        types, probability = np.empty(len(batch), np.int64), np.empty(len(batch))
        sampled, depth = np.empty((len(cells), len(atlas.sizes))), 0.0
        order = np.argsort(batch.astype(np.min_scalar_type(len(shifts))), kind="stable")
        for code, members in enumerate(np.split(order, np.cumsum(np.bincount(batch))[:-1])):
            points = scores[cells[is_own := batch[cells] == code]]
            placement = Placement.of(points, outside[code], atlas)
            sampled[is_own], depth = placement.probabilities(points), depth + placement.depth * is_own.mean()
            for tile in _tiles(members):
                by_type = placement.probabilities(scores[tile]) @ atlas.membership
                types[tile], probability[tile] = by_type.argmax(axis=1), by_type.max(axis=1)

        terms = np.array(novelty_terms(sample, populations.weights(own_scores[cells]), sampled, depth, atlas))
        found, expected = np.hstack([terms @ populations.weights(tile).T for tile in _tiles(own_scores)])
    return Prediction(types, probability, np.where(scores.any(axis=1), found / expected, EMPTY_CELL))


def _tiles(rows: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(rows, -(-len(rows) // TILE_CELLS))
