"""One column of per-cell values, in any form that users hold, as integer codes or as numbers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cobra_gpu.methods.messages import listing, logger

type Column = ArrayLike | pd.Series | pd.Categorical
"""A value for each cell, on the host or on a GPU."""

FEW_LEVELS = 12  # up to this many, numbers that are stored as text or as categories are a factor's levels
NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
DATES = ("datetime", "datetime64", "date")
# perhaps with a unit
NUMBER_AS_TEXT = r"\s*[-+<>]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?([\s-]*[^\W\d_][^\d]*|\s*%?\s*)"
DATE_AS_TEXT = r"\s*\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{1,4}([T ].*)?"


@dataclass(frozen=True)
class Factor:
    """A column of labels. Levels are text, in order of first appearance, so no encoding changes a result."""

    name: str
    codes: NDArray[np.int64]
    """-1 for a missing label, where those are allowed."""
    levels: NDArray[Any]

    @classmethod
    def of(cls, name: str, values: Column, *, allow_missing: bool = False) -> Self:
        column = as_series(name, values)
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, distinct = column.array.codes, column.array.categories
        elif column.dtype == object:
            codes, distinct = pd.factorize(column.to_numpy(), size_hint=64)  # small enough for the cache
        else:
            codes, distinct = pd.factorize(column)
        merged, levels = pd.factorize(np.array([as_text(level) for level in distinct], dtype=object))
        if len(levels) < len(distinct):
            codes = np.append(merged, -1)[codes]
        if not allow_missing and codes.min(initial=0) < 0:
            _require_present(name, codes < 0)
        return cls(name, codes, levels).take(slice(None))

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, cells: NDArray[Any] | slice) -> Self:
        """The column for some of the cells, with the levels that they have."""
        old = self.codes[cells]
        codes, first = renumber(old, len(self.levels))
        return replace(self, codes=codes, levels=self.levels[old[first]])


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
            column = column.dt.total_seconds()
        values = column.to_numpy(np.float64)
        if np.isinf(largest := max(values.max(), -values.min())):
            _require_present(name, np.isinf(values), "an infinite")
        stored = getattr(column.dtype, "numpy_dtype", column.dtype)
        exact = stored.kind != "f" or stored.itemsize > 4 or (values == np.rint(values)).all()
        return cls(name, values, float(np.finfo(np.float64 if exact else stored).eps) * largest)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, cells: NDArray[Any]) -> Self:
        return replace(self, values=self.values[cells])


def covariate(name: str, column: pd.Series, is_slope: bool | None = None) -> Factor | Slope:
    """A slope for numbers, dates and durations of any dtype, and a factor for labels. A fit may say which it was."""
    if is_slope is False:
        return Factor.of(name, column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufmM":
        return Slope.of(name, column)
    kind = pd.api.types.infer_dtype(column)
    if kind == "complex":
        raise TypeError(f"{name!r} holds complex numbers, which can be neither a slope nor a factor.")
    if column.dtype.kind in "iuf":
        return Slope.of(name, column)
    if kind in NUMBERS:
        return Slope.of(name, pd.to_numeric(column.astype(object)))
    if kind in DATES or column.dtype.kind == "M":
        return Slope.of(name, pd.to_datetime(column.astype(object), utc=True))
    if kind.startswith("timedelta") or column.dtype.kind == "m":
        return Slope.of(name, pd.to_timedelta(column.astype(object)))
    factor = Factor.of(name, column)
    return _from_text(factor, is_slope) if is_slope or len(factor.levels) > FEW_LEVELS else factor


def _from_text(factor: Factor, is_slope: bool | None) -> Factor | Slope:
    """Many levels that spell numbers or dates are a slope: as a factor they would leave most cells uncorrected."""
    levels = pd.Series(factor.levels, dtype=object)
    if (levels.str.fullmatch(NUMBER_AS_TEXT) | levels.str.fullmatch(DATE_AS_TEXT)).mean() < 0.8:
        return factor
    values = pd.to_numeric(levels, errors="coerce")
    if values.isna().all():
        values = pd.to_datetime(levels, errors="coerce", format="ISO8601", utc=True)
    elif (values % 1 == 0).all() and not is_slope:
        if values.min() in (0, 1) and values.max() < len(values) + values.min():
            return factor  # numbered groups, such as clusters
        values[:] = np.nan  # ages or identifiers
    if values.isna().any():
        raise ValueError(
            f"{factor.name!r} holds {len(levels):,} different numbers or dates as text or categories, such as "
            f"{listing(map(repr, levels[values.isna()][:3]))}. For a slope, convert it with pandas.to_numeric or "
            "pandas.to_datetime. For a factor, give its levels names that begin with a letter."
        )
    logger.info("%r holds numbers or dates as text or categories, and is taken as a slope.", factor.name)
    return Slope.of(factor.name, values.take(factor.codes))


def renumber(codes: NDArray[Any], n_codes: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Number the codes in order of first appearance. Also returns each number's first cell."""
    from cobra_gpu.backend import groups  # it loads numba, which importing the package must not

    if n_codes > 4 * len(codes):
        codes, distinct = pd.factorize(pd.arrays.IntegerArray(codes, codes < 0))
        n_codes = len(distinct)
    return groups.renumber(np.asarray(codes, np.int64), n_codes)


def on_host(values: Any) -> Any:
    """A CuPy array as a NumPy array, and anything else as it is."""
    return values.get() if hasattr(type(values), "__cuda_array_interface__") else values


def as_series(name: str, values: Any, matrix_shape: tuple[int, int] | None = None) -> pd.Series:
    """Check that there is one value for each cell. Position decides, never an index."""
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise TypeError(f"{name!r} must hold a value for each cell, not the single value {values!r}.")
    values = on_host(values)
    if len(shape := getattr(values, "shape", (0,))) != 1:
        if tuple(shape[1:]) != (1,):
            raise ValueError(f"{name!r} must hold one value for each cell, but its shape is {shape}.")
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else np.asarray(values)[:, 0]
    if matrix_shape is not None and (length := len(values)) != matrix_shape[0]:
        hint = " The matrix looks transposed: it must be cells x genes." if length == matrix_shape[1] else ""
        raise ValueError(
            f"{name!r} has {length:,} values, but the matrix has {matrix_shape[0]:,} cells.{hint}"
        )
    native = pd.Series | pd.Index | pd.api.extensions.ExtensionArray | np.ma.MaskedArray | list | tuple
    return pd.Series(values if isinstance(values, native) else np.asarray(values), copy=False)


def as_text(level: Any) -> str:
    """A label as it is compared and shown: ``b"1"``, ``1`` and ``1.0`` are all ``"1"``."""
    if isinstance(level, bytes):
        return level.decode(errors="backslashreplace")
    if isinstance(level, float | np.floating) and float(level).is_integer():
        return str(int(level))
    return str(level)


def _require_present(name: str, missing: NDArray[np.bool_], kind: str = "a missing") -> None:
    if count := np.count_nonzero(missing):
        raise ValueError(f"{name!r} has {kind} value for {count:,} of {len(missing):,} cells.")
