"""The plan: everything about a correction that follows from the metadata alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.methods.cobra import confounding
from cobra_gpu.methods.cobra.projection import Term, projection
from cobra_gpu.methods.cobra.strata import BATCH, CELL_TYPE, Cells, Strata
from cobra_gpu.methods.metadata import Metadata

EXACT_FIT = 1e-9  # how close to 1 a leverage must be


@dataclass(frozen=True)
class Singletons:
    """Recognises the cells that the full design fits exactly, whose values the projection would erase."""

    leverage: NDArray[np.float64]  # strata x weights x weights: a cell's leverage is w' H w
    whole: NDArray[np.bool_]  # the strata with no other cells: their effects are only those cells' noise

    def among(self, cells: Cells) -> NDArray[np.bool_]:
        if cells.weights.shape[1] == 1:
            return self.whole[cells.stratum]
        return self.whole[cells.stratum] | _exactly_fitted(self.leverage, cells)


@dataclass(frozen=True)
class Design:
    strata: Strata
    cells: Cells
    orthogonalize: bool = True

    @classmethod
    def of(cls, metadata: Metadata, *, orthogonalize: bool = True) -> Self:
        return cls(*Strata.of(metadata), orthogonalize)

    @cached_property
    def full(self) -> list[Term]:
        """``~ batch * cell_type * (covariates)``."""
        return projection(self.strata, (BATCH, CELL_TYPE))

    @cached_property
    def preserved(self) -> list[Term]:
        """The fit that is put back: ``~ cell_type * (covariates)``, or its within-batch estimate."""
        if self.orthogonalize or not self._has_covariates:
            return self._biology
        return [*self._biology, confounding.within_batch_term(self._directions)]

    @cached_property
    def is_saturated(self) -> bool:
        """Whether the full design fits every stratum's mean and slopes exactly, and so need not be applied."""
        rank = sum(float(np.sum(term.basis * term.dual)) for term in self.full)
        return round(rank) == np.count_nonzero(np.diagonal(self.strata.whitening, axis1=1, axis2=2))

    @cached_property
    def singletons(self) -> Singletons:
        n_strata, n_weights = len(self.strata.sizes), self.strata.n_weights
        basis = np.hstack([term.basis for term in self.full]).reshape(n_strata, n_weights, -1)
        leverage = basis @ basis.transpose(0, 2, 1)
        if n_weights == 1:
            return Singletons(leverage, np.abs(leverage[:, 0, 0] - 1) < EXACT_FIT)
        exact = np.bincount(self.cells.stratum, _exactly_fitted(leverage, self.cells))
        return Singletons(leverage, exact == self.strata.sizes)

    @cached_property
    def contrasts(self) -> pd.DataFrame:
        return confounding.contrast_table(self.strata, self._directions if self._has_covariates else [])

    def notes(self) -> list[str]:
        """What this design leaves uncorrected, for the user."""
        name, batches = self.strata.names[BATCH], self.strata.labels[:, BATCH]
        if len(set(batches)) == 1:
            return [f"{name!r} has only one batch, {batches[0]!r}, so there is nothing to correct."]
        if self.strata.codes(BATCH, CELL_TYPE).max() == self.strata.codes(CELL_TYPE).max():
            return [f"No cell type is found in more than one level of {name!r}, so nothing was corrected."]
        if not self._has_covariates:
            return []
        return list(
            confounding.confounding_notes(self.strata, self.contrasts, orthogonalize=self.orthogonalize)
        )

    @property
    def _has_covariates(self) -> bool:
        return len(self.strata.names) + len(self.strata.slope_names) > 2

    @cached_property
    def _biology(self) -> list[Term]:
        return projection(self.strata, (CELL_TYPE,))

    @cached_property
    def _directions(self) -> list[confounding.Directions]:
        return confounding.canonical_directions(self.strata, self._biology)


def _exactly_fitted(leverage: NDArray[Any], cells: Cells) -> NDArray[np.bool_]:
    """Only a new cell can pass 1: its covariates are so far out that its effect is noisier than its values."""
    total = np.zeros(len(cells.stratum))
    for j, k in np.ndindex(leverage.shape[1:]):
        total += cells.weights[:, j] * cells.weights[:, k] * leverage[cells.stratum, j, k]
    return total > 1 - EXACT_FIT
