"""From the metadata to a design, by way of pseudo-cell types where it has no cell types."""

from collections.abc import Callable
from dataclasses import dataclass

from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo.estimate import Estimate


@dataclass(frozen=True)
class Plan:
    design: Design
    found: Estimate | None
    """The pseudo-cell types, if there were no others."""
    notes: list[str]
    """What the user must be told."""
    n_singletons: int


def plan(metadata: Metadata, find_types: Callable[[], Estimate], *, orthogonalize: bool) -> Plan:
    found = find_types() if metadata.cell_type is None else None
    design = Design.of(found.added_to(metadata) if found else metadata, orthogonalize=orthogonalize)
    notes = [*(found.notes if found else []), *design.notes()]
    return Plan(design, found, notes, int(design.singletons.among(design.cells).sum()))
