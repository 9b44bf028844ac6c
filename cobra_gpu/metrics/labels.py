"""The columns to score by: those that the user names, or those that the correction recorded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted
from numpy.typing import NDArray

from cobra_gpu.methods.columns import Factor, as_text
from cobra_gpu.methods.metadata import UNLABELED, Metadata, cross
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.metrics.results import Result, recorded_results
from cobra_gpu.slots import column, keys, obs_columns


@dataclass(frozen=True)
class Labels:
    """Named columns, indexed by position. The categorical ones have levels of text, in natural order."""

    batch: pd.Series
    """With several keys, each combination of them. With none, it has one level."""
    keys: tuple[pd.Series, ...]
    cell_type: pd.Series
    """Missing for a cell without a label."""
    covariates: tuple[pd.Series, ...]
    slopes: tuple[pd.Series, ...]
    clusters: tuple[pd.Series, ...]
    """The pseudo-cell types, if there are any that are not `cell_type`. They are drawn but not scored."""

    @property
    def condition(self) -> NDArray[np.int64]:
        """A code for each combination of the categorical covariates."""
        return cross(np.zeros(len(self.batch), np.int64), *map(codes, self.covariates))

    def take(self, cells: NDArray[np.int64]) -> "Labels":
        def part(values: pd.Series) -> pd.Series:
            values = values.iloc[cells]
            return values.cat.remove_unused_categories() if values.dtype == "category" else values

        return Labels(
            *(tuple(map(part, v)) if isinstance(v, tuple) else part(v) for v in vars(self).values())
        )


def codes(labels: pd.Series) -> NDArray[np.int64]:
    """-1 where the label is missing."""
    return labels.cat.codes.to_numpy(np.int64)


def read_labels(
    adata: AnnData,
    result: Result,
    batch_key: str | Sequence[str] | None = None,
    label_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
) -> Labels:
    """Read the columns. The defaults are those of the call that wrote the result, or else of any recorded call."""
    record = next((each.record for each in [result, *recorded_results(adata)] if each.record), {})
    batch_keys = keys(record.get("batch_key") if batch_key is None else batch_key)
    if not batch_keys and not result.is_scpls:
        raise ValueError("Give batch_key=: uns holds no record of a correction to take it from.")
    label_key = label_key or record.get("label_key")
    preserved = keys(record.get("covariates") if covariates is None else covariates)
    preserved = [key for key in preserved if key not in (*batch_keys, label_key)]
    named = record.get("unlabeled_category") if label_key == record.get("label_key") else None
    unlabeled = UNLABELED if named is None else [as_text(name) for name in keys(named)]
    metadata = Metadata.of(
        adata.shape,
        obs_columns(adata, batch_keys) or np.zeros(adata.n_obs, np.int8),
        None if label_key is None else column(adata.obs, label_key),
        obs_columns(adata, preserved),
        unlabeled,
    ).require_groups()
    no_types = Factor("cell type", np.full(adata.n_obs, -1), np.array([], object))
    has_clusters = PSEUDO in adata.obs and label_key != PSEUDO and metadata.cell_type is None
    return Labels(
        _categorical(metadata.batch),
        tuple(map(_categorical, metadata.keys if batch_keys else ())),
        _categorical(metadata.cell_type or metadata.anchors or no_types),
        tuple(map(_categorical, metadata.factors)),
        tuple(pd.Series(slope.values, name=slope.name) for slope in metadata.slopes),
        (_categorical(Factor.of(PSEUDO, column(adata.obs, PSEUDO), allow_missing=True)),)
        if has_clusters
        else (),
    )


def _categorical(factor: Factor) -> pd.Series:
    labels = pd.Categorical.from_codes(factor.codes, factor.levels)
    return pd.Series(labels.reorder_categories(natsorted(factor.levels)), name=factor.name)
