"""Whether a slot holds measured counts. Estimated counts, which are fractional, pass too."""

from typing import Literal

import numpy as np
from anndata import AnnData

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.normalization import LARGEST_LOG, NEARLY_WHOLE, sample_values
from cobra_gpu.slots.slot import Slot

Kind = Literal[
    "counts", "corrected counts", "negative values", "logarithms", "values divided by their library sizes"
]


def drawn_slots(adata: AnnData) -> set[str]:
    """The paths of the layers that `pp.corrected_counts` has written."""
    return {*map(str, adata.uns.get("cobra_counts", {}).get("targets", ()))}


def measured_kind(adata: AnnData, slot: Slot, matrix: Matrix) -> Kind:
    """What a sample of the cells holds. NaN passes, for the first whole pass to name its cell."""
    if str(slot) in drawn_slots(adata):
        return "corrected counts"
    values = np.nan_to_num(sample_values(matrix))
    if values.min() < -NEARLY_WHOLE:
        return "negative values"
    if np.sum(np.abs(values - np.rint(values)) > NEARLY_WHOLE) <= 0.01 * np.count_nonzero(values):
        return "counts"
    totals = values.sum(axis=1)
    if np.count_nonzero(totals) > 10 and np.ptp(totals[totals > 0]) < 1e-4 * totals.max():
        return "values divided by their library sizes"
    return "logarithms" if values.max() <= LARGEST_LOG else "counts"
