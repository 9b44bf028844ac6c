"""One interface over dense, sparse, on-disk and Dask data: reduce over row blocks, map over row blocks."""

from cobra_gpu.backend import SparseWeights
from cobra_gpu.matrices.matrix import Matrix, Survey
from cobra_gpu.matrices.opening import in_memory, open_matrix

__all__ = ["Matrix", "SparseWeights", "Survey", "in_memory", "open_matrix"]
