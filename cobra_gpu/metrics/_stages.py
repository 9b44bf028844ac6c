"""Reading some cells' values from before and after a correction."""

from dataclasses import replace

import numpy as np
from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.normalization import LARGEST_LOG, Library, Normalize, normalize
from cobra_gpu.metrics._groups import Positions
from cobra_gpu.metrics.results import Result, find_slot
from cobra_gpu.slots import COUNTS, RAW, Slot, lookup, open_input, open_uncorrected, read_library
from cobra_gpu.slots.history import History


class Reader:
    """Reads a sample of the rows, in one pass over each matrix, and takes the logarithm of counts."""

    def __init__(self, adata: AnnData, cells: Positions, batch: Factor, device: Device) -> None:
        self._adata, self._cells, self._batch, self._device = adata, cells, batch, device

    def after(self, result: Result) -> Matrix:
        is_projection = result.record and History.of(self._adata, result.slot)
        return self._read(result.slot, "none" if is_projection else "auto")

    def before(self, result: Result, name: str | None, request: Normalize) -> tuple[Matrix, bool]:
        """The values in the named slot, or else those that were corrected, and whether they are genes."""
        adata = self._adata
        if name:
            slot = find_slot(adata, name)
            return self._read(slot, request), slot.kind != "obsm"
        source = Slot.at(result.record.get("source", "X"))
        method = result.record.get("normalize", "auto") if request == "auto" else request
        history = History.of(adata, result.slot) if result.record else None
        if result.is_scpls and not (history and result.slot == Slot() and RAW.exists(adata)):
            return self._with_confounders(result), True
        # A chain that ends in a new slot still has its last input where it was read.
        if history and (source == result.slot or set(history.steps[:-1]) <= {"normalize"}):
            with open_uncorrected(adata, result.slot, self._batch, method, self._device) as matrix:
                return matrix.cells(self._cells), source.kind != "obsm"
        if source != result.slot:
            with open_input(adata, source, "cobra", self._device) as given:
                kept = [given.slot]  # the source may have been corrected since
        elif not (kept := [slot for slot in (RAW, COUNTS) if source == Slot() and slot.exists(adata)]):
            raise ValueError(
                f"The values from before the correction are no longer in {source}. Name a layer or an embedding "
                "that holds them with before=."
            )
        return self._read(kept[0], method, is_recorded=request == "auto"), source.kind != "obsm"

    def _with_confounders(self, result: Result) -> Matrix:
        """scPLS's input: its result, plus the confounders that it subtracted."""
        scores = np.asarray(lookup(self._adata.obsm, f"X_{result.key}_confounders", "obsm"))[self._cells]
        loadings = np.asarray(lookup(self._adata.varm, f"{result.key}_confounders", "varm"))
        rows = self._read(result.slot, "none")
        return rows.minus(-loadings.T[None], weights=scores) if scores.shape[1] else rows

    def _read(self, slot: Slot, request: Normalize, *, is_recorded: bool = False) -> Matrix:
        with slot.open(self._adata, self._device) as matrix:
            rows = matrix.cells(self._cells)
            if is_recorded and (survey := rows.survey()).fractional and survey.maximum <= LARGEST_LOG:
                return rows  # the counts have been normalised since
            if slot.kind == "obsm" or request == "none":
                return rows
            library = read_library(self._adata, matrix)
            library = (
                Library() if library.whole is None else replace(library, whole=library.whole[self._cells])
            )
            logged = slot != COUNTS and slot.is_logged(self._adata.uns)
            return normalize(rows, self._batch.take(self._cells), request, library, logged=logged).values


def scored_genes(adata: AnnData, result: Result) -> Positions:
    """The genes that a result speaks for: those of a PCA, or scPLS's targets."""
    if result.is_scpls and (key := f"{result.key}_role") in adata.var:
        return np.flatnonzero(np.asarray(adata.var[key]) == "target")
    key = "PCs_cobra" if result.key == "pca_cobra" else result.key
    if result.slot.kind == "obsm" and key in adata.varm:
        return np.flatnonzero(np.asarray(adata.varm[key]).any(axis=1))
    return np.arange(adata.n_vars)
