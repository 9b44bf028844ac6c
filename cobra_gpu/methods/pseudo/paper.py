"""The published procedure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.backend.kmeans import nearest_centre
from cobra_gpu.matrices import in_memory
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.effects import solve, stratum_means
from cobra_gpu.methods.metadata import Factor
from cobra_gpu.methods.pseudo.loop import SILHOUETTE_CELLS, Flavor, Partition, Round
from cobra_gpu.methods.pseudo.tables import cross_means, means_by
from cobra_gpu.methods.silhouette import silhouettes

CLUSTER_RANGE = 2, 10
FIRST_SHARE = 0.1
CELLS_PER_CLUSTER = 5  # the first round takes more than a tenth of the cells if it must, to have this many
TIE = 1e-9


class Paper(Flavor):
    n_pcs = 20
    most_rounds = 20
    samples = False
    within_batches = False

    def start(self) -> Array:
        return self.scores

    def cluster(self, points: Array, earlier: Sequence[Round]) -> Partition:
        """The first round clusters a tenth of the cells and assigns the rest. Later rounds cluster all."""
        if earlier:
            labels = self._widest(points)
        else:
            most = self.settings.cluster_range(CLUSTER_RANGE)[1]
            size = max(round(FIRST_SHARE * len(self.groups)), CELLS_PER_CLUSTER * most)
            subset = self.rows(points, self.draw(len(self.groups), size))
            centres = self.backend.asarray(means_by(subset, self._widest(subset), self.backend))
            labels = self.backend.to_host(nearest_centre(points, centres, self.backend.xp))
        used, labels = np.unique(labels, return_inverse=True)
        return Partition(labels, np.arange(len(used)))

    def correct(self, partition: Partition) -> tuple[Array, NDArray[np.float64]]:
        """COBRA itself, on the scores."""
        metadata = replace(self.metadata, cell_type=Factor.of("cell_type", partition.types))
        matrix = in_memory(self.scores, self.backend)
        design = Design.of(metadata, replace(self.settings, keep_singletons=True))
        corrected = solve(stratum_means(matrix, design), design, self.backend).apply(matrix).collect()
        return corrected, cross_means(self.scores - corrected, self.groups, partition.types, self.backend)

    def is_done(self, rounds: Sequence[Round]) -> bool:
        """When BIC no longer improves. The same clusters in another order differ only by rounding."""
        return len(rounds) > 1 and rounds[-1].bic >= rounds[-2].bic - TIE * abs(rounds[-2].bic)

    def best(self, rounds: Sequence[Round]) -> int:
        return len(rounds) - 1 - self.is_done(rounds)

    def _widest(self, points: Array) -> NDArray[np.int64]:
        """K-means with the K whose mean silhouette is largest."""
        fewest, most = (min(count, points.shape[0]) for count in self.settings.cluster_range(CLUSTER_RANGE))
        sample = self.draw(points.shape[0], SILHOUETTE_CELLS)
        candidates = [self.kmeans(points, count) for count in range(fewest, most + 1)]
        judged = self.rows(points, sample)
        widths = np.array([silhouettes(judged, labels[sample], self.backend).mean() for labels in candidates])
        return candidates[int(np.argmax(widths >= widths.max() - TIE))]
