"""The methods on an AnnData, in the manner of scanpy and rapids-singlecell."""

from cobra_gpu.pp._cobra import cobra
from cobra_gpu.pp._corrected_counts import corrected_counts
from cobra_gpu.pp._corrected_pca import corrected_pca
from cobra_gpu.pp._fit_reference import fit_reference
from cobra_gpu.pp._map_query import map_query
from cobra_gpu.pp._normalize import normalize
from cobra_gpu.pp._pseudo import pseudo_cell_types
from cobra_gpu.pp._scpls import scpls

__all__ = [
    "cobra",
    "corrected_counts",
    "corrected_pca",
    "fit_reference",
    "map_query",
    "normalize",
    "pseudo_cell_types",
    "scpls",
]
