"""A matrix as the files hold it, in one piece per file, and the checks that it passes before it is read."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import zarr
from numpy.typing import NDArray

from cobra_gpu.backend import cpu
from cobra_gpu.files import nodes
from cobra_gpu.matrices.containers import source_of
from cobra_gpu.matrices.stacked import Part, Stacked
from cobra_gpu.methods.normalization import LARGEST_LOG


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
        if nodes.is_table(element):
            return cls(name, np.asarray(nodes.read(element).apply(_numbers, args=(name,))), genes)
        if not nodes.is_matrix(element) or (nodes.is_array(element) and element.dtype.kind == "c"):
            raise TypeError(f"{name} is not a matrix of real numbers.")
        with nodes.reading(file):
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
            with nodes.reading(piece.name):
                dtype = np.result_type(self.dtype, np.float32) if exact else None
                parts.append(Part(piece.name, source_of(piece.stored, cpu(), dtype, scratch), piece.genes))
        return Stacked(parts)


def require_one_scale(source: Stacked) -> None:
    """Refuse counts stacked on logarithms, which no single choice of normalisation would put right."""
    if len(source.parts) > 1:
        scales = {_scale(part): part.name for part in reversed(source.parts) if part.source.n_values}
        if "counts" in scales and "logarithms" in scales:
            raise ValueError(
                f"{scales['counts']} holds counts, but {scales['logarithms']} holds logarithms or scaled "
                "values. Bring them to one scale, or read the counts of all with --layer."
            )


def _scale(part: Part) -> str:
    """Judged by the first block."""
    block = part.read(*part.source.bounds(cpu().block_values(resident=True), dense=False)[:2])
    values = cpu().stored(block)[0]
    if values.min(initial=0) < 0:
        return "logarithms"
    if (values == np.rint(values)).all():
        return "counts"
    return "logarithms" if values.max() <= LARGEST_LOG else "estimated counts"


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
