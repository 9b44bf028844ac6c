"""What is known about each cell: its batches, its type and its covariates, checked once."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.methods.columns import Column, Factor, Slope, as_series, as_text, covariate, on_host, renumber
from cobra_gpu.methods.messages import listing, logger, warn

type Columns = pd.DataFrame | Mapping[str, Column] | pd.Series
"""Named columns with a value for each cell."""

UNLABELED = ("unknown", "unassigned", "unlabelled", "unlabeled", "")
"""The labels that mean "no label" by default, in any case."""
MOST_LEVELS_PER_CELL = 0.8
FEW_CELLS = 10  # up to this many, a level for each says nothing about the column


@dataclass(frozen=True)
class Metadata:
    batch: Factor
    """With several keys, each combination of them."""
    cell_type: Factor | None
    """None unless every cell has a label."""
    factors: tuple[Factor, ...] = ()
    """The categorical covariates."""
    slopes: tuple[Slope, ...] = ()
    several_keys: tuple[Factor, ...] = ()
    anchors: Factor | None = None
    """The labels, where only some cells have one. The others have the code -1."""

    @classmethod
    def of(
        cls,
        shape: tuple[int, int],
        batch: Column | Columns,
        cell_type: Column | None = None,
        covariates: Columns | None = None,
        unlabeled: Collection[str] | None = None,
        is_slope: Mapping[str, bool] | None = None,
    ) -> Self:
        """Check a user's columns against a matrix of this shape.

        With `unlabeled`, a cell may lack a label: its label is then missing, or is one of those names. `is_slope` says
        how a fit took its covariates.
        """
        is_table = isinstance(batch, pd.DataFrame | Mapping)
        keys = _named("batch", batch) if is_table else {_name(batch, "batch"): batch}
        columns, type_name = _named("covariates", covariates), _name(cell_type, "cell_type")
        if not keys:
            raise ValueError("No batch was given: the list of its columns is empty.")
        for name, values in [*columns.items(), *([] if cell_type is None else [(type_name, cell_type)])]:
            if values is batch or (name in keys and np.array_equal(on_host(values), on_host(keys[name]))):
                raise ValueError(f"{name!r} is the batch, so it cannot be both removed and preserved.")
        batches = [Factor.of(name, as_series(name, values, shape)) for name, values in keys.items()]
        types = None
        if cell_type is not None:
            labels = as_series(type_name, cell_type, shape)
            types = _without(
                Factor.of(type_name, labels, allow_missing=unlabeled is not None), unlabeled or ()
            )
        preserved = [
            covariate(name, as_series(name, values, shape), (is_slope or {}).get(name))
            for name, values in columns.items()
        ]
        is_complete = types is not None and types.codes.min() >= 0
        return cls(
            _crossed(batches),
            types if is_complete else None,
            tuple(each for each in preserved if isinstance(each, Factor)),
            tuple(each for each in preserved if isinstance(each, Slope)),
            tuple(batches) if len(batches) > 1 else (),
            types if types is not None and len(types.levels) and not is_complete else None,
        )

    @property
    def keys(self) -> tuple[Factor, ...]:
        """One factor for each batch key."""
        return self.several_keys or (self.batch,)

    @property
    def labels(self) -> tuple[Factor, ...]:
        """Batch, cell type where known, and the categorical covariates."""
        return (self.batch, *([] if self.cell_type is None else [self.cell_type]), *self.factors)

    @property
    def names(self) -> list[str]:
        """The names of all the columns."""
        columns = (*self.keys, self.cell_type, self.anchors, *self.factors, *self.slopes)
        return [column.name for column in columns if column is not None]

    def require_groups(self) -> Self:
        """Refuse a column that names cells instead of grouping them, as a barcode does."""
        for factor in (*self.keys, *self.labels[1:], *([] if self.anchors is None else [self.anchors])):
            if len(factor) > FEW_CELLS and len(factor.levels) > MOST_LEVELS_PER_CELL * len(factor):
                raise ValueError(
                    f"{factor.name!r} has {len(factor.levels):,} levels for {len(factor):,} cells. "
                    "It must put cells into groups."
                )
        return self

    def in_batch(self, reference: str | int) -> NDArray[np.bool_]:
        """The mask of the cells of a reference batch. "key=level" says which key, where several have that level."""
        text = as_text(reference)
        found = [
            (key, code)
            for key in self.keys
            for code, level in enumerate(key.levels)
            if text in (level, f"{key.name}={level}")
        ]
        if not found:
            levels = [level for key in self.keys for level in key.levels]
            closest = difflib.get_close_matches(text, levels) or levels
            raise KeyError(
                f"reference= is {text!r}, which is not a batch. Try {listing(map(repr, closest))}."
            )
        if len(found) > 1:
            spelled = listing(repr(f"{key.name}={text}") for key, _ in found)
            raise ValueError(
                f"Several batch keys have a level {text!r}. Give reference= as one of {spelled}."
            )
        return found[0][0].codes == found[0][1]

    def take(self, cells: NDArray[Any]) -> Self:
        return replace(
            self,
            batch=self.batch.take(cells),
            cell_type=None if self.cell_type is None else self.cell_type.take(cells),
            factors=tuple(factor.take(cells) for factor in self.factors),
            slopes=tuple(slope.take(cells) for slope in self.slopes),
            several_keys=tuple(key.take(cells) for key in self.several_keys),
            anchors=None if self.anchors is None else self.anchors.take(cells),
        )


def cross(*codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Number the combinations of codes that occur, in order of first appearance."""
    return _cross(codes, [int(column.max()) + 1 for column in codes])[0]


def combinations(factors: Sequence[Factor]) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Each cell's combination of these factors, and the table of combinations x labels."""
    combination, first = _cross([each.codes for each in factors], [len(each.levels) for each in factors])
    return combination, np.stack([factor.levels[factor.codes[first]] for factor in factors], axis=1)


def _cross(
    codes: Sequence[NDArray[np.int64]], sizes: Sequence[int]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    crossed, n_codes = np.array(codes[0], np.int64), sizes[0]
    for column, size in zip(codes[1:], sizes[1:], strict=True):
        if n_codes > 1 << 30:  # renumber before a product can overflow
            crossed, first = renumber(crossed, n_codes)
            n_codes = len(first)
        crossed *= size
        crossed += column
        n_codes *= size
    return renumber(crossed, n_codes)


def _crossed(keys: Sequence[Factor]) -> Factor:
    if len(keys) == 1:
        return keys[0]
    keys = sorted(keys, key=lambda key: key.name)  # so that their order does not matter
    codes, labels = combinations(keys)
    levels = [" / ".join(repr(level) if "/" in level else level for level in row) for row in labels]
    return Factor(" / ".join(key.name for key in keys), codes, np.array(levels, object))


def _without(types: Factor, unlabeled: Collection[str]) -> Factor:
    """Give the code -1 to the cells whose label is one of these names."""
    names = {name.casefold() for name in unlabeled}
    if (dropped := np.array([level.strip().casefold() in names for level in types.levels], bool)).any():
        types = replace(types, codes=np.where(dropped[types.codes], -1, types.codes)).take(slice(None))
    elif names and unlabeled is not UNLABELED:
        warn(
            f"unlabeled_category= has no effect: no label in {types.name!r} is {listing(map(repr, unlabeled))}."
        )
    if count := np.count_nonzero(types.codes < 0):
        logger.info(
            f"{count:,} of {len(types):,} cells have no label in {types.name!r}: their types are estimated."
        )
    return types


def _named(argument: str, table: Any) -> dict[str, Any]:
    if table is None:
        return {}
    if isinstance(table, pd.Series):
        return {_name(table, "covariate"): table}
    if not isinstance(table, pd.DataFrame | Mapping):
        raise TypeError(
            f"{argument} must be a DataFrame or a mapping of columns, not {type(table).__name__}."
        )
    columns: dict[str, Any] = {}
    for name, values in table.items():
        if str(name) in columns and not np.array_equal(values, columns[str(name)]):
            raise ValueError(f"Two different columns of {argument} are both named {name!r}.")
        columns[str(name)] = values
    return columns


def _name(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) else default
