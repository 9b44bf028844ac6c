"""Several files as one: their cells in order, and their genes matched by name."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from itertools import combinations
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from cobra_gpu.files import nodes
from cobra_gpu.files.contents import Contents, open_file
from cobra_gpu.files.pieces import Piece, Stack
from cobra_gpu.methods.messages import listing

FILE_COLUMN = "input_file"


@contextmanager
def open_files(
    files: Sequence[Path], *, shared_genes: bool = False, scratch: Path | None = None
) -> Iterator[Contents]:
    """One file as it is, or several stacked, with each cell's file in ``obs["input_file"]``."""
    with ExitStack() as stack:
        inputs = [stack.enter_context(open_file(file)) for file in files]
        for first, second in combinations(files, 2):
            if first.samefile(second):
                raise ValueError(f"{second} is given twice.")
        yield replace(inputs[0] if len(inputs) == 1 else _stacked(inputs, shared_genes), scratch=scratch)


def _stacked(inputs: Sequence[Contents], shared_genes: bool) -> Contents:
    genes = _match(inputs, [each.adata.var_names for each in inputs], shared_genes)
    adata = _annotations(inputs, genes)
    elements = {"obs": adata.obs, "var": adata.var, "uns": dict(adata.uns)}
    paths = dict.fromkeys(path for each in inputs for path in each.elements if path not in elements)
    for path in paths:
        if all(path in each.elements for each in inputs):
            elements |= _join(inputs, path, genes, adata.obs_names)
    left = [path for path in paths if path not in elements]
    for where in ("var", "uns"):
        keys = dict.fromkeys(key for each in inputs for key in getattr(each.adata, where))
        left += [f"{where}/{key}" for key in keys if key not in elements[where]]
    if left:
        warnings.warn(f"Left out, since the inputs do not share them: {listing(left, 20)}.", stacklevel=1)
    return Contents(Path("the inputs"), adata, elements)


def _match(inputs: Sequence[Contents], names: Sequence[pd.Index], shared_genes: bool) -> list[Any]:
    """Where the common genes are in each input, in the first one's order. None stands for "as they are"."""
    if all(each.equals(names[0]) for each in names):
        return [None] * len(names)
    common = reduce(lambda kept, other: kept[kept.isin(other)], names)
    if common.empty:
        examples = listing(
            f"{name!r} in {i.file}" for i, each in zip(inputs, names, strict=True) for name in each[:1]
        )
        raise ValueError(f"The inputs have no gene name in common. Their first genes are {examples}.")
    for contents, each in zip(inputs, names, strict=True):
        if not each.is_unique:
            raise ValueError(
                f"The inputs list different genes, and cannot be matched by name, since {contents.file} "
                f"repeats {listing(map(repr, each[each.duplicated()].unique()))}."
            )
    for contents, each in zip(inputs, names, strict=True):
        if len(each) > len(common) and not shared_genes:
            raise ValueError(
                f"{contents.file} has {len(each) - len(common):,} genes that another input lacks: "
                f"{listing(each.difference(common), 3)}. Pass --shared-genes to keep the {len(common):,} in all."
            )
    return [None if each.equals(common) else each.get_indexer(common) for each in names]


def _annotations(inputs: Sequence[Contents], genes: Sequence[Any]) -> ad.AnnData:
    names = _labels([each.file for each in inputs])
    tables = [each.adata.obs for each in inputs]
    obs = _concatenated(tables)
    obs[FILE_COLUMN] = pd.Categorical.from_codes(np.repeat(range(len(names)), list(map(len, tables))), names)
    if not obs.index.is_unique:  # barcodes recur from run to run
        obs.index = (obs.index + "-" + np.asarray(obs[FILE_COLUMN], object)).rename(None)
    pairs = zip(inputs, genes, strict=True)
    var = _common([each.adata.var if kept is None else each.adata.var.iloc[kept] for each, kept in pairs])
    with nodes.quietly():
        uns = ad.concat([ad.AnnData(uns=each.adata.uns) for each in inputs], uns_merge="same").uns
        return ad.AnnData(obs=obs, var=var, uns=uns)


def _common(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The columns on which all tables agree."""
    first, *others = (table.astype(object).reset_index(drop=True) for table in tables)
    return tables[0][[key for key in first if all(first[key].equals(other.get(key)) for other in others)]]


def _labels(files: Sequence[Path]) -> list[str]:
    """The shortest names that tell the files apart."""
    stems, folders = [file.stem for file in files], [file.absolute().parent.name for file in files]
    return next((names for names in (stems, folders) if len(set(names)) == len(files)), list(map(str, files)))


def _concatenated(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Every column of every table. Where their types clash or some lack it, text and truth become labels."""
    with nodes.quietly():
        table = pd.concat(tables)
    for key in table:
        were_labels = any(key in each and each[key].dtype == "category" for each in tables)
        if were_labels and pd.api.types.is_numeric_dtype(table[key]):  # or a factor would become a slope
            table[key] = pd.Categorical(table[key])
        elif table[key].dtype == object:
            table[key] = pd.Categorical(table[key].map(str, na_action="ignore"))
    return table


def _join(inputs: Sequence[Contents], path: str, genes: Sequence[Any], cells: pd.Index) -> dict[str, Any]:
    """The elements that stand for one that every input has: none, if it cannot be stacked."""
    parts = [each.elements[path] for each in inputs]
    if path == "X" or path.startswith("layers/"):
        stack = _stack(inputs, path, genes)
        for each, piece in zip(inputs, stack.pieces, strict=True):
            if piece.stored.shape != each.adata.shape:
                raise ValueError(
                    f"{piece.name} is {piece.stored.shape}, not cells x genes, {each.adata.shape}."
                )
        return {path: stack}
    if path.startswith("obsm/") and all(map(nodes.is_matrix, parts)):
        stack = _stack(inputs, path, [None] * len(inputs))
        return {path: stack} if len({piece.stored.shape[1] for piece in stack.pieces}) == 1 else {}
    if path.startswith("obsm/"):
        values = [nodes.read(part) for part in parts]
        if all(isinstance(value, pd.DataFrame) for value in values):
            return {path: _concatenated(values).set_axis(cells)}
    if path == "raw/X":
        tables = [nodes.read(each.elements["raw/var"]) for each in inputs]
        if all(table.index.equals(tables[0].index) for table in tables):
            return {path: _stack(inputs, path, [None] * len(inputs)), "raw/var": _common(tables)}
    return {}


def _stack(inputs: Sequence[Contents], path: str, genes: Sequence[Any]) -> Stack:
    pairs = zip(inputs, genes, strict=True)
    return Stack(tuple(Piece.of(each.file, path, each.elements[path], kept) for each, kept in pairs))
