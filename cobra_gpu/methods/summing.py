"""Sums of a small host table's rows by group."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray


def summing(codes: NDArray[Any], n_codes: int | None = None) -> Any:
    """The sparse matrix that adds up the rows of each code."""
    shape = int(codes.max()) + 1 if n_codes is None else n_codes, len(codes)
    return scipy.sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), shape)
