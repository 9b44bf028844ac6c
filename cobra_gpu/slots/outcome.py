"""What `pp.scpls` has to write, before it is written."""

from dataclasses import dataclass
from typing import Any

from anndata import AnnData

from cobra_gpu.matrices import Matrix
from cobra_gpu.slots.slot import COUNTS, Slot, make_real
from cobra_gpu.slots.writing import annotate


@dataclass(frozen=True)
class Outcome:
    matrix: Matrix
    target: Slot
    replaces_counts: bool
    fields: dict[str, dict[str, Any]]

    def deliver(self, adata: AnnData, *, inplace: bool) -> Any:
        result = self.matrix.collect()
        if not inplace:
            return result
        make_real(adata, in_memory=self.target == Slot())
        if self.replaces_counts and self.target == Slot() and not COUNTS.exists(adata):
            COUNTS.write(adata, adata.X)
        self.target.write(adata, result)
        annotate(adata, self.fields)
        return None
