"""A soft fit that is kept: it corrects other cells of the fitted batches, and maps new batches onto them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import Backend, SparseWeights, cpu
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.effects import Correction
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.messages import listing, warn
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo.space import sample_cells
from cobra_gpu.methods.settings import Seed
from cobra_gpu.methods.soft.clustering import WIDENING, first_offsets, measure
from cobra_gpu.methods.soft.effects import INSIDE, OUTSIDE, Kinship, Residuals, Sizes, Solver, gene_effects
from cobra_gpu.methods.soft.estimate import SoftEffects, SoftPlan, soft_correction
from cobra_gpu.methods.soft.frame import Frame, Sample
from cobra_gpu.methods.soft.regression import Layout, Regression, Terms
from cobra_gpu.methods.soft.weights import Anchors, Clusters, softmax


@dataclass(frozen=True, kw_only=True)
class SoftReference:
    """Host arrays only. A column of weights is a cluster or, after those, a label."""

    frame: Frame
    clusters: Clusters
    kinship: Kinship
    spread: float
    terms: Terms
    batches: NDArray[Any]
    totals: NDArray[np.float64]  # batches x columns x terms
    effects: NDArray[np.float64]  # batches x columns x genes
    biology: NDArray[np.float64]  # columns x terms x genes
    type_of: NDArray[np.int64]  # per cluster
    columns: NDArray[np.int32]
    values: NDArray[np.float64]
    """With `columns`, the weights of the fitted cells."""
    anchors: Anchors | None = None
    restored: NDArray[np.float64] | None = None
    in_reference: NDArray[np.bool_] | None = None

    @classmethod
    def of(cls, plan: SoftPlan, effects: SoftEffects, batches: NDArray[Any], backend: Backend) -> Self:
        shared = "frame", "clusters", "kinship", "spread", "terms", "type_of", "anchors", "in_reference"
        host = backend.to_host
        return cls(
            **{name: getattr(plan, name) for name in shared},
            batches=batches,
            totals=plan.regression.totals,
            effects=host(effects.table),
            biology=host(effects.biology),
            restored=None if effects.restored is None else host(effects.restored),
            columns=host(plan.weights.columns),
            values=host(plan.weights.values),
        )

    def correction(
        self, matrix: Matrix, metadata: Metadata, genes: NDArray[Any], fitted_labels: NDArray[Any] | None
    ) -> Correction:
        """The correction of cells of the fitted batches. The matrix holds these of the fitted `genes`."""
        backend, layout = matrix.backend, Layout.of(metadata, self.terms)
        fitted = pd.Index(self.batches).get_indexer(pd.Index(metadata.batch.levels))
        if new := sorted(metadata.batch.levels[fitted < 0]):
            raise ValueError(
                f"These levels of {metadata.batch.name!r} were not fitted: {listing(map(repr, new))}. "
                "To correct new batches onto the fitted ones, use map_batches."
            )
        if n_missing := np.count_nonzero(~np.isin(self.frame.space.genes, genes)):
            if metadata.cell_type is None:
                raise ValueError(
                    f"The matrix lacks {n_missing:,} of the genes from which the pseudo-cell types were found. "
                    "Give those too, or the types as cell_type: labels_ holds them for the fitted cells."
                )
            weights = self._of_types(metadata.cell_type, fitted[layout.batch], fitted_labels, backend)
        else:
            space = self.frame.for_genes(genes).space
            scores = space.scores(matrix.genes(space.genes))
            weights = self._anchored(
                self.clusters.weights(scores, fitted[layout.batch], backend), metadata, backend
            )
        return soft_correction(
            backend.asarray(self.effects[fitted][:, :, genes]),
            None if self.restored is None else backend.asarray(self.restored[:, :, genes]),
            layout,
            weights,
            None if self.in_reference is None else self.in_reference[fitted],
            backend,
        )

    def mapping(
        self,
        matrix: Matrix,
        metadata: Metadata,
        genes: NDArray[Any],
        seed: Seed,
        is_novel: NDArray[np.bool_] | None = None,
    ) -> Correction:
        """The correction of new batches, while the clusters and their means stay where they are.

        Novel cells, and those with a new level of a covariate, have no part in the estimate, and are moved by their
        batch's mean effect.
        """
        backend, xp, frame = matrix.backend, matrix.backend.xp, self.frame.for_genes(genes)
        if 2 * len(frame.means) < len(self.frame.means):
            raise ValueError(
                "The matrix lacks most of the genes from which the pseudo-cell types were found."
            )
        layout, biology = Layout.of(metadata, self.terms), self.biology[:, :, genes]
        is_new = self._has_new_level(metadata)
        is_known = ~(is_new if is_novel is None else is_new | is_novel)
        chosen = matrix.genes(frame.space.genes)
        with backend.iterating():
            clusters = self._placed(chosen, frame, layout, biology, is_known, np.random.default_rng(seed))
            weights = clusters.weights(frame.space.scores(chosen), layout.batch, backend)
        weights, known = (
            self._anchored(weights, metadata, backend),
            backend.asarray(is_known[:, None], "float64"),
        )
        weights = SparseWeights(weights.columns, weights.values * known, weights.width)

        regression = Regression.of(layout, backend.to_host(layout.sums(layout.values, weights, backend)))
        sums = matrix.group_sums(layout.stratum, len(layout.terms), layout.expanded(weights, backend))
        table = regression.residuals(sums, backend.asarray(biology), backend)
        residuals = Residuals.of(table, frame, layout.batch, weights, backend)
        if not np.isfinite(residuals.squares).all() or not is_known.all():
            matrix.require_finite(matrix.group_sums())
        sizes = Sizes.measured(residuals, regression.mass, 0 * regression.totals, frame, self.spread)
        priors = sizes.prior(self.kinship, INSIDE), sizes.prior(self.kinship, OUTSIDE)
        table = gene_effects(residuals, regression, priors, frame, backend)
        if is_known.all():
            return Correction(layout.batch, weights, table)
        shares = regression.mass / (regression.mass.sum(axis=1, keepdims=True) + 1e-9)
        last = backend.zeros(known.shape, "int32") + weights.width
        return Correction(
            layout.batch,
            SparseWeights(
                xp.concat([weights.columns, last], axis=1),
                xp.concat([weights.values, 1 - known], axis=1),
                weights.width + 1,
            ),
            xp.concat([table, backend.asarray(shares[:, None]) @ table], axis=1),
        )

    def _placed(
        self,
        chosen: Matrix,
        frame: Frame,
        layout: Layout,
        biology: NDArray[Any],
        is_known: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> Clusters:
        """The clusters, with the shifts of new batches, from a sample of their cells."""
        backend, space, count = chosen.backend, frame.space, len(self.type_of)
        cells, identity = sample_cells(layout.batch, rng), np.eye(layout.n_batches)
        sample, layout = Sample.of(frame, chosen.cells(cells), layout.batch[cells]), layout.take(cells)
        if not np.isfinite(sample.scores).all():
            chosen.survey()
        means = biology[:, :, space.genes] @ space.loadings
        means[:, 0] -= space.centre
        centre = np.tensordot(self.totals.sum(axis=0), means, 2) / self.totals[:, :, 0].sum()
        means = means[:count]
        size, kinship = sample.offset_size(identity) / sample.noise, self.kinship
        prior = Sizes(size, size).prior(kinship, INSIDE)[:count, :count]

        shifts = np.repeat(first_offsets(sample, identity)[:, None], count, axis=1)
        clusters = replace(self.clusters, shifts=shifts, allowed=np.ones(shifts.shape[:2], bool))
        scores, batch = backend.asarray(sample.scores), backend.asarray(sample.batch)
        known = backend.asarray(is_known[cells, None], "float64")
        for widening in WIDENING:
            weights = softmax(clusters.logits(scores, batch, backend)[0] / widening, backend.xp) * known
            regression, sums, _ = measure(layout, scores, weights, None, backend)
            residuals = regression.residuals(sums, means, cpu())
            clusters = replace(
                clusters, shifts=Solver(regression, prior, is_free=False).effects(residuals, cpu()) + centre
            )
        return clusters

    def _anchored(self, weights: SparseWeights, metadata: Metadata, backend: Backend) -> SparseWeights:
        if self.anchors is None:
            return weights
        codes = np.full(len(metadata.batch), -1)
        if (labels := metadata.anchors if metadata.cell_type is None else metadata.cell_type) is not None:
            codes = np.append(pd.Index(self.anchors.names).get_indexer(pd.Index(labels.levels)), -1)[
                labels.codes
            ]
        return self.anchors.weights(weights, codes, backend)

    def _of_types(
        self, types: Factor, batch: NDArray[np.int64], fitted_labels: NDArray[Any] | None, backend: Backend
    ) -> SparseWeights:
        """Weights from pseudo-cell types alone: the fitted cells' own, or else the mean of a type's in a batch."""
        names = pd.Index([str(number) for number in range(self.type_of.max() + 1)])
        codes = names.get_indexer(pd.Index(types.levels))
        if unknown := sorted(types.levels[codes < 0]):
            raise ValueError(f"These are no pseudo-cell types of the fit: {listing(map(repr, unknown))}.")
        if fitted_labels is not None and np.array_equal(codes[types.codes], fitted_labels):
            return SparseWeights(
                backend.asarray(self.columns), backend.asarray(self.values), len(self.biology)
            )
        shares = (self.totals[batch, : len(self.type_of), 0] + 1e-9) * (
            codes[types.codes, None] == self.type_of
        )
        columns = np.broadcast_to(np.arange(shares.shape[1], dtype=np.int32), shares.shape)
        values = backend.asarray(shares / shares.sum(axis=1, keepdims=True))
        return SparseWeights(backend.asarray(columns.copy()), values, len(self.biology))

    def _has_new_level(self, metadata: Metadata) -> NDArray[np.bool_]:
        is_new = np.zeros(len(metadata.batch), bool)
        for factor in metadata.factors:
            unknown = ~np.isin(factor.levels, self.terms.levels[self.terms.factors == factor.name])
            if unknown.any():
                is_new |= unknown[factor.codes]
                levels = listing(map(repr, factor.levels[unknown]))
                note = "Those cells were moved only by the mean effect of the others in their batch."
                warn([f"The reference has no cells with {levels} in {factor.name!r}. {note}"])
        return is_new
