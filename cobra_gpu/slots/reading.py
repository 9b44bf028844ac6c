"""Opening a call's input. Where the slot already holds that call's result, the input is what it was made from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.columns import Column, Factor, as_series
from cobra_gpu.methods.messages import logger
from cobra_gpu.methods.normalization import (
    NEARLY_WHOLE,
    Library,
    look_like_counts,
    normalize,
    sample_values,
    sampled_kind,
)
from cobra_gpu.slots.columns import column
from cobra_gpu.slots.history import HISTORY, History, Probe
from cobra_gpu.slots.slot import COUNTS, RAW, Slot

TOTALS = ("total_counts", "n_counts", "nCount_RNA")
"""The columns in which scanpy and Seurat record each cell's counts."""


@dataclass(frozen=True)
class Input:
    adata: AnnData
    slot: Slot
    """Where `matrix` is from: the slot that was asked for, unless the call starts again."""
    matrix: Matrix
    step: str
    history: History | None
    """That of the slot that was asked for, up to but without this step."""
    is_plain: bool = False
    """Whether the call gives counts plain logarithms, with no size factors."""

    @property
    def logged(self) -> bool:
        return self.slot.is_logged(self.adata.uns)

    def library(self, size_factors: str | Column | None = None) -> Library:
        return read_library(self.adata, self.matrix, size_factors)


@contextmanager
def open_input(
    adata: AnnData,
    source: Slot,
    step: str,
    device: Device,
    *,
    compute_bound: bool = False,
    is_plain: bool = False,
) -> Iterator[Input]:
    """Open a slot for a step such as "cobra". A step with another name is applied on top of the earlier ones."""
    with ExitStack() as stack:
        slot, visited = source, []
        while True:  # an origin may itself have been corrected since
            matrix = stack.enter_context(slot.open(adata, device, compute_bound=compute_bound))
            history = _believed(adata, slot, matrix, step)
            if history is None or step not in history.steps:
                break
            visited.append(slot)
            earlier = replace(history, steps=history.steps[: history.steps.index(step)])
            slot = Slot.at(history.origin) if history.origin and not earlier.steps else RAW
            # Counts that have since been cut to fewer genes no longer give the library sizes.
            is_cut = is_plain and history.uncut_genes > adata.n_vars
            is_lost = slot == RAW or slot in visited or not slot.exists(adata)
            may_use_raw = (is_lost or is_cut) and not earlier.is_correction and visited[-1] == Slot()
            if may_use_raw and holds(adata, RAW, history.before, device):
                slot, history = RAW, earlier
                matrix = stack.enter_context(RAW.open(adata, device, compute_bound=compute_bound))
                break
            if is_lost:
                raise ValueError(_how_to_restart(visited[-1], history, "and its input was not kept"))
        if visited:
            logger.info(f"{source} holds an earlier result of this call, so it starts again from {slot}.")
        yield Input(adata, slot, matrix, step, history, is_plain)


@contextmanager
def open_uncorrected(
    adata: AnnData, corrected: Slot, batch: Factor, method: str, device: Device
) -> Iterator[Matrix]:
    """Open the normalised values from which a slot's correction was made. `method` is its normalisation."""
    history = History.of(adata, corrected)
    if history is not None and corrected == Slot() and holds(adata, RAW, history.before, device):
        with RAW.open(adata, device) as matrix:
            yield matrix
        return
    if history is not None and history.origin and (origin := Slot.at(history.origin)).exists(adata):
        with origin.open(adata, device) as matrix:
            request: Any = method
            values = normalize(matrix, batch, request, read_library(adata, matrix)).values
            if history.before is None or history.before.is_in(values) is not False:
                yield values
                return
    raise ValueError(
        f"The values from before the correction of {corrected} are no longer in raw, in the counts or where they "
        "were read. Name a layer or an embedding that holds them with before=, or correct with key_added=."
    )


def counts_slot(adata: AnnData, layer: str | None) -> Slot:
    """Where a call that needs counts reads them: the layer that is named, or else "counts", or else X."""
    return COUNTS if layer is None and isinstance(adata, AnnData) and COUNTS.exists(adata) else Slot.of(layer)


def read_library(adata: AnnData, matrix: Matrix, size_factors: str | Column | None = None) -> Library:
    """The user's size factors, and each cell's counts over all genes where `obs` or `raw` has them."""
    factors = None
    if size_factors is not None:
        name = size_factors if isinstance(size_factors, str) else "size_factors"
        given = column(adata.obs, name) if isinstance(size_factors, str) else size_factors
        factors = _numbers(as_series(name, given, adata.shape))
        if count := np.count_nonzero(~(np.isfinite(factors) & (factors > 0))):
            raise ValueError(
                f"{name!r} is missing, or is not a positive number, for {count:,} of {len(factors):,} cells."
            )
    if recorded := {key: _numbers(column(adata.obs, key)) for key in TOTALS if key in adata.obs.columns}:
        key = max(recorded, key=lambda key: np.nansum(recorded[key]))  # one may date from after a cut
        return Library(factors, recorded[key], f"obs[{key!r}]")
    if adata.raw is not None and adata.raw.n_vars > adata.n_vars:
        with replace(RAW, key="all").open(adata, matrix.backend) as raw:
            if look_like_counts(raw):
                return Library(factors, raw.backend.to_host(raw.survey().totals), "raw")
    return Library(factors)


def _believed(adata: AnnData, source: Slot, matrix: Matrix, step: str) -> History | None:
    """The slot's history, unless its values show that it has been given others since."""
    histories = History.all(adata)
    history = histories.pop(source, None)
    for slot, other in histories.items():  # as after ``adata.X = adata.layers["corrected"]``
        is_alike = other.is_correction and (slot.kind == "obsm") == (source.kind == "obsm")
        if is_alike and other.after and other.after.is_in(matrix):
            is_unmoved = (other.before and other.before.is_in(matrix)) or (
                history and history.after and history.after.is_in(matrix)
            )
            if not is_unmoved:
                from_x = other.origin == str(source) == "X"
                return replace(other, origin=str(COUNTS) if from_x else other.origin)
    if history is None:
        return None
    is_after = history.after and history.after.is_in(matrix, scaled=history.is_correction)
    if is_after:
        return history
    if history.before and history.before.is_in(matrix, scaled=True):
        return None
    values = sample_values(matrix)
    if source.kind == "obsm":
        return history if is_after is None else None  # an embedding that differs has been computed anew
    if values.min() >= -NEARLY_WHOLE and (values == 0).any():  # a projection makes some zeros negative
        return None
    if is_after is False and step in history.steps:
        raise ValueError(
            _how_to_restart(source, history, "and has changed since")
            + f" If it holds new, uncorrected values, delete uns[{HISTORY!r}] and uns['cobra']."
        )
    return history


def holds(adata: AnnData, slot: Slot, probe: Probe | None, device: Device) -> bool:
    """Whether a slot has these uncorrected values. If none of their cells or genes is left, it must look so."""
    if probe is None or not slot.exists(adata):
        return False
    with slot.open(adata, device) as matrix:
        found = probe.is_in(matrix)
        return sampled_kind(matrix) == "logarithms" if found is None else found


def _how_to_restart(source: Slot, history: History, problem: str) -> str:
    calls = [f"pp.{step.partition(':')[0]}" for step in history.steps]
    if len(calls) > 1 and history.origin:
        way = f"Run the calls again from the first, {calls[0]}, which starts from {history.origin}."
    elif history.origin:
        way = f"Put the values of {history.origin} back in {source}, or read them with layer= and key_added=."
    else:
        way = f"Put the uncorrected values back in {source}, and use key_added= to keep them."
    return f"{source} has been through {' and '.join(calls)} {problem}, so this call would stack on itself. {way}"


def _numbers(values: pd.Series) -> Any:
    numbers = values if values.dtype.kind in "iuf" else pd.to_numeric(values.astype(object), errors="coerce")
    return numbers.to_numpy(np.float64, na_value=np.nan)
