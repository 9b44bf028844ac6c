"""A fitted correction that outlives its data: it corrects any of its cells and genes, and new batches."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.design import Design, Singletons
from cobra_gpu.methods.cobra.model import Correction, batch_effects, fitted, stratum_means
from cobra_gpu.methods.cobra.projection import projection
from cobra_gpu.methods.cobra.strata import BATCH, CELL_TYPE, Cells, Strata
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata


@dataclass(frozen=True)
class Reference:
    """Host arrays only, so that it can be saved and used on any device."""

    strata: Strata
    singletons: Singletons
    effects: NDArray[np.float64]  # strata x weights x genes
    biology: NDArray[np.float64]  # the preserved fit, in the same shape

    @classmethod
    def fit(cls, matrix: Matrix, design: Design) -> Self:
        backend, means = matrix.backend, stratum_means(matrix, design)
        biology = backend.to_host(fitted(means, design.preserved, backend))
        return cls(
            design.strata, design.singletons, backend.to_host(batch_effects(means, design, backend)), biology
        )

    def genes(self, index: NDArray[Any] | slice) -> Self:
        return replace(self, effects=self.effects[:, :, index], biology=self.biology[:, :, index])

    def correction(self, metadata: Metadata, *, keep_singletons: bool) -> Correction:
        """For cells of the fitted batches."""
        return Correction.of(
            self.strata.place(metadata), self.effects, self.singletons if keep_singletons else None
        )

    def mapping(
        self, matrix: Matrix, metadata: Metadata, *, keep_singletons: bool
    ) -> tuple[Correction, list[str]]:
        """For cells of new batches: their own full fit is replaced by the reference's fit of the biology.

        Also returns notes on the cells that the reference has no counterpart for, which keep their values.
        """
        if old := sorted(set(metadata.batch.levels) & set(self.strata.labels[:, BATCH])):
            raise ValueError(
                f"These batches are in the reference, so use transform: {listing(map(repr, old))}."
            )
        backend, design = matrix.backend, Design.of(self.strata.aligned(metadata))
        new, n_old = design.strata, len(self.strata.sizes)

        # Project the reference's fit onto the design that it already lies in, with the new strata along as
        # rows without mass: that evaluates it at their cell types and covariates.
        terms = projection(_joined(self.strata, new), (CELL_TYPE,), np.r_[self.strata.sizes, 0 * new.sizes])
        table = np.concatenate([self.biology, np.zeros((len(new.sizes), *self.biology.shape[1:]))])
        effects = fitted(stratum_means(matrix, design), design.full, backend)
        effects -= fitted(backend.asarray(table), terms, backend)[n_old:, ...]

        seen = {tuple(row) for row in self.strata.labels[:, CELL_TYPE:]}
        known = np.array([tuple(row) in seen for row in new.labels[:, CELL_TYPE:]])
        cells = Cells(design.cells.stratum, design.cells.weights * known[design.cells.stratum, None])
        unknown = dict.fromkeys(" / ".join(map(repr, row)) for row in new.labels[~known, CELL_TYPE:])
        note = f"The reference has no {listing(unknown)}: those {new.sizes[~known].sum():,.0f} cells keep their values."
        return Correction.of(cells, effects, design.singletons if keep_singletons else None), [note] * bool(
            unknown
        )


def _joined(first: Strata, second: Strata) -> Strata:
    per_stratum = {field.name for field in fields(Strata)} - {"names", "slope_names", "resolution"}
    return replace(
        first, **{name: np.concatenate([getattr(first, name), getattr(second, name)]) for name in per_stratum}
    )
