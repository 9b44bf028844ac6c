"""Several files as one AnnData: their cells in order, and their genes matched by name."""

import warnings
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import anndata as ad
import dask.array
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from cobra_gpu.methods.messages import listing

FILE_COLUMN = "input_file"


def stack(inputs: Mapping[Path, ad.AnnData], *, shared_genes: bool = False) -> ad.AnnData:
    """The inputs one below the other, lazily, with each cell's file in ``obs["input_file"]``."""
    parts, genes = list(inputs.values()), _common_genes(inputs, shared_genes)
    picks = [None if a.var_names.equals(genes) else a.var_names.get_indexer(genes) for a in parts]
    stems, folders = [path.stem for path in inputs], [path.absolute().parent.name for path in inputs]
    names = next(each for each in (stems, folders, [*map(str, inputs)]) if len(set(each)) == len(parts))
    with warnings.catch_warnings(action="ignore"):  # on repeated names
        obs = _tables([a.obs.assign(**{FILE_COLUMN: name}) for a, name in zip(parts, names, strict=True)])
        if not obs.index.is_unique:  # barcodes recur from run to run
            obs.index = (obs.index + "-" + np.asarray(obs[FILE_COLUMN], object)).rename(None)
        var = _agreed([a.var if i is None else a.var.iloc[i] for a, i in zip(parts, picks, strict=True)])
        uns = ad.concat([ad.AnnData(uns=a.uns) for a in parts], uns_merge="same").uns
        adata = ad.AnnData(_matrices([a.X for a in parts], picks), obs, var, uns)
        layers = [("layers", key) for key in parts[0].layers if key is not None]  # None is X
        for where, key in [*layers, *(("obsm", key) for key in parts[0].obsm)]:
            values = [getattr(a, where).get(key) for a in parts]
            if all(isinstance(value, pd.DataFrame) for value in values):
                getattr(adata, where)[key] = _tables(values).set_axis(obs.index)
            elif (matrix := _matrices(values, picks if where == "layers" else None)) is not None:
                getattr(adata, where)[key] = matrix
        if all(a.raw is not None and a.raw.var_names.equals(parts[0].raw.var_names) for a in parts):
            var = _agreed([a.raw.var for a in parts])
            adata.raw = ad.AnnData(_matrices([a.raw.X for a in parts]), obs[[]], var)
    if left := sorted(set().union(*map(_paths, parts)) - _paths(adata)):
        warnings.warn(f"Left out, since the inputs do not share them: {listing(left, 20)}.", stacklevel=1)
    return adata


def _agreed(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The columns on which all agree, by position, since genes may share a name."""
    numbered = [ad.AnnData(var=table.reset_index(drop=True)) for table in tables]
    return tables[0][ad.concat(numbered, merge="same").var.columns]


def _paths(adata: ad.AnnData) -> set[str]:
    mappings = ("layers", "obsm", "obsp", "varm", "varp", "var", "uns")
    paths = {f"{where}/{key}" for where in mappings for key in getattr(adata, where) if key}
    return paths | {key for key in ("X", "raw") if getattr(adata, key) is not None}


def _common_genes(inputs: Mapping[Path, ad.AnnData], shared_genes: bool) -> pd.Index:
    genes = {path: adata.var_names for path, adata in inputs.items()}
    if (common := reduce(lambda kept, other: kept[kept.isin(other)], genes.values())).empty:
        examples = listing(f"{name!r} in {path}" for path, names in genes.items() for name in names[:1])
        raise ValueError(f"The inputs have no gene name in common. Their first genes are {examples}.")
    differing = [] if all(map(common.equals, genes.values())) else [*genes.items()]
    for path, names in differing:
        if twice := listing(map(repr, names[names.duplicated()].unique())):
            raise ValueError(f"The inputs' genes cannot be matched by name, since {path} repeats {twice}.")
    for path, names in differing:
        if len(extra := names.difference(common)) and not shared_genes:
            raise ValueError(
                f"{path} has {len(extra):,} genes that another input lacks: {listing(extra, 3)}. "
                f"Pass --shared-genes to keep the {len(common):,} in all."
            )
    return common


def _tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Every column of every table. Where their types clash or some lack it, text and truth become labels."""
    table = pd.concat(tables)
    for key in table:
        if table[key].dtype == object:
            table[key] = pd.Categorical(table[key].map(str, na_action="ignore"))
        elif any(key in each and each[key].dtype == "category" for each in tables):
            table[key] = pd.Categorical(table[key])  # or a factor of numbers would become a slope
    return table


def _matrices(arrays: Sequence[Any], picks: Sequence[Any] | None = None) -> Any:
    """The picked columns of each, sparse if any is. None if they cannot be stacked."""
    if not all(isinstance(array, dask.array.Array) for array in arrays):
        return None
    kind: Any = np.asarray if all(isinstance(array._meta, np.ndarray) for array in arrays) else csr_matrix
    meta = kind(np.empty((0, 0), np.result_type(*(array.dtype for array in arrays))))

    def uniform(array: Any, pick: Any) -> Any:
        def convert(block: Any) -> Any:
            return kind((block if pick is None else block[:, pick]).astype(meta.dtype, copy=False))

        chunks = array.chunks if pick is None else (array.chunks[0], pick.shape)
        return array.map_blocks(convert, chunks=chunks, meta=meta)

    arrays = list(map(uniform, arrays, picks or [None] * len(arrays)))
    return dask.array.concatenate(arrays) if len({array.shape[1] for array in arrays}) == 1 else None
