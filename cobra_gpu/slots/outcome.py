"""What a method has to write, before it is written: into an AnnData by `pp`, or into a file by the command."""

from dataclasses import dataclass, field
from typing import Any

from anndata import AnnData

from cobra_gpu.matrices import Matrix
from cobra_gpu.slots.slot import Slot, make_real


@dataclass(frozen=True)
class Outcome:
    matrix: Matrix
    """Lazy: nothing has been subtracted yet."""
    target: Slot
    replaces_counts: bool = False
    """Whether the target held the raw counts."""
    fields: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The entries to set in "obs", "var", "obsm", "varm" and "uns"."""

    def deliver(self, adata: AnnData, *, inplace: bool) -> Any:
        """Compute the matrix, and return it or write everything. Until it is there, nothing changes."""
        result = self.matrix.collect()
        if not inplace:
            return result
        self.target.write(adata, result, replaces_counts=self.replaces_counts)
        annotate(adata, self.fields)
        return None


def annotate(adata: AnnData, fields: dict[str, dict[str, Any]]) -> None:
    make_real(adata)
    for attribute, entries in fields.items():
        for key, value in entries.items():
            getattr(adata, attribute)[key] = value
