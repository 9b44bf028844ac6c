"""Reading from an AnnData by key, and writing to it without touching any buffer that the user holds."""

import difflib
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix, open_matrix
from cobra_gpu.methods.metadata import Metadata, listing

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
        self, adata: AnnData, device: Device, *, arithmetic: bool = False
    ) -> AbstractContextManager[Matrix]:
        X, genes = self.read(adata), None if self.kind == "obsm" else adata.var_names
        return open_matrix(X, device, arithmetic=arithmetic, cell_names=adata.obs_names, gene_names=genes)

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


def lookup(mapping: Any, key: Any, where: str) -> Any:
    """``mapping[key]``, or an error that names the closest keys."""
    if not isinstance(key, Hashable):
        raise TypeError(f"A name in {where} is needed, not a {type(key).__name__}.")
    if key in (keys := list(mapping.keys())):
        return mapping[key]
    names = [str(name) for name in keys if name is not None]
    by_case = {name.lower(): name for name in names}
    closest = [by_case[name] for name in difflib.get_close_matches(str(key).lower(), by_case, cutoff=0.5)]
    hint = (
        f"The closest: {listing(map(repr, closest))}"
        if closest
        else f"It has {listing(map(repr, names)) or 'none'}"
    )
    raise KeyError(f"{key!r} is not in {where}. {hint}.")


def column(frame: Any, key: str, where: str = "obs") -> pd.Series:
    """A column of obs or var, in memory even if the AnnData was read lazily."""
    values = lookup(frame, key, where)
    if isinstance(values, pd.DataFrame):
        raise ValueError(f"Several columns of {where} are named {key!r}.")
    if not isinstance(values, pd.Series):
        values = frame[[key]].to_memory()[key]  # as a table, which keeps a categorical one
    return pd.Series(values.array, name=str(key))


def masked_genes(adata: AnnData, mask_var: Any) -> NDArray[np.int64] | None:
    """The positions that a mask or a column of var selects. The default is "highly_variable", or else None."""
    if mask_var is None and "highly_variable" not in list(adata.var.keys()):
        return None
    key = "highly_variable" if mask_var is None else mask_var
    mask = pd.Series(column(adata.var, key, "var") if isinstance(key, str) else key)
    name = f"mask_var {key!r}" if isinstance(key, str) else "mask_var"
    if mask.hasnans or pd.api.types.infer_dtype(mask.astype(object)) != "boolean":
        raise ValueError(f"{name} must be True or False for every gene.")
    if len(mask) != adata.n_vars:
        raise ValueError(f"{name} has {len(mask):,} values, but there are {adata.n_vars:,} genes.")
    if not len(genes := np.flatnonzero(mask.to_numpy(bool))):
        raise ValueError(f"{name} selects no gene.")
    return genes


def keys(names: str | Iterable[str] | None) -> list[str]:
    """One key or several, each once."""
    return [] if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))


def read_metadata(
    adata: AnnData, batch_key: str, label_key: str | None = None, covariates: str | Sequence[str] | None = ()
) -> Metadata:
    labels = None if label_key is None else column(adata.obs, label_key)
    columns = {key: column(adata.obs, key) for key in keys(covariates)}
    return Metadata.of(adata.shape, column(adata.obs, batch_key), labels, columns).require_groups()
