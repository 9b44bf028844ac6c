"""What a file holds: the annotations in memory, and everything else as a reference to where it lies."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import zarr
from numpy.typing import NDArray

from cobra_gpu.backend import Device, cpu
from cobra_gpu.files import legacy, nodes
from cobra_gpu.matrices import Matrix, open_matrix
from cobra_gpu.matrices.containers import source_of
from cobra_gpu.matrices.stacked import Part, Stacked
from cobra_gpu.pp._slots import Slot, lookup

MAPPINGS = ("layers", "obsm", "obsp", "varm", "varp", "raw", "raw/varm")
"""The groups whose members are elements of their own."""


@dataclass(frozen=True)
class Piece:
    """One file's rows of a matrix."""

    name: str
    stored: Any
    """An array, or anndata's view of a sparse group."""
    genes: NDArray[np.intp] | None = None

    @classmethod
    def of(cls, file: Path, path: str, element: Any, genes: NDArray[np.intp] | None = None) -> "Piece":
        name = f"{path} of {file}"
        if isinstance(element, np.ndarray) and element.ndim == 2:
            return cls(name, element, genes)
        if nodes.is_group(element) and nodes.attribute(element, "encoding-type") == "dataframe":
            return cls(name, np.asarray(nodes.read(element).apply(_numbers, args=(name,))), genes)
        if not nodes.is_matrix(element) or (nodes.is_array(element) and element.dtype.kind == "c"):
            raise TypeError(f"{name} is not a matrix of real numbers.")
        with _reading(file):
            stored = ad.io.sparse_dataset(element) if nodes.is_group(element) else element
            if nodes.is_group(element):
                _require_chunks(name, element, stored.shape)
            return cls(name, stored, genes)


@dataclass(frozen=True)
class Stack:
    """A matrix with rows from each input."""

    pieces: tuple[Piece, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(piece.stored.dtype for piece in self.pieces))

    def source(self, scratch: Path | None, *, exact: bool = False) -> Stacked:
        """`exact` reads integers as float64, which keeps their values, where a method would take float32."""
        parts = []
        for piece in self.pieces:
            with _reading(piece.name):
                dtype = np.result_type(self.dtype, np.float32) if exact else None
                parts.append(Part(piece.name, source_of(piece.stored, cpu(), dtype, scratch), piece.genes))
        return Stacked(parts)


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

    def open(self, slot: Slot, device: Device, *, arithmetic: bool = False) -> AbstractContextManager[Matrix]:
        """As `Slot.open` does for an AnnData."""
        source, adata = self._stack(slot).source(self.scratch), self.adata
        expected = adata.n_obs, source.shape[1] if slot.kind == "obsm" else adata.n_vars
        if source.shape != expected:
            hint = " It looks transposed: it must be cells x genes." if source.shape[::-1] == expected else ""
            raise ValueError(
                f"{slot} of {self.file} is {source.shape[0]:,} x {source.shape[1]:,}, but the file names "
                f"{adata.n_obs:,} cells and {adata.n_vars:,} genes.{hint}"
            )
        genes = None if slot.kind == "obsm" else adata.var_names
        return open_matrix(
            source, device, arithmetic=arithmetic, cell_names=adata.obs_names, gene_names=genes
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
        with _reading(file), nodes.quietly():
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
    return h5py.File(file, "r")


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


def _require_chunks(name: str, group: nodes.Node, shape: tuple[int, int]) -> None:
    """zarr reads a lost chunk as zeros. Values may be so, but a whole chunk of indices is not."""
    if isinstance(group, zarr.Group):
        lost = {key for key in ("indices", "data") if group[key].nchunks_initialized < group[key].nchunks}
        if "indices" in lost and min(*shape, group["indices"].size) > 1:
            raise ValueError("chunks of its sparse matrix are missing.")
        if "data" in lost and group["data"].size:
            warnings.warn(f"{name} lacks chunks of values, which are read as zeros.", stacklevel=1)


def _numbers(column: Any, name: str) -> Any:
    if column.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, but its column {column.name!r} does not.")
    return column.to_numpy(
        np.float64 if str(column.dtype).lower() == "float64" else np.float32, na_value=np.nan
    )


@contextmanager
def _reading(name: Path | str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file fails in as many ways as there are decoders
        raise ValueError(f"Cannot read {name}: {error}") from error
