"""A fitted projection that outlives its data: it corrects any of its cells and genes, and new batches."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.design import Design, Singletons
from cobra_gpu.methods.cobra.effects import Correction, fitted, stratum_means
from cobra_gpu.methods.cobra.gram_schmidt import divide
from cobra_gpu.methods.cobra.projection import projection
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.cobra.strata import BATCH, CELL_TYPE, Strata
from cobra_gpu.methods.messages import listing, log_singletons, warn
from cobra_gpu.methods.metadata import Metadata

NOVEL = "unknown"
"""The type of a cell that is unlike all of the reference's."""


@dataclass(frozen=True)
class Tables:
    """The effects and the biology of each stratum, on the host, so that they can be saved and used anywhere."""

    strata: Strata
    singletons: Singletons
    effects: NDArray[np.float64]  # strata x weights x genes
    biology: NDArray[np.float64]  # what the full fit is replaced by, in the same shape

    @classmethod
    def of(cls, design: Design, means: Array, effects: Array, backend: Backend) -> Self:
        biology = backend.to_host(fitted(means, design.full, backend) - effects)
        effects = backend.to_host(effects)
        if design.in_reference is not None:
            effects = effects * ~design.in_reference[:, None, None]
        return cls(design.strata, design.singletons, effects, biology)

    def for_genes(self, index: NDArray[Any] | slice) -> Self:
        return replace(self, effects=self.effects[:, :, index], biology=self.biology[:, :, index])

    def correction(self, metadata: Metadata, settings: CobraSettings) -> Correction:
        """The correction of cells of the fitted batches."""
        cells = self.strata.place(metadata)
        spared = self.singletons.mask(cells) & bool(settings.keep_singletons)
        log_singletons(int(spared.sum()))
        return Correction.of(cells, self.effects, spared)

    def mapping(
        self, matrix: Matrix, metadata: Metadata, settings: CobraSettings, *, offset_others: bool = False
    ) -> Correction:
        """The correction of new batches: their own full fit is replaced by the fitted biology.

        Cells that the fit has no counterpart for keep their values, with a warning. With `offset_others`, they
        and the singletons lose the mean effect of their batch's other cells instead.
        """
        backend = matrix.backend
        design = Design.of(self.strata.aligned(metadata), replace(settings, reference=None))
        new, both = design.strata, _joined(self.strata, design.strata)
        matrix.require_finite(means := stratum_means(matrix, design))

        # Project the fitted biology onto the design that it already lies in, with the new strata along as
        # rows without mass: that evaluates it at their cell types and covariates.
        terms = projection(both, both.codes(CELL_TYPE), np.r_[self.strata.sizes, 0 * new.sizes])
        table = np.concatenate([self.biology, np.zeros((len(new.sizes), *self.biology.shape[1:]))])
        effects = fitted(means, design.full, backend)
        effects -= fitted(backend.asarray(table), terms, backend)[len(self.strata.sizes) :, ...]

        seen = {tuple(row) for row in self.strata.labels[:, CELL_TYPE:]}
        is_new = np.array([tuple(row) not in seen for row in new.labels[:, CELL_TYPE:]])
        is_named = is_new & ~(offset_others & (new.labels[:, CELL_TYPE] == NOVEL))
        if unknown := dict.fromkeys(" / ".join(map(repr, row)) for row in new.labels[is_named, CELL_TYPE:]):
            fate = "are moved only by their batch's offset" if offset_others else "keep their values"
            warn(
                f"The reference has no {listing(unknown)}: those {new.sizes[is_named].sum():,.0f} cells {fate}."
            )
        if offset_others:
            return _with_offsets(design, effects, is_new, backend)
        log_singletons(int(design.is_spared.sum()))
        return Correction.of(design.cells, effects, design.is_spared | is_new[design.cells.stratum])


def _with_offsets(design: Design, effects: Array, is_new: NDArray[np.bool_], backend: Backend) -> Correction:
    """Add a row of effects for each batch, and give it to the cells that cannot have their own stratum's."""
    strata, cells, xp = design.strata, design.cells, backend.xp
    batch, mass = strata.codes(BATCH), strata.sizes * ~(is_new | design.singletons.whole)
    totals, offsets = np.bincount(batch, mass), backend.zeros((int(batch.max()) + 1, *effects.shape[1:]))
    if lost := dict.fromkeys(strata.labels[totals[batch] == 0, BATCH]):
        warn(
            f"Too few cells of {listing(map(repr, lost))} are like the reference's, so they keep their values."
        )
    shares = divide(mass, totals[batch])[:, None] * np.eye(strata.n_weights)[0]
    backend.add_sums(
        backend.contiguous(effects[:, 0, :]), backend.asarray(batch), backend.asarray(shares), False, offsets
    )
    is_other = is_new[cells.stratum] | design.is_spared
    groups = np.where(is_other, len(batch) + batch[cells.stratum], cells.stratum)
    return Correction(groups, cells.weights, xp.concat([effects, offsets]))


def _joined(first: Strata, second: Strata) -> Strata:
    per_stratum = {field.name for field in fields(Strata)} - {"names", "slope_names", "resolution"}
    return replace(
        first, **{name: np.concatenate([getattr(first, name), getattr(second, name)]) for name in per_stratum}
    )
