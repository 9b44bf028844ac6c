"""Matching a query's genes to a reference's, and setting the others aside."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, concat
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.messages import listing, logger, warn
from cobra_gpu.methods.pipeline.absent import zero_filled
from cobra_gpu.methods.pipeline.genes import positions
from cobra_gpu.methods.pipeline.model import Model
from cobra_gpu.slots import (
    Slot,
)

MOST_MISSING = 0.25  # of the genes from which types are predicted
OTHER_GENES = "counts_of_other_genes"


def match_genes(
    query: Matrix, batch: Factor, model: Model
) -> tuple[NDArray[np.bool_], NDArray[np.int64], list[str]]:
    """The mask of the query's genes to map, their fitted positions, and the names of the other fitted genes."""
    if model.gene_names is None:
        raise ValueError(
            "The model has no gene names to match. Fit it with pp.fit_reference, or with genes=."
        )
    assert query.gene_names is not None
    names, fitted = (pd.Index(list(map(str, each))) for each in (query.gene_names, model.gene_names))
    is_shared = names.isin(fitted)
    if not names.equals(fitted) and len(twice := names[is_shared & names.duplicated()]):
        raise ValueError(
            f"The query has several genes named {listing(map(repr, twice))}, which cannot be matched."
        )
    shared = np.flatnonzero(is_shared)
    columns = np.arange(len(fitted))[positions([*names[shared]], [*fitted])]
    is_zero = (
        zero_filled(query.genes(shared), batch, model.means[:, columns]) if len(shared) else is_shared[shared]
    )
    is_shared[shared[is_zero]], columns = False, columns[~is_zero]
    is_missing = ~np.isin(np.arange(len(fitted)), columns)
    some = listing(map(repr, fitted[is_missing]), 3)
    zeros = (
        f" That counts {is_zero.sum():,} that are zero in every cell of a batch, as after an outer join."
        * bool(is_zero.any())
    )
    needed = is_missing if model.atlas is None else is_missing[model.atlas.genes]
    if needed.mean() > MOST_MISSING:
        raise ValueError(
            f"The query lacks {needed.sum():,} of the {len(needed):,} genes that the mapping rests on, and may lack "
            f"{MOST_MISSING:.0%}. It has names such as {listing(map(repr, names[:3]))}, and lacks {some}.{zeros}"
        )
    if is_missing.any():
        warn(f"The query lacks {is_missing.sum():,} of the reference's {len(fitted):,} genes: {some}.{zeros}")
    if not is_shared.all():
        logger.info(f"{np.sum(~is_shared):,} genes that are not mapped are moved to obsm[{OTHER_GENES!r}].")
    return is_shared, columns, list(fitted[is_missing])


def shared_part(query: AnnData, source: Slot, is_shared: NDArray[np.bool_]) -> AnnData:
    """A copy with the reference's genes. The others' values move to `obsm`, so that no counts are lost."""
    with warnings.catch_warnings(action="ignore"):
        whole = query.to_memory() if query.isbacked else query
        part = whole[:, is_shared].copy()
    if is_shared.all():
        return part
    slots = {
        f"{slot.key or 'X'}_of_other_genes": slot
        for slot in (Slot(), *(Slot("layers", k) for k in whole.layers if k))
    }
    kept: list[Any] = []
    for key, slot in [(OTHER_GENES, source), *slots.items()]:
        if slot.exists(whole) and not any(slot.read(whole) is each for each in kept):
            kept.append(slot.read(whole))
            key = f"layer_{key}" if key == OTHER_GENES and slot != source else key
            dropped = AnnData(kept[-1][:, np.flatnonzero(~is_shared)])
            if key in part.obsm:  # from an earlier call
                dropped = concat([AnnData(part.obsm[key]), dropped], axis=1, index_unique="-")
            part.obsm[key] = dropped.X
    return part
