"""The edge to AnnData: its matrices, columns and genes by name, and what a method writes back."""

from cobra_gpu.slots.columns import column, keys, lookup, read_metadata
from cobra_gpu.slots.genes import GeneSet, masked_genes, named_as_spike_ins, select_genes
from cobra_gpu.slots.outcome import Outcome, annotate
from cobra_gpu.slots.slot import Slot

__all__ = [
    "GeneSet",
    "Outcome",
    "Slot",
    "annotate",
    "column",
    "keys",
    "lookup",
    "masked_genes",
    "named_as_spike_ins",
    "read_metadata",
    "select_genes",
]
