"""A file as an AnnData: anndata reads the annotations, and the matrices stay on disk."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import hdf5plugin  # noqa: F401  (importing it gives h5py zstd, Blosc and the other filters)
import pandas as pd
import zarr

from cobra_gpu.files.lazy import ARRAYS, LazyArrays, reading

MAPPINGS = ("obsm", "varm", "obsp", "varp", "layers", "raw")


@contextmanager
def open_file(path: Path, arrays: LazyArrays) -> Iterator[ad.AnnData]:
    """An .h5ad file or a .zarr store, in any encoding that anndata reads. Its matrices are Dask arrays."""
    with ExitStack() as stack:
        with reading(path), warnings.catch_warnings(action="ignore"):  # on old encodings and repeated names
            if path.is_dir():  # its consolidated summary may predate an edit
                root = zarr.open_group(path, mode="r", use_consolidated=False)
            else:  # each chunk is read once a pass, so a cache would only copy it
                root = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=0))
            adata = _read(path, root, arrays)
        if others := {key.split(".")[0] for key in root} - {"X", "obs", "var", "uns", *MAPPINGS}:
            warnings.warn(f"Left out of {path}, as no part of an AnnData: {sorted(others)}.", stacklevel=1)
        yield adata


def _read(path: Path, root: Any, arrays: LazyArrays) -> ad.AnnData:
    def lazily(read: Any, name: str, node: Any, **_: Any) -> Any:
        matrix = arrays.of(node, f"{name.strip('/')} of {path}")
        return read(node) if matrix is None else matrix

    def read(key: str) -> Any:
        if key == "raw" and not isinstance(root[key], ARRAYS):
            return {name: read(f"raw/{name}") for name in root[key]}
        return (
            ad.io.read_elem(root[key]) if key == "uns" else ad.experimental.read_dispatched(root[key], lazily)
        )

    if isinstance(root["obs"], ARRAYS):  # before anndata 0.7: tables are record arrays, with levels in uns
        old = ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path, backed="r")
        parts = {key: getattr(old, key) for key in ("obs", "var", "uns", "obsm", "varm", "obsp")}
        parts |= {key: read(key) for key in ("X", "layers") if key in root}
        if "raw.X" in root:
            parts["raw"] = {"X": read("raw.X"), "var": old.raw.var, "varm": dict(old.raw.varm)}
    else:
        parts = {key: read(key) for key in ("X", "obs", "var", "uns", *MAPPINGS) if key in root}
    for table in (parts["obs"], parts["var"], (parts.get("raw") or {}).get("var", ())):
        if "_index" in table and not table.index.equals(pd.Index(column := table.pop("_index"))):
            table["_index_"] = column  # SeuratDisk repeats the index under a name that anndata cannot write
    if "X" in root and isinstance(root["X"], ARRAYS) and root["X"].dtype.kind not in "biuf":
        raise ValueError("X is not a matrix of real numbers.")
    shape = len(parts["obs"]), len(parts["var"])
    if (actual := getattr(parts.get("X"), "shape", shape)) != shape:
        hint = " It looks transposed." * (actual[::-1] == shape)
        raise ValueError(f"X has the shape {actual}, but its cells x genes are {shape}.{hint}")
    return ad.AnnData(**parts)
