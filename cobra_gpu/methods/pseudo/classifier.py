"""Assigning cells to pseudo-cell types, during the fit and after it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.backend.kmeans import nearest_centre
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata, combinations
from cobra_gpu.methods.pseudo.space import Space
from cobra_gpu.methods.pseudo.tables import cross_counts, means_by, minus, scatters_by

PSEUDO = "pseudo_cell_type"
TILE_CELLS = 1 << 15
PLACING_ROUNDS = 10


@dataclass(frozen=True)
class Classifier:
    """Each cell goes to the nearest centre, as its group shows it. Host arrays only, so that it can be saved."""

    space: Space
    groups: NDArray[Any]  # groups x (batch, then the categorical covariates), as text
    centres: NDArray[np.float64]  # clusters x components, after the correction
    type_of: NDArray[np.int64]  # per cluster
    effects: NDArray[np.float64]  # groups x types x components
    present: NDArray[np.bool_]  # groups x types: a correction exists only for these
    covariance: NDArray[np.float64]  # of the scores, within groups

    def assign(self, scores: Array, groups: NDArray[np.int64], backend: Backend) -> NDArray[np.int64]:
        xp, types = backend.xp, np.empty(len(groups), np.int64)
        order = np.argsort(groups.astype(np.min_scalar_type(len(self.groups))), kind="stable")
        for group, members in enumerate(np.split(order, np.cumsum(np.bincount(groups))[:-1])):
            (usable,) = np.nonzero(self.present[group, self.type_of])
            centres = backend.asarray(self.centres[usable] + self.effects[group, self.type_of[usable]])
            for start in range(0, len(members), TILE_CELLS):
                cells = members[start : start + TILE_CELLS]
                nearest = nearest_centre(xp.take(scores, backend.asarray(cells), axis=0), centres, xp)
                types[cells] = self.type_of[usable][backend.to_host(nearest)]
        return types

    def renumbered(
        self, types: NDArray[np.int64], groups: NDArray[np.int64]
    ) -> tuple[Self, NDArray[np.int64]]:
        """Keep the types that got cells, number them by size and then by first cell, and note who has them."""
        codes, used = pd.factorize(types)
        ranked = used[np.argsort(-np.bincount(codes), kind="stable")]
        number = np.full(self.effects.shape[1], -1)
        number[ranked] = np.arange(len(ranked))
        kept, types = number[self.type_of] >= 0, number[types]
        return replace(
            self,
            centres=self.centres[kept],
            type_of=number[self.type_of[kept]],
            effects=self.effects[:, ranked],
            present=cross_counts(groups, types) > 0,
        ), types

    def for_genes(self, genes: NDArray[Any]) -> Self:
        """For a matrix whose columns are these of the fitted genes."""
        columns = {gene: column for column, gene in enumerate(genes.tolist())}
        if n_missing := sum(gene not in columns for gene in self.space.genes.tolist()):
            raise ValueError(
                f"The matrix lacks {n_missing:,} of the genes from which the pseudo-cell types were found. "
                "Give those too, or the types as cell_type: labels_ holds them for the fitted cells."
            )
        moved = np.array([columns[gene] for gene in self.space.genes.tolist()])
        return replace(self, space=replace(self.space, genes=moved))

    def predict(self, matrix: Matrix, metadata: Metadata) -> Factor:
        """The types of cells from the fitted groups. The covariates are in the fitted order."""
        groups, labels = grouping(metadata)
        known = {tuple(row): group for group, row in enumerate(self.groups)}
        if new := sorted(set(labels[:, 0]) - set(self.groups[:, 0])):
            raise ValueError(
                f"These levels of {metadata.batch.name!r} were not fitted: {listing(map(repr, new))}. "
                "To correct new batches onto the fitted ones, use map_batches."
            )
        if unknown := [tuple(row) for row in labels if tuple(row) not in known]:
            raise ValueError(
                f"These combinations of batch and covariates were not fitted: {listing(unknown)}."
            )
        fitted = np.array([known[tuple(row)] for row in labels])[groups]
        return as_factor(self.assign(self._scores(matrix), fitted, matrix.backend))

    def place(self, matrix: Matrix, metadata: Metadata) -> Factor:
        """The types of the cells of new batches, whose offsets are fitted while the centres stay where they are."""
        backend, scores, groups = matrix.backend, self._scores(matrix), grouping(metadata)[0]
        sizes, means = np.bincount(groups), means_by(scores, groups, backend)
        covariances = scatters_by(scores, groups, means, backend) / sizes[:, None, None]
        offsets, centres = (
            _first_offsets(means, covariances, self.covariance, sizes),
            backend.asarray(self.centres),
        )
        for _ in range(PLACING_ROUNDS):
            nearest = backend.to_host(
                nearest_centre(minus(scores, offsets, groups, backend), centres, backend.xp)
            )
            offsets = means_by(minus(scores, self.centres, nearest, backend), groups, backend)
        return as_factor(self.type_of[nearest])

    def _scores(self, matrix: Matrix) -> Array:
        return self.space.scores(matrix.genes(self.space.genes))


def _first_offsets(
    means: NDArray[Any], covariances: NDArray[Any], pooled: NDArray[Any], sizes: NDArray[Any]
) -> NDArray[np.float64]:
    """Each batch's mean, shrunk along the directions in which its covariance shows another mix of types."""
    size = np.average(np.mean(means**2, axis=1), weights=sizes) + np.finfo(float).tiny
    changes, directions = np.linalg.eigh(covariances - pooled)
    along = np.einsum("bij,bi->bj", directions, means) * (size / (size + np.abs(changes)))
    return np.einsum("bij,bj->bi", directions, along)


def grouping(metadata: Metadata) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Each cell's combination of batch and categorical covariates, and the labels of each combination."""
    return combinations([metadata.batch, *metadata.factors])


def as_factor(types: NDArray[np.int64]) -> Factor:
    return Factor.of(PSEUDO, types)
