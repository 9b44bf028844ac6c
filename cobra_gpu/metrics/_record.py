"""The labels to score by: those that the user names, or those that `pp.cobra` recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from cobra_gpu.methods.metadata import Factor
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.slots import keys, read_metadata


@dataclass(frozen=True)
class Labels:
    """Named categorical columns, whose levels are text in natural order."""

    batch: pd.Series
    cell_type: pd.Series
    """Has one level where no types are known."""
    covariates: tuple[pd.Series, ...]

    def take(self, cells: Any) -> "Labels":
        batch, cell_type, *covariates = (
            c.iloc[cells] for c in (self.batch, self.cell_type, *self.covariates)
        )
        return Labels(batch, cell_type, tuple(covariates))


def read_labels(
    adata: AnnData, batch_key: str | None, label_key: str | None, covariates: str | Sequence[str] | None
) -> Labels:
    """Numeric covariates are left out, since they put the cells in no groups."""
    if not isinstance(adata, AnnData):
        raise TypeError(f"This function takes an AnnData, not {type(adata).__name__}.")
    record = adata.uns.get("cobra", {})
    if (batch_key := batch_key or record.get("batch_key")) is None:
        raise ValueError("Give batch_key: uns['cobra'] holds no record of a correction to take it from.")
    label_key = label_key or record.get("label_key") or (PSEUDO if PSEUDO in adata.obs else None)
    preserved = keys(record.get("covariates") if covariates is None else covariates)
    metadata = read_metadata(
        adata, batch_key, label_key, [k for k in preserved if k not in (batch_key, label_key)]
    )
    one_type = Factor("cell type", np.zeros(adata.n_obs, np.int64), np.array(["all"]))
    return Labels(
        _column(metadata.batch),
        _column(metadata.cell_type or one_type),
        tuple(map(_column, metadata.factors)),
    )


def _column(factor: Factor) -> pd.Series:
    labels = pd.Categorical.from_codes(factor.codes, factor.levels)
    return pd.Series(labels.reorder_categories(natsorted(factor.levels)), name=factor.name)
