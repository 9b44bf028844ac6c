"""The edge to AnnData: its matrices, columns and genes by name, and what a method writes back."""

from cobra_gpu.slots.columns import column, keys, lookup, obs_columns, read_metadata
from cobra_gpu.slots.genes import GeneMask, GeneSet, masked_genes, named_as_spike_ins, select_genes
from cobra_gpu.slots.measured import drawn_slots, measured_kind
from cobra_gpu.slots.reading import Input, counts_slot, open_input, open_uncorrected, read_library
from cobra_gpu.slots.slot import COUNTS, RAW, Slot
from cobra_gpu.slots.writing import Fields, Output, annotate

__all__ = [
    "COUNTS",
    "RAW",
    "Fields",
    "GeneMask",
    "GeneSet",
    "Input",
    "Output",
    "Slot",
    "annotate",
    "column",
    "counts_slot",
    "drawn_slots",
    "keys",
    "lookup",
    "masked_genes",
    "measured_kind",
    "named_as_spike_ins",
    "obs_columns",
    "open_input",
    "open_uncorrected",
    "read_library",
    "read_metadata",
    "select_genes",
]
