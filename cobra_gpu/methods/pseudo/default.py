"""The default choices: start from each batch's offset, cluster finely, merge, and fit the offsets again."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.methods.pseudo import merging
from cobra_gpu.methods.pseudo.loop import Flavor, Partition, Round
from cobra_gpu.methods.pseudo.offsets import additive_fit, explained_by_covariates, first_offsets
from cobra_gpu.methods.pseudo.tables import cross_counts, cross_means, means_by, minus, scatters_by

FINE_CLUSTERS = 40
CELLS_PER_STRATUM = 3
# Islands are taken as the types if they explain this share of the variance, and have either the silhouette that
# Kaufman and Rousseeuw call a reasonable structure, or gaps of this many deviations.
EXPLAINED, WIDE_SILHOUETTE, WIDE_GAP = 1 / 3, 0.5, 9.0
SETTLED = 0.01  # the squared change of the correction, as a share of the variance within types


class Default(Flavor):
    n_pcs = 30
    most_rounds = 4
    samples = True
    within_batches = True

    def start(self) -> Array:
        self._sizes = np.bincount(self.groups)
        means = means_by(self.scores, self.groups, self.backend)
        scatters = scatters_by(self.scores, self.groups, means, self.backend)
        pooled = scatters.sum(axis=0) / len(self.groups)
        self._prior = first_offsets(means, scatters / self._sizes[:, None, None], pooled, self._sizes)
        self._offsets = self._without_covariates(self._prior)
        return minus(self.scores, self._offsets, self.groups, self.backend)

    def cluster(self, points: Array, earlier: Sequence[Round]) -> Partition:
        n_cells = len(self.groups)
        enough = min(int(np.sqrt(n_cells / 2)), n_cells // (CELLS_PER_STRATUM * len(self._sizes)))
        n_fine = min(FINE_CLUSTERS, max(enough, 3))
        fewest, most = self.settings.cluster_range((1, n_fine))
        labels = self.kmeans(self._compressed(points), min(max(n_fine, most), n_cells))
        # Nearness across batches means little until the shared types have said where the batches lie.
        rule = merging.one_type if earlier else merging.one_cloud
        type_of, types = merging.merge(self._moments(points, labels), rule, fewest, most)
        island_of, islands = merging.merge(types, merging.one_island, fewest, most)
        coarse = Partition(labels, island_of[type_of])
        if len(islands.sizes) < len(types.sizes) and self._are_distinct(islands, points, coarse):
            return coarse
        return Partition(labels, type_of)

    def correct(self, partition: Partition) -> tuple[Array, NDArray[np.float64]]:
        """Unlike COBRA, this also moves a type that is in one batch only, along with the rest of its batch."""
        types = partition.types
        counts, means = (
            cross_counts(self.groups, types),
            cross_means(self.scores, self.groups, types, self.backend),
        )
        offsets, interactions = additive_fit(counts, means, self._prior)
        self._offsets = self._without_covariates(offsets)
        effects = self._offsets[:, None] + interactions
        strata = self.groups * partition.n_types + types
        return minus(self.scores, effects.reshape(counts.size, -1), strata, self.backend), effects

    def is_done(self, rounds: Sequence[Round]) -> bool:
        """When the correction has settled. BIC would stop as soon as two clusters were rightly merged."""
        if len(rounds) < 2:
            return False
        xp, (before, last) = self.backend.xp, rounds[-2:]
        types = last.partition.types
        within = minus(last.corrected, means_by(last.corrected, types, self.backend), types, self.backend)
        return bool(xp.sum((last.corrected - before.corrected) ** 2) <= SETTLED * xp.sum(within**2))

    def best(self, rounds: Sequence[Round]) -> int:
        return len(rounds) - 1

    def _compressed(self, points: Array) -> Array:
        """Draw in the cells that lie far out, which would otherwise get clusters to themselves."""
        xp = self.backend.xp
        points = points - xp.mean(points, axis=0)
        squares = xp.sum(points**2, axis=1, keepdims=True)
        return points / xp.sqrt(squares + xp.mean(squares) + 1e-300)

    def _moments(self, points: Array, labels: NDArray[np.int64]) -> merging.Clusters:
        counts, means = cross_counts(labels, self.groups), means_by(points, labels, self.backend)
        return merging.Clusters(
            cross_counts(labels, self.metadata.batch.codes),
            means,
            means_by(self.scores, labels, self.backend),
            counts @ self._offsets / counts.sum(axis=1, keepdims=True),
            scatters_by(points, labels, means, self.backend),
        )

    def _are_distinct(self, islands: merging.Clusters, points: Array, partition: Partition) -> bool:
        """A few outliers against all other cells have a wide silhouette too, but explain little."""
        centre = np.average(islands.means, axis=0, weights=islands.sizes)
        between = islands.sizes @ np.sum((islands.means - centre) ** 2, axis=1)
        if len(islands.sizes) < 2 or between <= EXPLAINED * (
            between + np.trace(islands.scatters.sum(axis=0))
        ):
            return False
        gaps = islands.gap[np.triu_indices(len(islands.sizes), 1)]
        return bool(np.all(gaps > WIDE_GAP)) or self.silhouette(points, partition.types) > WIDE_SILHOUETTE

    def _without_covariates(self, offsets: NDArray[np.float64]) -> NDArray[np.float64]:
        """As COBRA does, leave in the scores what the covariates explain of the offsets.

        The within-batch estimate needs types that span the covariates, so it clusters without that part.
        """
        if not self.settings.orthogonalize:
            return offsets
        return offsets - explained_by_covariates(offsets, self.groups, self.metadata)
