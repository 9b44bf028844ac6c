"""Reading a matrix from an AnnData, and writing one to it without touching any buffer that the user holds."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix, open_matrix
from cobra_gpu.slots.columns import lookup

LOG_RECORD = "cobra_log"
"""The key in `uns` that lists the slots that hold our logarithms."""


@dataclass(frozen=True)
class Slot:
    """X, a layer, an embedding or raw."""

    kind: Literal["X", "layers", "obsm", "raw"] = "X"
    key: str = ""

    @classmethod
    def of(cls, layer: str | None, obsm: str | None = None) -> Self:
        if layer is not None and obsm is not None:
            raise ValueError("Give layer= or obsm=, not both.")
        if obsm is not None:
            return cls("obsm", obsm)
        return cls() if layer is None else cls("layers", layer)

    @classmethod
    def at(cls, path: str) -> Self:
        """The inverse of `str`."""
        parts: Any = path.split("/", 1)
        return cls(*parts)

    def __str__(self) -> str:
        """Its path in a file."""
        return self.kind if self.kind in ("X", "raw") else f"{self.kind}/{self.key}"

    def target(self, key_added: str | None) -> "Slot":
        """Where a result that was computed from this slot goes."""
        if key_added is None:
            return self
        if not isinstance(key_added, str) or not key_added or "/" in key_added:
            raise ValueError(
                f"key_added= must be a name without '/', which files cannot hold: {key_added!r}."
            )
        return Slot("obsm" if self.kind == "obsm" else "layers", key_added)

    def exists(self, adata: AnnData) -> bool:
        """Whether the slot holds a matrix. `raw` must have all of the AnnData's genes."""
        if self.kind == "raw":
            return adata.raw is not None and _raw_genes(adata) is not None
        return adata.X is not None if self.kind == "X" else self.key in getattr(adata, self.kind)

    def read(self, adata: AnnData) -> Any:
        if not isinstance(adata, AnnData):
            raise TypeError(f"This function takes an AnnData, not {type(adata).__name__}.")
        if self.kind in ("layers", "obsm"):
            return lookup(getattr(adata, self.kind), self.key, self.kind)
        if (X := adata.X if self.kind == "X" else adata.raw.X) is None:
            raise ValueError("X is empty: name a layer with layer= instead.")
        return X

    @contextmanager
    def open(self, adata: AnnData, device: Device, *, compute_bound: bool = False) -> Iterator[Matrix]:
        """Open the slot as a `Matrix`. Of `raw`, that has the AnnData's own genes, unless the key is "all"."""
        X = self.read(adata)
        genes = None if self.kind == "obsm" else (adata.raw if self.kind == "raw" else adata).var_names
        with open_matrix(
            X, device, compute_bound=compute_bound, cell_names=adata.obs_names, gene_names=genes
        ) as matrix:
            yield matrix.genes(_raw_genes(adata)) if self == RAW else matrix

    def write(self, adata: AnnData, result: Any) -> None:
        """Rebind the slot of an AnnData that `make_real` has detached. A table keeps its column names."""
        if self.kind == "X":
            adata.X = result
            return
        old = getattr(adata, self.kind).get(self.key)
        keeps_names = isinstance(old, pd.DataFrame) and old.shape == result.shape
        getattr(adata, self.kind)[self.key] = (
            pd.DataFrame(result, old.index, old.columns) if keeps_names else result
        )

    def is_logged(self, uns: Mapping[str, Any]) -> bool:
        """Whether a log transform is on record. scanpy's names no slot, so it vouches for X alone."""
        return (self.kind == "X" and "log1p" in uns) or str(self) in list(uns.get(LOG_RECORD, []))

    def log_record(self, uns: Mapping[str, Any], source: "Slot", *, normalized: bool) -> dict[str, list[str]]:
        """The update of `uns` for a result in this slot: it holds logarithms if they were taken or read."""
        if not (normalized or source.is_logged(uns)):
            return {}
        return {LOG_RECORD: sorted({*map(str, uns.get(LOG_RECORD, [])), str(self)})}


COUNTS, RAW = Slot("layers", "counts"), Slot("raw")


def _raw_genes(adata: AnnData) -> Any:
    """The positions in `raw` of the AnnData's genes, or None if they cannot all be found."""
    names = adata.raw.var_names
    if len(names) == adata.n_vars and not adata.var_names[adata.var_names != names].isin(names).any():
        return np.arange(len(names))  # the same genes, of which some may have been renamed
    if not (names.is_unique and adata.var_names.is_unique):
        return None
    return None if (positions := names.get_indexer(adata.var_names)).min() < 0 else positions


def make_real(adata: AnnData, *, in_memory: bool = False) -> None:
    """Detach a view from its parent, as scanpy does before it writes, and if asked, an AnnData from its file."""
    if adata.is_view or (in_memory and adata.isbacked):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about duplicate names, which have been reported already
            adata._init_as_actual(adata.to_memory() if adata.isbacked else adata.copy())
