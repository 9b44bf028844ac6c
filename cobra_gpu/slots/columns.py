"""Finding things in an AnnData by name, with errors that name the closest ones."""

import difflib
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import pandas as pd
from anndata import AnnData

from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata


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


def keys(names: str | Iterable[str] | None) -> list[str]:
    """One key or several, each once."""
    if isinstance(names, pd.Series | pd.DataFrame):
        raise TypeError(f"A name in obs is needed, not a {type(names).__name__}.")
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [] if names is None else list(dict.fromkeys([names] if is_one else names))  # type: ignore[list-item]


def obs_columns(adata: AnnData, names: str | Iterable[str] | None) -> dict[str, pd.Series]:
    return {key: column(adata.obs, key) for key in keys(names)}


def read_metadata(
    adata: AnnData,
    batch_key: str | Sequence[str],
    label_key: str | None = None,
    covariates: str | Sequence[str] | None = (),
    unlabeled: Collection[str] | None = None,
) -> Metadata:
    """The checked batches, labels and covariates that these columns of obs hold."""
    labels = None if label_key is None else column(adata.obs, label_key)
    batches, preserved = obs_columns(adata, batch_key), obs_columns(adata, covariates)
    return Metadata.of(adata.shape, batches, labels, preserved, unlabeled).require_groups()
