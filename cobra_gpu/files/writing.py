"""Writing a file: the input's elements, with a method's results in place of some or beside them."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cobra_gpu.backend import cpu
from cobra_gpu.files import arrays, copying, nodes
from cobra_gpu.files.contents import Contents
from cobra_gpu.files.creating import create
from cobra_gpu.files.destination import Destination
from cobra_gpu.files.pieces import Stack
from cobra_gpu.matrices import Matrix
from cobra_gpu.matrices.local import LocalMatrix


def write(
    contents: Contents,
    fields: Mapping[str, Mapping[str, Any]],
    destination: Destination,
    *,
    compress: bool = False,
    carrying: Callable[[str], None] = lambda path: None,
) -> None:
    """Write all or nothing. `fields` are entries for "obs", "uns" and so on. `carrying` is told each copy."""
    new = {f"{where}/{key}" for where, entries in fields.items() for key in entries}
    with destination.staged() as path, create(path, destination, contents.zarr_format) as root:
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for where in ("layers", "obsm", "obsp", "varm", "varp"):
            _group(root, where)
        for name, element in contents.elements.items():
            if name not in new:
                if not isinstance(element, Matrix):
                    carrying(name)
                where, _, key = name.rpartition("/")
                _write(element, _group(root, where), key, contents.scratch, compress=compress)
        for where, entries in fields.items():
            for key, value in entries.items():
                _set(_group(root, where), key, value)


def require_space(contents: Contents, destination: Destination, *, compress: bool = False) -> int:
    """Refuse, before any work is done, a file that the disk surely cannot hold. Return the bytes to spare."""
    size = sum(_bytes(e, to_zarr=destination.is_zarr, compress=compress) for e in contents.elements.values())
    if size > (free := shutil.disk_usage(destination.folder).free):
        raise ValueError(
            f"{destination.path} would take {size / 1e9:,.2f} GB, and its disk has {free / 1e9:,.2f} GB free. "
            "The corrected matrix is dense: `cobra-gpu pca` gives its principal components without it."
        )
    return free - size


def _bytes(element: Any, *, to_zarr: bool, compress: bool) -> int:
    if nodes.is_node(element):
        return copying.copied_bytes(element, to_zarr=to_zarr, compress=compress)
    if isinstance(element, Matrix) and not compress:
        return element.shape[0] * element.shape[1] * element.dtype.itemsize
    if isinstance(element, Stack) and not compress:
        whole = [piece.stored for piece in element.pieces if piece.genes is None]
        return sum(_bytes(getattr(each, "group", each), to_zarr=to_zarr, compress=False) for each in whole)
    return 0


def _write(element: Any, group: nodes.Node, key: str, scratch: Path | None, *, compress: bool) -> None:
    if nodes.is_node(element):
        copying.copy(element, group, key, compress=compress)
    elif isinstance(element, Matrix):
        arrays.write_dense(group, key, element, element.dtype, compress=compress)
    elif isinstance(element, Stack):
        source = element.source(scratch, exact=True)
        matrix = LocalMatrix.of(source, cpu())
        if source.is_dense:
            arrays.write_dense(group, key, matrix, element.dtype, compress=compress)
        else:
            arrays.write_sparse(group, key, matrix, element.dtype, source.n_values, compress=compress)
    else:
        nodes.put(group, key, element)


def _group(root: nodes.Node, path: str) -> nodes.Node:
    if not path:
        return root
    if path not in root:
        where, _, key = path.rpartition("/")
        encoding = {"encoding-type": "raw"} if path == "raw" else {}
        _group(root, where).create_group(key).attrs.update(copying.DICT | encoding)
    return root[path]


def _set(group: nodes.Node, key: str, value: Any) -> None:
    if nodes.is_table(group):
        value = pd.Series(value).values
        group.attrs["column-order"] = list(dict.fromkeys([*group.attrs["column-order"], key]))
    nodes.put(group, key, value)
