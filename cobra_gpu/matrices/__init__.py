"""One interface over dense, sparse, on-disk and Dask data: reduce over row blocks, map over row blocks."""

from cobra_gpu.backend import SparseWeights
from cobra_gpu.matrices.matrix import Matrix, Survey
from cobra_gpu.matrices.opening import in_memory, open_matrix
from cobra_gpu.matrices.types import MatrixLike

__all__ = ["Matrix", "MatrixLike", "SparseWeights", "Survey", "in_memory", "open_matrix"]
