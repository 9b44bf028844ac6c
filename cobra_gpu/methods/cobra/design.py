"""The plan: everything about a correction that follows from the metadata alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.methods.cobra import confounding
from cobra_gpu.methods.cobra.projection import Term, additive_term, mean_term, projection
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.cobra.strata import BATCH, CELL_TYPE, Cells, Strata
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata, cross

MANY_SINGLETONS = 0.2
EXACT_FIT = 1e-9  # how close to 1 a leverage must be


@dataclass(frozen=True)
class Singletons:
    """Recognises the cells that the full design fits exactly, whose values the projection would erase."""

    leverage: NDArray[np.float64]  # strata x weights x weights: a cell's leverage is w' H w
    whole: NDArray[np.bool_]  # the strata with no other cells: their effects are only those cells' noise

    def mask(self, cells: Cells) -> NDArray[np.bool_]:
        return self.whole[cells.stratum] | _exactly_fitted(self.leverage, cells)


@dataclass(frozen=True)
class Design:
    strata: Strata
    cells: Cells
    settings: CobraSettings
    keys: tuple[NDArray[np.int64], ...]
    """Each stratum's level of each batch key. The key with the most levels comes first."""
    in_reference: NDArray[np.bool_] | None
    """The strata of the reference batch, if there is one."""

    @classmethod
    def of(cls, metadata: Metadata, settings: CobraSettings) -> Self:
        strata, cells = Strata.of(metadata)
        ranked = sorted(metadata.several_keys, key=lambda key: -len(key.levels))
        keys = tuple(strata.of_cells(key.codes, cells) for key in ranked) or (strata.codes(BATCH),)
        reference = settings.reference
        in_reference = None if reference is None else strata.of_cells(metadata.in_batch(reference), cells)
        return cls(strata, cells, settings, keys, in_reference)

    @cached_property
    def full(self) -> list[Term]:
        """``~ (batch_1 + batch_2 + ...) * cell_type * (covariates)``."""
        return self._with_other_keys(projection(self.strata, cross(self.keys[0], self._types)), self._biology)

    @cached_property
    def preserved(self) -> list[Term]:
        """The fit that is put back: ``~ cell_type * (covariates)``, or its within-batch estimate."""
        if self.settings.orthogonalize or not self._has_covariates:
            return self._biology
        return [*self._biology, confounding.within_batch_term(self._directions)]

    @cached_property
    def onto_reference(self) -> list[list[Term]]:
        """Fits to the reference batch's effects, to be taken off all effects in turn.

        Each type's mean comes first, and serves the covariates' levels that the reference lacks.
        """
        if self.in_reference is None:
            return []
        sizes = self._reference_sizes
        return [[mean_term(self.strata, self._types, sizes)], projection(self.strata, self._types, sizes)]

    @cached_property
    def is_saturated(self) -> bool:
        """Whether the full design fits every stratum's mean and slopes exactly, and so need not be applied."""
        rank = sum(float(np.sum(term.basis * term.dual)) for term in self.full)
        return round(rank) == np.count_nonzero(np.diagonal(self.strata.whitening, axis1=1, axis2=2))

    @cached_property
    def singletons(self) -> Singletons:
        sizes = self.strata.sizes
        exact = np.bincount(self.cells.stratum[self.is_singleton], minlength=len(sizes))
        return Singletons(self._leverage, exact == sizes)

    @cached_property
    def is_singleton(self) -> NDArray[np.bool_]:
        """The mask of the cells that the full design fits exactly."""
        return _exactly_fitted(self._leverage, self.cells)

    @cached_property
    def is_spared(self) -> NDArray[np.bool_]:
        """The mask of the cells that keep their values: the singletons if so set, and the reference batch."""
        spared = self.is_singleton & bool(self.settings.keep_singletons)
        return spared if self.in_reference is None else spared | self.in_reference[self.cells.stratum]

    @cached_property
    def contrasts(self) -> pd.DataFrame:
        return (
            confounding.contrast_table(self.strata, self._directions)
            if self._has_covariates
            else confounding.NO_CONTRASTS.copy()
        )

    def notes(self) -> Iterator[str]:
        """What this design leaves uncorrected, for the user."""
        name, labels = self.strata.names[BATCH], self.strata.labels
        if len(set(labels[:, BATCH])) == 1:
            yield f"{name!r} has only one batch, {labels[0, BATCH]!r}, so there is nothing to correct."
            return
        if self.strata.codes(BATCH, CELL_TYPE).max() == self._types.max():
            yield f"No cell type is found in more than one level of {name!r}, so nothing was corrected."
            return
        if (
            self.settings.keep_singletons
            and len(self.is_singleton) > 50
            and self.is_singleton.mean() > MANY_SINGLETONS
        ):
            yield (
                f"{self.is_singleton.mean():.0%} of the cells have no other of their batch, type and covariates to be "
                "compared with, and were left uncorrected. Use coarser labels, or give numbers as numbers."
            )
        if self.in_reference is not None and len(self.keys) > 1:
            yield "The reference batch's cells keep their values, and so also the effects of the other batch keys."
        if self.in_reference is not None:
            sizes = np.bincount(self._types, self._reference_sizes)
            is_absent = (sizes[self._types] == 0) & ~self.in_reference
            if absent := dict.fromkeys(labels[is_absent, CELL_TYPE]):
                yield (
                    f"The reference batch has too few cells, or none, of {listing(map(repr, absent))}. "
                    "Those cells were aligned between the other batches only."
                )
        if self._has_covariates:
            orthogonalize = self.settings.orthogonalize
            yield from confounding.confounding_notes(self.strata, self.contrasts, orthogonalize=orthogonalize)

    @property
    def _has_covariates(self) -> bool:
        return len(self.strata.names) + len(self.strata.slope_names) > 2

    @cached_property
    def _leverage(self) -> NDArray[np.float64]:
        basis = np.hstack([term.basis for term in self.full]).reshape(*self.strata.whitening.shape[:2], -1)
        return basis @ basis.transpose(0, 2, 1)

    @cached_property
    def _types(self) -> NDArray[np.int64]:
        return self.strata.codes(CELL_TYPE)

    @property
    def _reference_sizes(self) -> NDArray[np.float64]:
        """The sizes of the strata that others are moved onto, or else 0. A singleton is only its own noise."""
        return np.where(self.singletons.whole, 0.0, self.strata.sizes) * np.asarray(self.in_reference)

    @cached_property
    def _biology(self) -> list[Term]:
        return projection(self.strata, self._types)

    @cached_property
    def _directions(self) -> list[confounding.Directions]:
        first = mean_term(self.strata, cross(self.keys[0], self._types))
        batches = self._with_other_keys([first], [mean_term(self.strata, self._types)])
        return confounding.canonical_directions(self.strata, self._biology, batches)

    def _with_other_keys(self, first: list[Term], within: list[Term]) -> list[Term]:
        return first + (additive_term(self.strata, self.keys[1:], within, first) if self.keys[1:] else [])


def _exactly_fitted(leverage: NDArray[Any], cells: Cells) -> NDArray[np.bool_]:
    """The mask of cells with leverage of 1 or more. Above 1 occurs only where `transform` extrapolates."""
    from cobra_gpu.backend import groups  # it loads numba, which importing the package must not

    return groups.quadratic_forms(cells.weights, leverage, cells.stratum) > 1 - EXACT_FIT
