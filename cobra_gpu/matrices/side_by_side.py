"""Two matrices of the same cells, multiplied as if they were one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.matrices.matrix import Matrix

DENSE_COLUMNS = 64  # of the left matrix at a time


@dataclass(frozen=True)
class SideBySide:
    """``[left, right]``, with some of the reductions of `Matrix`. Each keeps its own storage."""

    left: Matrix
    right: Matrix

    @property
    def backend(self) -> Backend:
        return self.left.backend

    @property
    def shape(self) -> tuple[int, int]:
        return self.left.shape[0], self.left.shape[1] + self.right.shape[1]

    def group_moments(self, groups: Array, n_groups: int) -> Array:
        moments = [part.group_moments(groups, n_groups) for part in (self.left, self.right)]
        return self.backend.xp.concat(moments, axis=2)

    def rmatmul(self, right: Array) -> Array:
        return self.backend.xp.concat([self.left.rmatmul(right), self.right.rmatmul(right)])

    def matmul(self, right: Array) -> Array:
        split, right = self.left.shape[1], self.backend.asarray(right)
        return self.left.matmul(right[:split, :]) + self.right.matmul(right[split:, :])

    def gram(self, right: Array | None = None) -> Array:
        if right is not None:
            return self.rmatmul(self.matmul(right))
        xp, split = self.backend.xp, self.left.shape[1]
        runs = np.array_split(np.eye(split), -(-split // DENSE_COLUMNS), axis=1)
        columns = xp.concat([self.rmatmul(self.left.matmul(run)) for run in runs], axis=1)
        return xp.concat([columns, xp.concat([columns[split:, :].T, self.right.gram()])], axis=1)

    def require_finite(self, sums: Array) -> None:
        split = self.left.shape[1]
        self.left.require_finite(sums[..., :split])
        self.right.require_finite(sums[..., split:])

    def genes(self, index: NDArray[np.intp]) -> "Matrix | SideBySide":
        """For ascending positions, of which some are on the left."""
        split = self.left.shape[1]
        left, on_right = self.left.genes(index[index < split]), index[index >= split] - split
        return SideBySide(left, self.right.genes(on_right)) if len(on_right) else left

    def cached(self) -> "SideBySide":
        return SideBySide(self.left.cached(), self.right.cached())
