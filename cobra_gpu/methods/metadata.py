"""What is known about each cell, checked once and turned into integer codes and numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MOST_LEVELS_PER_CELL = 0.8
FEW_CELLS = 10  # up to this many, a level for each says nothing about the column


@dataclass(frozen=True)
class Factor:
    """A column of labels. Levels are text, in order of first appearance, so no encoding changes a result."""

    name: str
    codes: NDArray[np.int64]
    levels: NDArray[Any]

    @classmethod
    def of(cls, name: str, values: Any) -> Self:
        codes, distinct = pd.factorize(_series(name, values))
        _require_present(name, codes < 0)
        merged, levels = pd.factorize(np.array([_text(level) for level in distinct], dtype=object))
        return cls(name, (codes if len(levels) == len(distinct) else merged[codes]).astype(np.int64), levels)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, cells: NDArray[Any]) -> Self:
        codes, used = pd.factorize(self.codes[cells])
        return replace(self, codes=codes.astype(np.int64), levels=self.levels[used])


@dataclass(frozen=True)
class Slope:
    """A numeric covariate."""

    name: str
    values: NDArray[np.float64]
    resolution: float
    """The rounding error of the values as they were stored. Differences below it mean nothing."""

    @classmethod
    def of(cls, name: str, column: pd.Series) -> Self:
        _require_present(name, column.isna().to_numpy())
        if column.dtype.kind in "mM":
            column = column if column.dtype.kind == "m" else column - pd.Timestamp(0, tz=column.dt.tz)
            column = column / pd.Timedelta(seconds=1)
        values = column.to_numpy(np.float64)
        _require_present(name, np.isinf(values), "an infinite")
        stored = getattr(column.dtype, "numpy_dtype", column.dtype)
        exact = stored.kind != "f" or stored.itemsize > 4 or (values == np.rint(values)).all()
        return cls(name, values, float(np.finfo(np.float64 if exact else stored).eps * np.abs(values).max()))

    def __len__(self) -> int:
        return len(self.values)

    def take(self, cells: NDArray[Any]) -> Self:
        return replace(self, values=self.values[cells])


@dataclass(frozen=True)
class Metadata:
    batch: Factor
    cell_type: Factor | None
    factors: tuple[Factor, ...] = ()
    """The categorical covariates."""
    slopes: tuple[Slope, ...] = ()

    @classmethod
    def of(cls, shape: tuple[int, int], batch: Any, cell_type: Any = None, covariates: Any = None) -> Self:
        """Check a user's columns against a matrix of this shape. Position decides, never an index."""
        columns = _covariate_columns(covariates)
        batch_name, type_name = _name(batch, "batch"), _name(cell_type, "cell_type")
        for name, values in [*columns.items(), *([] if cell_type is None else [(type_name, cell_type)])]:
            if values is batch or (name == batch_name and np.array_equal(values, batch)):
                raise ValueError(f"{name!r} is the batch, so it cannot be both removed and preserved.")
        series = {name: _series(name, values, shape).infer_objects() for name, values in columns.items()}
        numeric = {name for name, column in series.items() if column.dtype.kind in "iufmM"}
        return cls(
            Factor.of(batch_name, _series(batch_name, batch, shape)),
            None if cell_type is None else Factor.of(type_name, _series(type_name, cell_type, shape)),
            tuple(Factor.of(name, column) for name, column in series.items() if name not in numeric),
            tuple(Slope.of(name, column) for name, column in series.items() if name in numeric),
        )

    @property
    def labels(self) -> tuple[Factor, ...]:
        """Batch, cell type where known, and the categorical covariates."""
        return (self.batch, *([] if self.cell_type is None else [self.cell_type]), *self.factors)

    def require_groups(self) -> Self:
        """Refuse a column that names cells instead of grouping them, as a barcode does."""
        for factor in self.labels:
            if len(factor) > FEW_CELLS and len(factor.levels) > MOST_LEVELS_PER_CELL * len(factor):
                raise ValueError(
                    f"{factor.name!r} has {len(factor.levels):,} levels for {len(factor):,} cells. "
                    "It must put cells into groups."
                )
        return self

    def take(self, cells: NDArray[Any]) -> Self:
        return replace(
            self,
            batch=self.batch.take(cells),
            cell_type=None if self.cell_type is None else self.cell_type.take(cells),
            factors=tuple(factor.take(cells) for factor in self.factors),
            slopes=tuple(slope.take(cells) for slope in self.slopes),
        )


def cross(*codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Number the combinations of codes that occur, in order of first appearance."""
    crossed = codes[0]
    for column in codes[1:]:
        if int(crossed.max()) > 1 << 30:  # renumber before a product can overflow
            crossed = pd.factorize(crossed)[0]
        crossed = crossed * (column.max() + 1) + column
    return pd.factorize(crossed)[0].astype(np.int64, copy=False)


def combinations(factors: Sequence[Factor]) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Each cell's combination of these factors, and the table of combinations x labels."""
    combination = cross(*(factor.codes for factor in factors))
    member = np.empty(combination.max() + 1, np.int64)
    member[combination] = np.arange(len(combination))
    return combination, np.stack([factor.levels[factor.codes[member]] for factor in factors], axis=1)


def on_host(values: Any) -> Any:
    """A CuPy array as a NumPy array, and anything else as it is."""
    return values.get() if hasattr(values, "__cuda_array_interface__") else values


def _covariate_columns(covariates: Any) -> dict[str, Any]:
    if covariates is None:
        return {}
    if isinstance(covariates, pd.Series):
        return {_name(covariates, "covariate"): covariates}
    if not isinstance(covariates, pd.DataFrame | Mapping):
        raise TypeError(
            f"covariates must be a DataFrame or a mapping of columns, not {type(covariates).__name__}."
        )
    columns: dict[str, Any] = {}
    for name, values in covariates.items():
        if str(name) in columns and not np.array_equal(values, columns[str(name)]):
            raise ValueError(f"Two different covariates are both named {name!r}.")
        columns[str(name)] = values
    return columns


def _name(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) else default


def _series(name: str, values: Any, matrix_shape: tuple[int, int] | None = None) -> pd.Series:
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise TypeError(f"{name!r} must hold a value for each cell, not the single value {values!r}.")
    values = on_host(values)
    if len(shape := getattr(values, "shape", (0,))) != 1:
        if tuple(shape[1:]) != (1,):
            raise ValueError(f"{name!r} must hold one value for each cell, but its shape is {shape}.")
        values = np.asarray(values)[:, 0]
    if matrix_shape is not None:
        _require_length(name, len(values), matrix_shape)
    native = pd.Series | pd.Index | pd.api.extensions.ExtensionArray | np.ma.MaskedArray | list | tuple
    return pd.Series(values if isinstance(values, native) else np.asarray(values), copy=False)


def _text(level: Any) -> str:
    if isinstance(level, bytes):
        return level.decode(errors="backslashreplace")
    if isinstance(level, float | np.floating) and float(level).is_integer():
        return str(int(level))
    return str(level)


def _require_present(name: str, missing: NDArray[np.bool_], kind: str = "a missing") -> None:
    if count := np.count_nonzero(missing):
        raise ValueError(f"{name!r} has {kind} value for {count:,} of {len(missing):,} cells.")


def _require_length(name: str, length: int, shape: tuple[int, int]) -> None:
    if length != shape[0]:
        hint = " The matrix looks transposed: it must be cells x genes." if length == shape[1] else ""
        raise ValueError(f"{name!r} has {length:,} values, but the matrix has {shape[0]:,} cells.{hint}")
