"""The ways in which users name a set of genes, each turned into a mask."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from cobra_gpu.methods.columns import Factor, on_host
from cobra_gpu.methods.messages import listing
from cobra_gpu.slots.columns import column

type GeneMask = str | ArrayLike | None
"""A boolean column of var, or a value for each gene."""

SPIKE_IN = r"g?ERCC([-_.]\d|\d{5})|SIRV\d"  # but not the repair genes ERCC1 to ERCC8
TRUTH = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True)
class GeneSet:
    mask: NDArray[np.bool_]
    missing: list[str]
    """The names that were asked for and are not in the data."""


def select_genes(adata: AnnData, wanted: Any, what: str) -> GeneSet:
    """Read a column of var, a gene's name or a prefix, tried in that order; or a mask; or several names."""
    names, wanted = pd.Index(adata.var_names).astype(str), on_host(wanted)
    if isinstance(wanted, str):
        found = GeneSet(_by_word(adata, names, wanted, what), [])
    elif not isinstance(wanted, Iterable):
        raise TypeError(f"{what} must be gene names, a prefix, a column of var or a mask, not {wanted!r}.")
    else:
        is_table = getattr(wanted, "ndim", 1) > 1  # iterating over a DataFrame would give its header
        found = _by_values(names, list(np.asarray(wanted).ravel() if is_table else wanted), what)
    if not found.mask.any():
        raise ValueError(f"No {what} were found: {_why_none(adata, names, wanted, found.missing)}")
    return found


def masked_genes(adata: AnnData, mask_var: GeneMask) -> NDArray[np.int64] | None:
    """The positions that a mask or a column of var selects. The default is "highly_variable", or else None."""
    if mask_var is None and "highly_variable" not in list(adata.var.keys()):
        return None
    key = "highly_variable" if mask_var is None else mask_var
    name, values = (
        (key, column(adata.var, key, "var")) if isinstance(key, str) else ("mask_var", on_host(key))
    )
    if len(mask := _as_mask(name, values)) != adata.n_vars:
        raise ValueError(f"{name} has {len(mask):,} values, but there are {adata.n_vars:,} genes.")
    if not mask.any():
        raise ValueError(f"{name} selects no gene.")
    return np.flatnonzero(mask)


def named_as_spike_ins(adata: AnnData) -> NDArray[np.bool_]:
    return np.array(pd.Index(adata.var_names).astype(str).str.match(SPIKE_IN, case=False), dtype=bool)


def _by_word(adata: AnnData, names: pd.Index, word: str, what: str) -> NDArray[np.bool_]:
    if word in adata.var.columns:
        return _as_mask(word, column(adata.var, word, "var"))
    if not word:
        raise ValueError(f"{what} is an empty string, which would be the prefix of every gene.")
    return np.array(names == word if word in names else names.str.startswith(word), dtype=bool)


def _by_values(names: pd.Index, values: list[Any], what: str) -> GeneSet:
    if not values:
        return GeneSet(np.zeros(len(names), bool), [])
    if all(
        value is pd.NA or (isinstance(value, np.bool_ | np.number | int | float) and value in (0, 1))
        for value in values
    ):
        if len(values) != len(names):
            raise ValueError(
                f"The mask of {what} has {len(values):,} values, but there are {len(names):,} genes."
            )
        return GeneSet(_as_mask(what, values), [])
    asked = pd.Index(Factor.of(what, [value for value in values if not pd.isna(value)]).levels)
    return GeneSet(names.isin(asked), list(asked[~asked.isin(names)]))


def _as_mask(name: str, values: Any) -> NDArray[np.bool_]:
    """Files often hold a boolean column as 0 and 1, or as text."""
    if n_missing := int(np.sum(pd.isna(values))):
        raise ValueError(f"{name!r} has a missing value for {n_missing:,} of {len(values):,} genes.")
    factor = Factor.of(name, values)
    if other := [level for level in factor.levels if level.lower() not in TRUTH]:
        raise TypeError(
            f"{name!r} must be True or False for each gene, but it holds {listing(map(repr, other), 3)}."
        )
    return np.array([TRUTH[level.lower()] for level in factor.levels])[factor.codes]


def _why_none(adata: AnnData, names: pd.Index, wanted: Any, missing: list[str]) -> str:
    examples = f"The genes have names such as {listing(map(repr, names[:3]))}."
    if missing:
        other_case = names[names.str.lower().isin([name.lower() for name in missing])]
        hint = (
            f"In another case, the data has {listing(map(repr, other_case), 3)}."
            if len(other_case)
            else examples
        )
        return f"the data has no gene named {listing(map(repr, missing), 3)}. {hint}"
    if not isinstance(wanted, str) or wanted in adata.var.columns:
        return "no gene is marked."
    columns = difflib.get_close_matches(wanted, [str(name) for name in adata.var.columns])
    closest = [*columns, *names[names.str.lower().str.startswith(wanted.lower().rstrip("-_."))][:3]]
    hint = f"The closest: {listing(map(repr, closest))}." if closest else examples
    return f"{wanted!r} is not a column of var, and no gene's name starts with it. {hint}"
