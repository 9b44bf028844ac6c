"""Whether a slot holds measured counts. Estimated counts, which are fractional, pass too."""

from typing import Literal

from anndata import AnnData

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.normalization import Kind, sampled_kind
from cobra_gpu.slots.slot import Slot


def drawn_slots(adata: AnnData) -> set[str]:
    """The paths of the layers that `pp.corrected_counts` has written."""
    return {*map(str, adata.uns.get("cobra_counts", {}).get("targets", ()))}


def measured_kind(adata: AnnData, slot: Slot, matrix: Matrix) -> Kind | Literal["corrected counts"]:
    return "corrected counts" if str(slot) in drawn_slots(adata) else sampled_kind(matrix)
