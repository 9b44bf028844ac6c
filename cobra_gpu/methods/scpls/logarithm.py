"""From counts to the logarithms that scPLS corrects.

Spike-ins measure a cell's depth, so with them as controls the counts need only the paper's ``log10(count + 1)``.
Other controls would take the depth for their confounder, so the counts are first divided by the library size.
Spike-ins are never divided: their counts do not grow with the cell, so that would give them a false confounder.
"""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.normalization import TARGET_SUM, Library, wants_logarithm
from cobra_gpu.methods.settings import require_choice

type Normalize = Literal["auto", "log", "none"]


def logarithm(
    matrix: Matrix,
    request: Normalize,
    library: Library,
    is_control: NDArray[np.bool_],
    is_spike_in: NDArray[np.bool_],
    *,
    logged: bool,
) -> tuple[Matrix, float | None]:
    """Return the values, lazily, and the base of the logarithm if one is taken. Refuse NaN and infinity."""
    require_choice("normalize", request, Normalize)
    survey, factors = matrix.survey(), library.size_factors
    if not wants_logarithm(matrix, survey, request, logged=logged):
        if factors is not None:
            raise ValueError(
                "size_factors= divide counts, but these values are used as given. "
                "In a chain, give them to the first call only."
            )
        return matrix, None
    ones = np.ones((1, matrix.shape[1]))
    if factors is not None:
        typical = 1 if 0.1 < np.median(factors) < 10 else np.median(factors)  # library sizes serve too
        return matrix.log1p_except(typical / factors, ones / math.log(10), is_spike_in), 10
    if is_spike_in[is_control].all():
        return matrix.log1p(np.ones(matrix.shape[0]), ones / math.log(10)), 10
    totals = matrix.matmul(~is_spike_in[:, None])[:, 0] if is_spike_in.any() else survey.totals
    sizes = library.sizes(matrix.backend.to_host(totals))
    return matrix.log1p_except(TARGET_SUM / sizes, ones, is_spike_in), math.e
