"""What a file holds: the annotations in memory, and everything else as a reference to where it lies."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import zarr

from cobra_gpu.backend import Device
from cobra_gpu.files import legacy, nodes
from cobra_gpu.files.pieces import Piece, Stack, require_one_scale
from cobra_gpu.matrices import Matrix, open_matrix
from cobra_gpu.slots import Slot, lookup

MAPPINGS = ("layers", "obsm", "obsp", "varm", "varp", "raw", "raw/varm")
"""The groups whose members are elements of their own."""


@dataclass(frozen=True)
class Contents:
    file: Path
    adata: ad.AnnData
    """Only `obs`, `var` and `uns`."""
    elements: dict[str, Any]
    """By path, such as "obs" or "layers/counts": a node on disk, a `Stack`, or a value in memory."""
    zarr_format: int = 3
    scratch: Path | None = None
    """The folder for the CSR copy of a CSC matrix."""

    def open(
        self, slot: Slot, device: Device, *, compute_bound: bool = False
    ) -> AbstractContextManager[Matrix]:
        """As `Slot.open` does for an AnnData."""
        source, adata = self._stack(slot).source(self.scratch), self.adata
        expected = adata.n_obs, source.shape[1] if slot.kind == "obsm" else adata.n_vars
        if source.shape != expected:
            hint = " It looks transposed: it must be cells x genes." if source.shape[::-1] == expected else ""
            raise ValueError(
                f"{slot} of {self.file} is {source.shape[0]:,} x {source.shape[1]:,}, but the file names "
                f"{adata.n_obs:,} cells and {adata.n_vars:,} genes.{hint}"
            )
        if slot.kind != "obsm":
            require_one_scale(source)
        genes = None if slot.kind == "obsm" else adata.var_names
        return open_matrix(
            source, device, compute_bound=compute_bound, cell_names=adata.obs_names, gene_names=genes
        )

    def load(self, obsm: str) -> None:
        """Bring an embedding into `adata`, for a method that reads it there."""
        element = self._element(slot := Slot("obsm", obsm))
        if isinstance(element, Stack):
            with self.open(slot, "cpu") as matrix:
                element = matrix.minus(np.zeros((1, 1, matrix.shape[1]))).collect()
        self.adata.obsm[obsm] = nodes.read(element)

    def with_element(self, path: str, element: Any) -> "Contents":
        return replace(self, elements=self.elements | {path: element})

    def with_result(self, slot: Slot, matrix: Matrix) -> "Contents":
        """As in `Slot.write`, a table of the same shape keeps its column names."""
        old: Any = self.elements.get(str(slot))
        if nodes.is_table(old) and (old := nodes.read(old)).shape == matrix.shape:
            return self.with_element(str(slot), pd.DataFrame(matrix.collect(), old.index, old.columns))
        return self.with_element(str(slot), matrix)

    def _stack(self, slot: Slot) -> Stack:
        element = self._element(slot)
        return element if isinstance(element, Stack) else Stack((Piece.of(self.file, str(slot), element),))

    def _element(self, slot: Slot) -> Any:
        if slot.kind == "X" and "X" not in self.elements:
            raise ValueError(f"X of {self.file} is empty: name a layer with --layer instead.")
        if slot.kind == "X":
            return self.elements["X"]
        paths = {
            path.partition("/")[2]: e for path, e in self.elements.items() if path.startswith(f"{slot.kind}/")
        }
        return lookup(paths, slot.key, slot.kind)


@contextmanager
def open_file(file: Path) -> Iterator[Contents]:
    """An .h5ad file or a .zarr store, in any encoding that anndata reads."""
    if not file.exists():
        raise ValueError(f"{file} does not exist.")
    with ExitStack() as stack:
        with nodes.reading(file), nodes.quietly():
            root = _zarr_root(file) if file.is_dir() else stack.enter_context(_hdf5_root(file))
            elements = legacy.modernized(dict(_elements(root)))
            if "obs" not in elements or "var" not in elements or "mod" in elements:
                raise ValueError("it is not an AnnData file, with obs and var beside the matrices.")
            adata = ad.AnnData(obs=nodes.read(elements["obs"]), var=nodes.read(elements["var"]))
            adata.uns = nodes.read(elements.get("uns", {}))
        yield Contents(file, adata, elements, root.metadata.zarr_format if file.is_dir() else 3)


def _hdf5_root(file: Path) -> h5py.File:
    if os.access(file, os.R_OK) and not h5py.is_hdf5(file):
        raise ValueError("it is neither an .h5ad file nor a .zarr folder.")
    return h5py.File(file, "r", rdcc_nbytes=0)  # a chunk is read once a pass, so a cache only copies it


def _zarr_root(folder: Path) -> zarr.Group:
    if not nodes.is_zarr_store(folder):
        raise ValueError("it is a folder, but not a zarr store.")
    return zarr.open_group(folder, mode="r", use_consolidated=False)  # the summary may predate an edit


def _elements(group: nodes.Node, prefix: str = "") -> Iterator[tuple[str, nodes.Node]]:
    for key, node in nodes.members(group).items():
        path = prefix + key
        if path in MAPPINGS and nodes.is_group(node):
            yield from _elements(node, f"{path}/")
        elif nodes.attribute(node, "encoding-type") != "null":
            yield path, node
