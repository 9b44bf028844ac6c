"""The refusal of a result that cannot fit in memory."""

from typing import Any

import numpy as np

from cobra_gpu.backend import Array, Backend

SURELY_FITS = 1 << 26


def require_room(home: Backend, shape: tuple[int, int], dtype: np.dtype[Any]) -> None:
    """Check host memory first, since the system overcommits it. A GPU allocation fails by itself."""
    size = shape[0] * shape[1] * dtype.itemsize
    if home.is_host and size > SURELY_FITS and size > home.free_bytes():
        raise _refusal(home, shape, dtype)


def allocate(home: Backend, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
    require_room(home, shape, dtype)
    try:
        return home.empty(shape, dtype)
    except MemoryError:
        raise _refusal(home, shape, dtype) from None


def _refusal(home: Backend, shape: tuple[int, int], dtype: np.dtype[Any]) -> ValueError:
    return ValueError(
        f"The result is a dense matrix of {shape[0]:,} x {shape[1]:,} {dtype} values, "
        f"{shape[0] * shape[1] * dtype.itemsize / 1e9:,.1f} GB, and {home.free_bytes() / 1e9:,.1f} GB of "
        f"{home.name} memory is free. Stream it from file to file with `cobra-gpu correct`, pass a Dask array, "
        "transform fewer genes with a fitted `Cobra`, or get only the corrected PCs from `pp.corrected_pca`."
    )
