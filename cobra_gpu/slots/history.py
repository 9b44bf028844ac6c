"""Which of our calls a slot's values have been through, so that no correction is stacked on itself.

The record is kept in ``uns["cobra_history"]``. Users subset, scale and restore their matrices between calls, so
it holds a few values from before and after the last call, by cell and gene name, and is believed only as far as
the values agree with it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.normalization import sample_cells, sample_values
from cobra_gpu.slots.slot import Slot

HISTORY = "cobra_history"
PROBED_GENES = 64


@dataclass(frozen=True)
class Probe:
    """A few values of a matrix, as a table with the names of their cells and genes."""

    cells: NDArray[Any]
    genes: NDArray[Any]
    values: NDArray[np.float32]

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        cells, count = sample_cells(matrix), min(PROBED_GENES, matrix.shape[1])
        genes = np.arange(count) * (matrix.shape[1] // count)
        values = sample_values(matrix.genes(genes), cells).astype(np.float32)
        return cls(_names(matrix.cell_names, cells), _names(matrix.gene_names, genes), values)

    def is_in(self, matrix: Matrix, *, scaled: bool = False) -> bool | None:
        """Whether the matrix has these values, or with `scaled`, has them up to a scaling of each gene.

        None means that it has too few of these cells or genes to tell.
        """
        cells, rows = _find(self.cells, matrix.cell_names, matrix.shape[0])
        genes, columns = _find(self.genes, matrix.gene_names, matrix.shape[1])
        if not (len(cells) and len(genes)):
            return None
        mine, found = self.values[np.ix_(rows, columns)], sample_values(matrix.genes(genes), cells)
        if np.allclose(found, mine, rtol=1e-3, atol=1e-4 * np.abs(mine).max()):
            return True
        if (
            not scaled
            or len(cells) < 4
            or not (varies := np.ptp(mine, axis=0) + np.ptp(found, axis=0) > 0).any()
        ):
            return False
        mine, found = ((each - each.mean(axis=0)) / (each.std(axis=0) + 1e-30) for each in (mine, found))
        return bool(
            np.mean(np.abs(mine - found).max(axis=0)[varies] < 1e-3) > 0.5
        )  # scaling clips some genes


@dataclass(frozen=True)
class History:
    steps: list[str]
    """The calls, in order, each by a name that tells a repeat from a further step."""
    origin: str
    """The slot that keeps the first step's input, or "" if none does."""
    n_genes: int
    before: Probe | None
    """The normalised values that the first correction read."""
    after: Probe | None

    @classmethod
    def of(cls, adata: AnnData, slot: Slot) -> Self | None:
        if (record := adata.uns.get(HISTORY, {}).get(_key(slot))) is not None:
            # `asarray`, since a lazily read AnnData has Dask arrays in `uns` too.
            held = (
                {k: np.asarray(v) for k, v in record.get(name, {}).items()} for name in ("before", "after")
            )
            probes = (Probe(**arrays) if arrays else None for arrays in held)
            steps = [str(step) for step in np.asarray(record["steps"])]
            return cls(steps, str(np.asarray(record["origin"])), int(record["n_genes"]), *probes)
        record = adata.uns.get("cobra", {})  # all that release 0.1.0 wrote
        if HISTORY in adata.uns or record.get("target") != str(slot):
            return None
        from_counts = slot == Slot() and record["normalize"] != "none"
        origin = record["source"] if record["source"] != str(slot) else "layers/counts" * from_counts
        return cls(["cobra"], origin, adata.n_vars, None, None)

    def record(self, adata: AnnData, slot: Slot) -> dict[str, Any]:
        """The update of `uns` that gives a slot this history."""
        mine = {
            name: vars(v) if isinstance(v, Probe) else v for name, v in vars(self).items() if v is not None
        }
        return {HISTORY: {**adata.uns.get(HISTORY, {}), _key(slot): mine}}


def _key(slot: Slot) -> str:
    return str(slot).replace("/", ":")


def _names(names: Any, positions: NDArray[np.int64]) -> NDArray[Any]:
    picked = positions if names is None else pd.Index(names)[positions]
    return np.array([str(name) for name in picked], object)


def _find(wanted: NDArray[Any], names: Any, length: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The ascending positions of the names that occur once, and their positions in `wanted`."""
    index = pd.Index(np.arange(length) if names is None else names).astype(str)
    found = pd.Series(np.flatnonzero(is_wanted := index.isin(wanted)), index[is_wanted])
    found = found[~found.index.duplicated(keep=False)]
    places = {name: place for place, name in enumerate(wanted)}
    return found.to_numpy(), np.array([places[name] for name in found.index], np.intp)
