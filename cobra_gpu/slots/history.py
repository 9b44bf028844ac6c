"""Which of our calls a slot's values have been through, so that no correction is stacked on itself.

The record is kept in ``uns["cobra_history"]``. Users subset, scale and restore their matrices between calls, so
it holds a few values from before and after the last call, by cell and gene name, and is believed only as far as
the values agree with it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.normalization import probed_cells, sample_values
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
        cells, count = probed_cells(matrix), min(PROBED_GENES, matrix.shape[1])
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
        varies = np.ptp(mine, axis=0) + np.ptp(found, axis=0) > 0
        if not scaled or len(cells) < 4 or not varies.any():
            return False
        mine, found = ((each - each.mean(axis=0)) / (each.std(axis=0) + 1e-30) for each in (mine, found))
        agrees = np.abs(mine - found).max(axis=0)[varies] < 1e-3
        return bool(np.mean(agrees) > 0.5)  # scaling clips some genes


@dataclass(frozen=True)
class History:
    steps: list[str]
    """The calls, in order, each by a name that tells a repeat from a further step."""
    origin: str
    """The slot that keeps the first step's input, or "" if none does."""
    uncut_genes: int = 0
    """How many genes there were, if the counts were given plain logarithms, with no size factors. Otherwise 0."""
    before: Probe | None = None
    """The normalised values that the first correction read."""
    after: Probe | None = None

    @property
    def is_correction(self) -> bool:
        return bool({*self.steps} - {"normalize"})

    @classmethod
    def of(cls, adata: AnnData, slot: Slot) -> Self | None:
        return cls.all(adata).get(slot)

    @classmethod
    def all(cls, adata: AnnData) -> dict[Slot, Self]:
        """Every slot's recorded history. `raw` has one of no steps, if we wrote it."""
        found, old = {}, adata.uns.get("cobra", {})
        if HISTORY not in adata.uns and "target" in old:  # all that release 0.1.0 wrote
            kept = "layers/counts" if old["target"] == "X" and old["normalize"] != "none" else ""
            found[Slot.at(old["target"])] = cls(
                ["cobra"], kept if old["source"] == old["target"] else old["source"]
            )
        for key, record in adata.uns.get(HISTORY, {}).items():
            # A lazily read AnnData has Dask arrays in `uns` too, and `anndata.concat` drops entries that differ.
            held = (
                {k: np.asarray(v) for k, v in record.get(name, {}).items()} for name in ("before", "after")
            )
            probes = (Probe(**arrays) if len(arrays) == 3 else None for arrays in held)
            steps, origin = np.asarray(record.get("steps", [])), np.asarray(record.get("origin", ""))
            uncut = int(record.get("uncut_genes", 0))
            found[Slot.at(key.replace(":", "/", 1))] = cls([*map(str, steps)], str(origin), uncut, *probes)
        return found

    def record(self) -> dict[str, Any]:
        return {
            name: vars(v) if isinstance(v, Probe) else v for name, v in vars(self).items() if v is not None
        }


def history_record(adata: AnnData, new: Mapping[Slot, History]) -> dict[str, Any]:
    """The update of `uns` that gives some slots new histories."""
    histories = {**History.all(adata), **new}
    return {HISTORY: {str(slot).replace("/", ":", 1): each.record() for slot, each in histories.items()}}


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
