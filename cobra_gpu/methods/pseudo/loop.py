"""Cluster, correct, repeat: the loop that both flavors run."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.backend.kmeans import kmeans, seeds
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo.tables import means_by, residual_squares
from cobra_gpu.methods.silhouette import silhouettes

SILHOUETTE_CELLS = 1_000
SEEDING_CELLS = 4_000


@dataclass(frozen=True)
class Partition:
    """K-means clusters, each of which belongs to one type."""

    clusters: NDArray[np.int64]  # per cell
    type_of: NDArray[np.int64]  # per cluster

    @property
    def types(self) -> NDArray[np.int64]:
        return self.type_of[self.clusters]

    @property
    def n_types(self) -> int:
        return int(self.type_of.max()) + 1


@dataclass(frozen=True)
class Round:
    partition: Partition
    corrected: Array  # the scores, after the correction with this partition
    effects: NDArray[np.float64]  # groups x types x components: what was subtracted
    silhouette: float
    bic: float


class Flavor(ABC):
    """The choices within the loop. A group is a batch, or its cells with one value of the categorical covariates."""

    n_pcs: ClassVar[int]
    most_rounds: ClassVar[int]
    samples: ClassVar[bool]
    """Whether the loop runs on a sample of the cells."""
    within_batches: ClassVar[bool]
    """Whether the components are those of the variation within batches."""

    def __init__(
        self,
        scores: Array,
        metadata: Metadata,
        groups: NDArray[np.int64],
        settings: CobraSettings,
        backend: Backend,
        rng: np.random.Generator,
    ) -> None:
        self.scores, self.metadata, self.groups = scores, metadata, groups
        self.settings, self.backend, self.rng = settings, backend, rng
        self._silhouette_sample = self.draw(len(groups), SILHOUETTE_CELLS)

    @abstractmethod
    def start(self) -> Array:
        """The scores that the first round clusters."""

    @abstractmethod
    def cluster(self, points: Array, earlier: Sequence[Round]) -> Partition: ...

    @abstractmethod
    def correct(self, partition: Partition) -> tuple[Array, NDArray[np.float64]]:
        """The corrected scores, and the table of effects."""

    @abstractmethod
    def is_done(self, rounds: Sequence[Round]) -> bool: ...

    @abstractmethod
    def best(self, rounds: Sequence[Round]) -> int: ...

    def run(self) -> list[Round]:
        points, rounds = self.start(), list[Round]()
        for _ in range(self.most_rounds):
            partition = self.cluster(points, rounds)
            points, effects = self.correct(partition)
            scores = self.silhouette(points, partition.types), self.bic(points, partition.types)
            rounds.append(Round(partition, points, effects, *scores))
            if self.is_done(rounds):
                break
        return rounds

    def kmeans(self, points: Array, count: int) -> NDArray[np.int64]:
        """Up to `count` clusters, none of them empty."""
        candidates = self.rows(points, self.draw(points.shape[0], max(SEEDING_CELLS, 10 * count)))
        centres = seeds(self.backend.to_host(candidates), count, self.rng)
        return np.unique(kmeans(points, centres, self.backend).labels, return_inverse=True)[1]

    def silhouette(self, points: Array, labels: NDArray[np.int64]) -> float:
        """The mean width, on one sample of the cells for all comparisons."""
        return float(
            silhouettes(
                self.rows(points, self._silhouette_sample), labels[self._silhouette_sample], self.backend
            ).mean()
        )

    def bic(self, corrected: Array, types: NDArray[np.int64]) -> float:
        """Of the regression of the scores on batch and type, with one variance. Lower is better."""
        n_cells, n_pcs = corrected.shape
        squares = residual_squares(corrected, types, means_by(corrected, types, self.backend), self.backend)
        n_means = np.count_nonzero(np.bincount(self.groups * (types.max() + 1) + types))
        variance = max(squares / (n_cells * n_pcs), np.finfo(float).tiny)
        return float(n_cells * n_pcs * np.log(variance) + n_means * n_pcs * np.log(n_cells))

    def draw(self, n_cells: int, most: int) -> NDArray[Any]:
        return (
            np.arange(n_cells) if n_cells <= most else np.sort(self.rng.choice(n_cells, most, replace=False))
        )

    def rows(self, points: Array, index: NDArray[Any]) -> Array:
        return self.backend.xp.take(points, self.backend.asarray(index, "int64"), axis=0)
