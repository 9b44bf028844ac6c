"""Carrying an element from one file to another as it is stored, in bounded memory."""

import json
import shutil
from math import prod
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import zarr

from cobra_gpu.files import nodes
from cobra_gpu.files.arrays import Rows
from cobra_gpu.files.nodes import Node

RUN = 1 << 22  # values read at a time
DICT = {"encoding-type": "dict", "encoding-version": "0.1.0"}


def copy(node: Node, group: Node, key: str, *, compress: bool) -> None:
    """Within a format, arrays keep their bytes and their compression. Across formats `compress` decides."""
    if nodes.is_group(node) and not _is_old_table(node):
        new = group.create_group(key)
        new.attrs.update(DICT | _attributes(node, group))
        for name, member in nodes.members(node).items():
            copy(member, new, name, compress=compress)
    elif _is_portable(node, to_zarr=isinstance(group, zarr.Group)):
        _copy_bytes(node, group, key)
    elif nodes.is_numeric(node):
        rows = Rows(group, key, node.shape, node.dtype.newbyteorder("="), compress=compress)
        for start in range(0, node.shape[0], height := _height(node)):
            rows.append(node[start : start + height])
        rows.finish()
        rows.array.attrs.update(_attributes(node, group))
    else:
        nodes.put(group, key, nodes.read(node))


def copied_bytes(node: Node, *, to_zarr: bool, compress: bool) -> int:
    """What the copy takes at least."""
    if nodes.is_group(node):
        return sum(copied_bytes(m, to_zarr=to_zarr, compress=compress) for m in nodes.members(node).values())
    if _is_portable(node, to_zarr=to_zarr):
        return node.nbytes_stored() if to_zarr else node.id.get_storage_size()
    return node.nbytes if nodes.is_numeric(node) and not compress else 0


def _is_old_table(node: Node) -> bool:
    """anndata 0.7 tied codes to their categories by references, which mean nothing in another file."""
    encoding = nodes.attribute(node, "encoding-type"), nodes.attribute(node, "encoding-version")
    return encoding == ("dataframe", "0.1.0")


def _is_portable(node: Node, *, to_zarr: bool) -> bool:
    """Whether the array's bytes can be copied. Text from before anndata marked its encodings cannot."""
    if not nodes.is_array(node) or not (nodes.is_numeric(node) or "encoding-type" in node.attrs):
        return False
    if isinstance(node, zarr.Array):
        return to_zarr
    return not (to_zarr or node.is_virtual or node.external)  # those two only point to their values


def _copy_bytes(array: Node, group: Node, key: str) -> None:
    if isinstance(array, h5py.Dataset):
        group.copy(array, key)
    else:
        source, target = Path(array.store.root, array.path), Path(group.store.root, group.path, key)
        for file in filter(Path.is_file, source.rglob("*")):  # not copytree: it would copy "read-only" too
            (new := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, new)
    if "encoding-type" not in array.attrs:
        group[key].attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})


def _height(array: Node) -> int:
    height = max(1, RUN // max(1, prod(array.shape[1:])))
    if array.chunks and array.chunks[0] <= 16 * height:
        height += -height % array.chunks[0]  # or a compressed chunk is unpacked more than once
    return height


def _attributes(node: Node, group: Node) -> dict[str, Any]:
    """A node's attributes, in a form that the group's format can hold."""
    attributes = dict(node.attrs)
    if "h5sparse_format" in attributes:
        sparse = ad.io.sparse_dataset(node)
        return {
            "encoding-type": f"{sparse.format}_matrix",
            "encoding-version": "0.1.0",
            "shape": sparse.shape,
        }
    if isinstance(node, h5py.HLObject) == isinstance(group, h5py.HLObject):
        return attributes
    if isinstance(group, zarr.Group):
        return json.loads(json.dumps(attributes, default=_plain))
    return {key: json.dumps(v) if v is None or isinstance(v, dict) else v for key, v in attributes.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else None
