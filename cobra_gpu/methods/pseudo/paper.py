"""The published procedure: PCA, then K-means and COBRA on the scores in turn, for as long as BIC improves."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.backend.kmeans import kmeans, nearest_centre, seeds
from cobra_gpu.matrices import Matrix, in_memory
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.effects import solve, stratum_means
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo import space
from cobra_gpu.methods.pseudo.classifier import Classifier, grouping
from cobra_gpu.methods.pseudo.estimate import HISTORY, Estimate, bic, unshared_notes
from cobra_gpu.methods.pseudo.tables import cross_counts, cross_means, means_by, scatters_by
from cobra_gpu.methods.silhouette import silhouettes

N_PCS, MOST_ROUNDS, CLUSTER_RANGE = 20, 20, (2, 10)
FIRST_SHARE = 0.1
CELLS_PER_CLUSTER = 5  # the first round takes more than a tenth of the cells if it must, to have this many
SILHOUETTE_CELLS, SEEDING_CELLS = 1_000, 4_000
TIE = 1e-9


def published_estimate(
    matrix: Matrix, metadata: Metadata, settings: CobraSettings, genes: NDArray[np.int64] | None
) -> Estimate:
    """Without `genes`, variable genes are chosen."""
    backend, rng = matrix.backend, np.random.default_rng(settings.rng)
    groups, group_labels = grouping(metadata)
    chosen = (matrix if genes is None else matrix.genes(genes)).cached()
    matrix.require_finite(chosen.group_sums())
    with backend.iterating():
        if genes is None:
            genes = space.variable_genes(chosen, None, rng)
            chosen = chosen.genes(genes).cached()
        components, n_pcs = space.components(chosen, settings.n_pcs or N_PCS, None, rng)
        basis = space.Space.of(chosen, genes, components.first(n_pcs))
        scores = basis.scores(chosen)
        types, corrected, history, kept = _rounds(scores, metadata, groups, settings, backend, rng)
        classifier = Classifier(
            basis,
            group_labels,
            means_by(corrected, types, backend),
            np.arange(types.max() + 1),
            cross_means(scores - corrected, groups, types, backend),
            cross_counts(groups, types) > 0,
            scatters_by(scores, groups, means_by(scores, groups, backend), backend).sum(axis=0) / len(groups),
        )
        classifier, labels = classifier.renumbered(classifier.assign(scores, groups, backend), groups)
    return Estimate(
        labels=labels,
        n_pcs=n_pcs,
        n_genes=len(genes),
        variances=components.variances,
        total_variance=components.total_variance,
        history=history,
        kept_round=kept,
        notes=unshared_notes(metadata.batch, labels),
        classifier=classifier,
    )


def _rounds(
    scores: Array,
    metadata: Metadata,
    groups: NDArray[np.int64],
    settings: CobraSettings,
    backend: Backend,
    rng: np.random.Generator,
) -> tuple[NDArray[np.int64], Array, pd.DataFrame, int]:
    """The best round's clusters and corrected scores, a row for every round, and the number of the best."""
    matrix, counts = in_memory(scores, backend), settings.cluster_range(CLUSTER_RANGE)
    judged, corrected, rows = (
        _draw(len(groups), SILHOUETTE_CELLS, rng),
        scores,
        list[tuple[int, float, float]](),
    )
    for number in range(MOST_ROUNDS):
        if number:
            labels = _widest(corrected, counts, backend, rng)
        else:  # cluster a tenth of the cells, and assign the rest
            size = max(round(FIRST_SHARE * len(groups)), CELLS_PER_CLUSTER * counts[1])
            subset = _rows(scores, _draw(len(groups), size, rng), backend)
            centres = backend.asarray(means_by(subset, _widest(subset, counts, backend, rng), backend))
            labels = backend.to_host(nearest_centre(scores, centres, backend.xp))
        types = np.unique(labels, return_inverse=True)[1]
        typed = replace(metadata, cell_type=Factor.of("cell_type", types))
        design = Design.of(typed, replace(settings, keep_singletons=True))
        corrected = solve(stratum_means(matrix, design), design, backend).apply(matrix).collect()
        width = silhouettes(_rows(corrected, judged, backend), types[judged], backend).mean()
        rows.append((int(types.max()) + 1, float(width), bic(corrected, groups, types, backend)))
        # The same clusters in another order differ only by rounding.
        if number and rows[-1][2] >= rows[-2][2] - TIE * abs(rows[-2][2]):
            break
        best = types, corrected, number
    return best[0], best[1], pd.DataFrame(rows, columns=HISTORY), best[2]


def _widest(
    points: Array, counts: tuple[int, int], backend: Backend, rng: np.random.Generator
) -> NDArray[np.int64]:
    """K-means with the K whose mean silhouette is largest."""
    n_cells, candidates = points.shape[0], []
    sample = _draw(n_cells, SILHOUETTE_CELLS, rng)
    for count in range(min(counts[0], n_cells), min(counts[1], n_cells) + 1):
        seeding = backend.to_host(_rows(points, _draw(n_cells, max(SEEDING_CELLS, 10 * count), rng), backend))
        labels = kmeans(points, seeds(seeding, count, rng), backend).labels
        candidates.append(np.unique(labels, return_inverse=True)[1])
    judged = _rows(points, sample, backend)
    widths = np.array([silhouettes(judged, labels[sample], backend).mean() for labels in candidates])
    return candidates[int(np.argmax(widths >= widths.max() - TIE))]


def _draw(n_cells: int, most: int, rng: np.random.Generator) -> NDArray[Any]:
    return np.arange(n_cells) if n_cells <= most else np.sort(rng.choice(n_cells, most, replace=False))


def _rows(points: Array, index: NDArray[Any], backend: Backend) -> Array:
    return backend.xp.take(points, backend.asarray(index, "int64"), axis=0)
