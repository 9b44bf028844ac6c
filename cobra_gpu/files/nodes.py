"""The groups and arrays of both formats, and what anndata's encodings say about them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import anndata as ad
import h5py
import pandas as pd
import zarr

Node: TypeAlias = Any
"""A group or an array of h5py or zarr."""


def is_group(element: Any) -> bool:
    return isinstance(element, h5py.Group | zarr.Group)


def is_array(element: Any) -> bool:
    return isinstance(element, h5py.Dataset | zarr.Array)


def is_node(element: Any) -> bool:
    return is_group(element) or is_array(element)


def is_zarr_store(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def members(group: Node) -> dict[str, Node]:
    return dict(sorted(group.members() if isinstance(group, zarr.Group) else group.items()))


def attribute(node: Node, name: str) -> str:
    value = node.attrs.get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def is_sparse(node: Node) -> bool:
    return attribute(node, "encoding-type") in ("csr_matrix", "csc_matrix") or "h5sparse_format" in node.attrs


def is_numeric(node: Node) -> bool:
    """Whether this is an array of numbers, which both formats store alike."""
    return is_array(node) and bool(node.shape) and node.dtype.kind in "biufc"


def is_table(element: Any) -> bool:
    """A data frame, on disk or in memory."""
    on_disk = is_group(element) and attribute(element, "encoding-type") == "dataframe"
    return on_disk or isinstance(element, pd.DataFrame)


def is_matrix(element: Any) -> bool:
    return is_node(element) and (is_sparse(element) or (is_numeric(element) and element.ndim == 2))


def read(element: Any) -> Any:
    """An element in memory."""
    with quietly():
        return ad.io.read_elem(element) if is_node(element) else element


def put(group: Node, key: str, value: Any) -> None:
    """Write a value from memory, in place of any that is there."""
    with quietly(), ad.settings.override(allow_write_nullable_strings=True):
        ad.io.write_elem(group, key, value)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the libraries' remarks on old encodings and future defaults, on which our user cannot act."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def reading(name: Path | str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file fails in as many ways as there are decoders
        raise ValueError(f"Cannot read {name}: {error}") from error
