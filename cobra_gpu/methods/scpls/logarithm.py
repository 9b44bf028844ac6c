"""The paper's ``log10(count + 1)``, with optional size factors."""

from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods import normalization

Normalize: TypeAlias = Literal["auto", "log", "none"]


def wants_logarithm(matrix: Matrix, request: Normalize, *, logged: bool) -> bool:
    """Decide as COBRA does. NaN and infinity are refused here, where the cells and genes have their names."""
    if request not in get_args(Normalize):
        raise ValueError(f"normalize must be 'auto', 'log' or 'none', not {request!r}.")
    return normalization.wants_logarithm(matrix, matrix.survey(), request, logged=logged)


def logarithm(
    counts: Matrix, size_factors: NDArray[np.float64] | None, is_spike_in: NDArray[np.bool_]
) -> Matrix:
    """A cell's size says nothing about its spike-ins: dividing them by it would give them a false confounder."""
    base_10 = np.full((1, counts.shape[1]), 1 / np.log(10))
    if size_factors is None:
        return counts.log1p(np.ones(counts.shape[0]), base_10)
    return counts.log1p_except(1 / size_factors, base_10, is_spike_in)
