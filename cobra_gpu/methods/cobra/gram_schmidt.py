"""Orthonormal bases for many small groups of rows at once. Every rank decision is made here, on the host."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

COLLINEAR = 1e-6  # a column that keeps less of its length is a combination of earlier ones, even in float32


@dataclass(frozen=True)
class Grouping:
    """Rows in groups, and the inner product within each: a sum over rows, weighted by their mass."""

    codes: NDArray[np.int64]
    mass: NDArray[np.float64] | float = 1.0

    @property
    def n_groups(self) -> int:
        return int(self.codes.max()) + 1

    def dot(self, left: Any, right: Any) -> NDArray[Any]:
        return np.bincount(self.codes, np.broadcast_to(left * right * self.mass, self.codes.shape))

    def regress(self, column: NDArray[Any], on: Any) -> NDArray[Any]:
        """Each group's coefficient of `column` on `on`. The second round makes it exact for a constant."""
        scale = divide(1.0, self.dot(on, on))
        first = self.dot(column, on) * scale
        return first + self.dot(column - first[self.codes] * on, on) * scale


def orthonormalize(
    columns: NDArray[Any], groups: Grouping, noise: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Orthonormalise columns x rows within each group, in order, as R's `lm` does.

    A column becomes zero in a group where what remains of it is no longer than its `noise` (columns x groups),
    or next to nothing of its length. Rows without mass have no say, but go through the same combinations.
    Returns the basis, and for each group the matrix that maps a row of the columns to its row of the basis.
    """
    basis = np.array(columns, dtype=np.float64)
    maps = np.tile(np.eye(len(basis)), (groups.n_groups, 1, 1))
    for j, column in enumerate(basis):
        negligible = np.maximum(COLLINEAR * np.sqrt(groups.dot(column, column)), noise[j])
        for k in [*range(j), *range(j)]:  # twice is enough to be orthogonal to rounding error
            overlap = groups.dot(column, basis[k])
            column -= overlap[groups.codes] * basis[k]
            maps[:, :, j] -= overlap[:, None] * maps[:, :, k]
        length = np.sqrt(groups.dot(column, column))
        scale = divide(1.0, length * (length > negligible))
        column *= scale[groups.codes]
        maps[:, :, j] *= scale[:, None]
    return basis, maps


def divide(numerator: Any, denominator: NDArray[Any]) -> NDArray[Any]:
    """The quotient, and 0 where the denominator is."""
    shape = np.broadcast_shapes(np.shape(numerator), denominator.shape)
    return np.divide(numerator, denominator, out=np.zeros(shape), where=denominator != 0)
