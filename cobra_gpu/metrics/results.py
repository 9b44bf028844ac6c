"""Finding a correction's result in an AnnData, and the record of the call that wrote it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from anndata import AnnData

from cobra_gpu.slots import RAW, Slot, lookup

USUAL_KEYS = ("cobra", "pca_cobra", "cobra_counts")
"""The records in `uns` that are looked at first."""


@dataclass(frozen=True)
class Result:
    slot: Slot
    key: str = ""
    record: Mapping[str, Any] = field(default_factory=dict)
    """``uns[key]``, which is empty for another method's result."""

    @property
    def is_scpls(self) -> bool:
        return "n_confounders" in self.record


def recorded_results(adata: AnnData) -> list[Result]:
    """The results of this package's calls: COBRA's projection, PCs and counts, and then scPLS's."""
    if not isinstance(adata, AnnData):
        raise TypeError(f"This function takes an AnnData, not {type(adata).__name__}.")
    results = []
    for key in dict.fromkeys([*USUAL_KEYS, *reversed(list(adata.uns))]):
        if isinstance(record := adata.uns.get(key), Mapping) and {"version", "source"} <= record.keys():
            scores = Slot("obsm", key if key in adata.obsm else f"X_{key}")
            slot = Slot.at(record["target"]) if "target" in record else scores
            results += [Result(slot, key, _in_memory(record))] * slot.exists(adata)
    return sorted(results, key=lambda result: result.is_scpls)


def find_result(adata: AnnData, name: str | None) -> Result:
    """The result in the slot with this name. By default the first that is on record, or else X."""
    results = recorded_results(adata)
    slot = find_slot(adata, name) if name else results[0].slot if results else Slot()
    return next((result for result in results if result.slot == slot), Result(slot))


def find_slot(adata: AnnData, name: str) -> Slot:
    """From "X", "raw", a key of `layers` or `obsm`, or a path such as "layers/counts"."""
    slots = [
        *(Slot("obsm", key) for key in adata.obsm),
        *(Slot("layers", key) for key in adata.layers if key),
    ]
    by_key = {"raw": RAW} if RAW.exists(adata) else {}
    by_key |= {slot.key: slot for slot in slots} | {"X": Slot()}
    return {str(slot): slot for slot in slots}.get(name) or lookup(by_key, name, "layers or obsm")


def _in_memory(record: Mapping[str, Any]) -> dict[str, Any]:
    """Load the lists and tables that `anndata.experimental.read_lazy` leaves on disk."""
    loaded = {name: v.to_memory() if hasattr(v, "to_memory") else v for name, v in record.items()}
    return {name: np.asarray(v).tolist() if hasattr(v, "compute") else v for name, v in loaded.items()}
