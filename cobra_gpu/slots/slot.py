"""Reading a matrix from an AnnData, and writing one to it without touching any buffer that the user holds."""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Self

import pandas as pd
from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix, open_matrix
from cobra_gpu.slots.columns import lookup

LOG_RECORD = "cobra_log"
"""The key in `uns` that lists the slots that hold our logarithms."""


@dataclass(frozen=True)
class Slot:
    """X, a layer or an embedding."""

    kind: Literal["X", "layers", "obsm"] = "X"
    key: str = ""

    @classmethod
    def of(cls, layer: str | None, obsm: str | None = None) -> Self:
        if layer is not None and obsm is not None:
            raise ValueError("Give layer or obsm, not both.")
        if obsm is not None:
            return cls("obsm", obsm)
        return cls() if layer is None else cls("layers", layer)

    def __str__(self) -> str:
        """Its path in a file."""
        return "X" if self.kind == "X" else f"{self.kind}/{self.key}"

    def target(self, key_added: str | None) -> "Slot":
        """Where a result that was computed from this slot goes."""
        if key_added is None:
            return self
        if not isinstance(key_added, str) or not key_added or "/" in key_added:
            raise ValueError(f"key_added must be a name without '/', which files cannot hold: {key_added!r}.")
        return Slot("obsm" if self.kind == "obsm" else "layers", key_added)

    def read(self, adata: AnnData) -> Any:
        if not isinstance(adata, AnnData):
            raise TypeError(f"This function takes an AnnData, not {type(adata).__name__}.")
        if self.kind != "X":
            return lookup(getattr(adata, self.kind), self.key, self.kind)
        if (X := adata.X) is None:
            raise ValueError("X is empty: name a layer instead.")
        return X

    def open(
        self, adata: AnnData, device: Device, *, compute_bound: bool = False
    ) -> AbstractContextManager[Matrix]:
        X, genes = self.read(adata), None if self.kind == "obsm" else adata.var_names
        return open_matrix(
            X, device, compute_bound=compute_bound, cell_names=adata.obs_names, gene_names=genes
        )

    def write(self, adata: AnnData, result: Any, *, replaces_counts: bool = False) -> None:
        """Rebind the slot. Counts that are replaced in X are kept, by reference, in ``layers["counts"]``."""
        make_real(adata, in_memory=self.kind == "X")  # assigning to a backed X would write into its file
        if self.kind != "X":
            old = getattr(adata, self.kind).get(self.key)
            keeps_names = isinstance(old, pd.DataFrame) and old.shape == result.shape
            getattr(adata, self.kind)[self.key] = (
                pd.DataFrame(result, old.index, old.columns) if keeps_names else result
            )
            return
        if replaces_counts and "counts" not in adata.layers:
            adata.layers["counts"] = adata.X
        adata.X = result

    def is_logged(self, uns: Mapping[str, Any]) -> bool:
        """Whether a log transform is on record. scanpy's names no slot, so it vouches for X alone."""
        return (self.kind == "X" and "log1p" in uns) or str(self) in list(uns.get(LOG_RECORD, []))

    def log_record(self, uns: Mapping[str, Any], source: "Slot", *, normalized: bool) -> dict[str, list[str]]:
        """The update of `uns` for a result in this slot: it holds logarithms if they were taken or read."""
        if not (normalized or source.is_logged(uns)):
            return {}
        return {LOG_RECORD: sorted({*map(str, uns.get(LOG_RECORD, [])), str(self)})}


def make_real(adata: AnnData, *, in_memory: bool = False) -> None:
    """Detach a view from its parent, as scanpy does before it writes, and if asked, an AnnData from its file."""
    if adata.is_view or (in_memory and adata.isbacked):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about duplicate names, which have been reported already
            adata._init_as_actual(adata.to_memory() if adata.isbacked else adata.copy())
