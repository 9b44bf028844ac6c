"""The type of a matrix that a user can pass."""

from collections.abc import Sequence
from typing import Any, Protocol


class HasShape(Protocol):
    @property
    def shape(self) -> tuple[Any, ...]: ...


type MatrixLike = HasShape | Sequence[Sequence[float]]
"""Cells x genes: a dense or sparse array of NumPy, SciPy, CuPy, Dask, h5py or zarr, a DataFrame, or nested lists."""
