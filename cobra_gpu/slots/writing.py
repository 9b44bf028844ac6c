"""Writing a call's result into an AnnData, so that neither the counts nor the uncorrected values are lost."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.messages import logger
from cobra_gpu.methods.normalization import look_like_counts, sample_values, sampled_kind
from cobra_gpu.slots.history import History, Probe, history_record
from cobra_gpu.slots.reading import Input, holds
from cobra_gpu.slots.slot import COUNTS, RAW, Slot, make_real

type Fields = Mapping[str, Mapping[str, Any]]
"""The entries to set in "obs", "var", "obsm", "varm" and "uns"."""


@dataclass
class Output:
    """Where a call's result goes. Use `hold`, then `deliver`. Until the result is there, nothing changes."""

    given: Input
    target: Slot
    inplace: bool = True
    keep_raw: bool = False

    def __post_init__(self) -> None:
        self.keep_raw = self.keep_raw and self.inplace and self.target == Slot() and self._raw_is_free()
        self._normalized = False
        self._raw: Any = None
        self._before: Probe | None = None
        # A refusal comes before any work. For X there is none, and `hold` is told whether it has counts.
        self._counts_to = None if self.target == Slot() else self._place_for_counts()

    def hold(self, values: Matrix, *, normalized: bool, dense: bool = True) -> Matrix:
        """Take note of the uncorrected values, and return them in the form in which to read them from now on.

        `normalized` says that they were made from counts. `dense` says that the result will be dense.
        """
        self._normalized = normalized
        if normalized or self.target == Slot():
            self._counts_to = self._place_for_counts()
        self._before = Probe.of(values) if self.inplace else None
        if self.keep_raw:
            self._raw, values = values.snapshot()
            return values
        return values.into_result() if dense else values

    def deliver(self, result: Matrix, fields: Fields) -> Any:
        """Compute the result, and return it or write everything."""
        if not self.inplace:
            return result.collect()
        adata, given = self.given.adata, self.given
        new = {RAW: History([], "", after=self._before)} if self.keep_raw else {}
        history = history_record(adata, new | {self.target: self._history(Probe.of(result))})
        logs = self.target.log_record(adata.uns, given.slot, normalized=self._normalized)
        values = result.collect()
        make_real(adata, in_memory=self.target == Slot())  # assigning to a backed X would write into its file
        if self.keep_raw:
            _set_raw(adata, adata.X if given.slot == Slot() and not self._normalized else self._raw)
        if self._counts_to is not None and not self._counts_to.exists(adata):
            self._counts_to.write(adata, adata.X)
        self.target.write(adata, values)
        annotate(adata, {**fields, "uns": {**fields.get("uns", {}), **history, **logs}})
        return None

    def _history(self, after: Probe) -> History:
        given, earlier = self.given, self.given.history
        if earlier is not None and (earlier.steps or given.slot == RAW):
            before = earlier.before if earlier.is_correction else self._before
            return replace(earlier, steps=[*earlier.steps, given.step], before=before, after=after)
        origin = given.slot if given.slot != self.target else self._counts_to
        uncut = given.matrix.shape[1] if given.is_plain and self._normalized else 0
        return History([given.step], str(origin or ""), uncut, self._before, after)

    def _raw_is_free(self) -> bool:
        """Whether `raw` is empty, or holds what an earlier call put there, which this one's input now outdates."""
        adata, given = self.given.adata, self.given
        if adata.raw is None:
            return True
        ours, is_chained = History.of(adata, RAW), given.history is not None and given.history.is_correction
        if ours is None or is_chained or given.slot == RAW or adata.raw.n_vars != adata.n_vars:
            return False
        return (
            holds(adata, RAW, ours.after, given.matrix.backend)
            and sampled_kind(given.matrix) != "negative values"
        )

    def _place_for_counts(self) -> Slot | None:
        """The slot that will hold the target's counts, if it has any. Refuse to replace the only copy in a layer."""
        adata, target, backend = self.given.adata, self.target, self.given.matrix.backend
        if self.inplace and target == COUNTS:
            raise ValueError(
                f"The result would replace the counts in {target}. Name another layer with key_added=."
            )
        if not self.inplace or target.kind == "obsm" or not target.exists(adata):
            return None
        with target.open(adata, backend) as old:
            is_input = target == self.given.slot
            if not (
                (self._normalized or look_like_counts(old)) if is_input else sampled_kind(old) == "counts"
            ):
                return None
            layers = [Slot("layers", key) for key in adata.layers if key]
            others = [COUNTS] if target == Slot() else [Slot(), *layers]
            for other in others:
                if other != target and other.exists(adata) and _is_copy(adata, other, target, old):
                    return other
        if target != Slot():
            raise ValueError(
                f"The result would replace the counts in {target}. Name a new layer for it with key_added=."
            )
        names = ("counts" if number == 1 else f"counts_{number}" for number in count(1))
        place = Slot("layers", next(name for name in names if name not in adata.layers))
        if place != COUNTS:
            logger.warning(f"{COUNTS} differs from the counts in X, so those are kept in {place}.")
        return place


def annotate(adata: AnnData, fields: Fields) -> None:
    make_real(adata)
    for attribute, entries in fields.items():
        for key, value in entries.items():
            getattr(adata, attribute)[key] = value


def _is_copy(adata: AnnData, slot: Slot, original: Slot, values: Matrix) -> bool:
    """Whether a slot has these values, by a sample of the cells and, unless it is lazy, by every cell's total."""
    if slot.read(adata) is original.read(adata):
        return True
    with slot.open(adata, values.backend) as other:
        if other.is_lazy != values.is_lazy or not np.allclose(sample_values(other), sample_values(values)):
            return False
        totals = (each.backend.to_host(each.survey().totals) for each in (other, values))
        return values.is_lazy or np.allclose(next(totals), next(totals))


def _set_raw(adata: AnnData, values: Any) -> None:
    var = adata.var.copy() if isinstance(adata.var, pd.DataFrame) else adata.var.to_memory()
    with warnings.catch_warnings(action="ignore"):  # about duplicate names, which have been reported already
        adata.raw = AnnData(values, obs=pd.DataFrame(index=adata.obs_names), var=var)
