"""One interface over dense, sparse, on-disk and Dask data: reduce over row blocks, map over row blocks."""

from cobra_gpu.backend import SparseWeights
from cobra_gpu.matrices.containers import in_memory, open_matrix
from cobra_gpu.matrices.matrix import Matrix, Survey

__all__ = ["Matrix", "SparseWeights", "Survey", "in_memory", "open_matrix"]
