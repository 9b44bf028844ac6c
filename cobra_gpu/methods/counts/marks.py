"""Recognising corrected counts that were copied to another slot, where they look like measured ones.

The record lists some entries that the draw filled or emptied. The measured counts have the opposite in every one of
them, and normalising, taking logarithms and subsetting change none.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.normalization import probed_cells, sample_values

MOST_MARKS = 500  # of each kind
FEWEST_MARKS = 3  # of each kind, that a matrix must still hold to be judged
FIELDS = "cells", "genes", "filled"


def marks(measured: Matrix, drawn: Matrix) -> dict[str, NDArray[Any]]:
    """The record, with the entries by the names of their cells and genes."""
    cells = probed_cells(measured)
    before, after = (sample_values(each, cells) > 0 for each in (measured, drawn))
    kinds = np.flatnonzero(after & ~before), np.flatnonzero(before & ~after)
    entries = np.concatenate([each[:: len(each) // MOST_MARKS + 1] for each in kinds])
    rows, genes = np.unravel_index(entries, before.shape)
    names = pd.Index(measured.cell_names)[cells[rows]], pd.Index(measured.gene_names)[genes]
    return dict(zip(FIELDS, (*(each.to_numpy(object) for each in names), after[rows, genes]), strict=True))


def has_marks(matrix: Matrix, record: Mapping[str, Any]) -> bool:
    """Whether the matrix has the zeros of the corrected counts."""
    if not {*FIELDS} <= {*record}:
        return False
    cells, genes = (
        _positions(record["cells"], matrix.cell_names),
        _positions(record["genes"], matrix.gene_names),
    )
    held = (cells >= 0) & (genes >= 0)
    filled = np.asarray(record["filled"], bool)[held]
    if min(filled.sum(), (~filled).sum()) < FEWEST_MARKS:
        return False
    cells, rows = np.unique(cells[held], return_inverse=True)
    return np.array_equal(sample_values(matrix, cells)[rows, genes[held]] > 0, filled)


def _positions(wanted: Any, names: Any) -> NDArray[np.int64]:
    """-1 for a name that does not occur exactly once."""
    wanted, index = np.asarray(wanted, object), pd.Index(names)
    found = pd.Series(np.flatnonzero(is_wanted := index.isin(wanted)), index[is_wanted])
    return found[~found.index.duplicated(keep=False)].reindex(wanted, fill_value=-1).to_numpy(np.int64)
