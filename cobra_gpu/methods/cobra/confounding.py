"""How far the preserved covariates follow the batches, and the estimator that allows for it.

In each cell type, the covariates' span has directions ``z`` whose canonical correlation with the batches is
``ρ``. Published COBRA keeps ``z'y``, with whatever batch effect lies along ``z``. The within-batch estimate is
``(z - P_batch z)'y / (1 - ρ²)``, which is free of batch effects and ``1 / (1 - ρ²)`` times as variable. At
``ρ = 1`` the direction is nested in batch and has no such estimate, so it is kept as published: of all equally
good fits, that one has the smallest batch effects.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc

from cobra_gpu.methods.cobra.gram_schmidt import COLLINEAR, divide
from cobra_gpu.methods.cobra.projection import (
    Term,
    constant_column,
    per_group,
    rows_by_type,
    slope_columns,
    stacked,
)
from cobra_gpu.methods.cobra.strata import BATCH, CELL_TYPE, FIRST_COVARIATE, Strata
from cobra_gpu.methods.messages import listing

MOST_INFLATION = 100.0
"""A direction whose within-batch estimate would have more than this times the variance counts as nested."""
CHANCE = 1e-3
"""An imbalance is material when random assignment would give it less often than this. The batch effect that
it leaves in a contrast is about ``sqrt(cells * share)`` standard errors, so the test of that product is also
where false discoveries begin; the share alone can be under 1% by then."""
ROUNDING = 1e-9

COLUMNS = {
    "cell_type": object,
    "covariate": object,
    "level": object,
    "n_cells": np.int64,
    "n_batches": np.int64,
    "batch_share": np.float64,
    "variance_inflation": np.float64,
    "nested": np.bool_,
}
NO_CONTRASTS = pd.DataFrame(np.array([], dtype=list(COLUMNS.items())))


@dataclass(frozen=True)
class Directions:
    """One cell type's canonical directions, over its rows of the table. The constant is among them, at ρ = 1."""

    rows: NDArray[np.int64]
    mass: NDArray[np.float64]
    n_batches: int
    z: NDArray[np.float64]  # rows x directions
    on_batches: NDArray[np.float64]  # P_batch z
    rho2: NDArray[np.float64]

    @property
    def nested(self) -> NDArray[np.bool_]:
        return 1 - self.rho2 < 1 / MOST_INFLATION


def canonical_directions(
    strata: Strata, biology: Sequence[Term], batches: Sequence[Term]
) -> list[Directions]:
    """For each cell type, between the spans of two sets of orthonormal terms."""
    mass, directions = np.repeat(strata.sizes, strata.n_weights), []
    for rows in rows_by_type(strata):
        Z, B = (
            np.hstack([per_group(t.groups[rows], t.basis[rows]) for t in terms])
            for terms in (biology, batches)
        )
        B = B[:, B.any(axis=0)]
        left, rho, right = np.linalg.svd(B.T @ (mass[rows, None] * Z), full_matrices=False)
        directions.append(
            Directions(rows, mass[rows], B.shape[1], Z @ right.T, B @ (left * rho), np.minimum(rho**2, 1.0))
        )
    return directions


def within_batch_term(directions: Sequence[Directions]) -> Term:
    """What the within-batch estimate adds to the published fit of the covariates."""
    rows = [d.rows for d in directions]
    changes = [
        d.mass[:, None] * divide(d.rho2 * d.z - d.on_batches, (1 - d.rho2) * ~d.nested) for d in directions
    ]
    return Term(*stacked(rows, [d.z for d in directions]), stacked(rows, changes)[1])


def contrast_table(strata: Strata, directions: Sequence[Directions]) -> pd.DataFrame:
    """A row per cell type and preserved contrast: a level against the rest, or a numeric covariate's slope."""
    records = []
    constant, slopes = constant_column(strata), slope_columns(strata)
    for d in directions:
        labels, ones = strata.labels[d.rows // strata.n_weights], constant[d.rows]
        contrasts = list(_contrasts(strata, labels, ones, slopes[:, d.rows], d.mass))
        for covariate, levels, columns in contrasts:
            others = [each for name, _, each in contrasts if name != covariate]
            columns = _residualized(columns, others, d.mass)
            lengths = columns**2 @ d.mass
            shares = divide(((columns * d.mass) @ d.z) ** 2, lengths[:, None])
            inflation = 1 + shares @ divide(d.rho2, (1 - d.rho2) * (d.rho2 < 1 - ROUNDING))
            inflation[shares @ (d.rho2 >= 1 - ROUNDING) > ROUNDING] = np.inf
            results = zip(levels, shares @ d.rho2, inflation, shares @ d.nested > ROUNDING, strict=True)
            records += [
                (labels[0, CELL_TYPE], covariate, level, int(d.mass @ ones), d.n_batches, *numbers)
                for level, *numbers in results
            ]
    return pd.DataFrame(np.array(records, dtype=list(COLUMNS.items())))


def confounding_notes(strata: Strata, contrasts: pd.DataFrame, *, orthogonalize: bool) -> Iterator[str]:
    """What a user must know about each covariate's contrasts."""
    p_values = chdtrc(contrasts["n_batches"] - 1, contrasts["n_cells"] * contrasts["batch_share"])
    for covariate, rows in contrasts.groupby("covariate", sort=False):
        material = p_values[rows.index] < CHANCE / len(rows)
        is_nested = np.isinf(rows["variance_inflation"])
        nested, rest = rows[is_nested & (material | rows["nested"].all())], rows[material & ~is_nested]
        if len(nested):
            yield _nested_note(strata, covariate, nested["cell_type"].unique())
        if orthogonalize and len(rest):
            worst = rest.loc[rest["batch_share"].idxmax()]
            yield (
                f"{covariate!r} is unevenly spread over the batches in {_types(rest['cell_type'].unique())}: they "
                f"explain up to {100 * worst['batch_share']:.3g}% of its variance (in {worst['cell_type']!r}). Its "
                "contrasts are kept as they were, with the batch effects in them. orthogonalize=False "
                "estimates them within batches instead."
            )
        elif not orthogonalize and len(rest := rest[rest["nested"]]):
            yield (
                f"{covariate!r} is nearly nested in the batches in {_types(rest['cell_type'].unique())}: a "
                f"within-batch estimate would have up to {rest['variance_inflation'].max():,.0f} times the "
                f"variance (the bound is {MOST_INFLATION:.0f}). It is treated as nested, so the batch effects "
                "that follow it were left uncorrected."
            )


def _nested_note(strata: Strata, covariate: str, cell_types: NDArray[Any]) -> str:
    layout = ""
    if covariate in strata.names[FIRST_COVARIATE:]:
        column = FIRST_COVARIATE + list(strata.names[FIRST_COVARIATE:]).index(covariate)
        labels = strata.labels[strata.labels[:, CELL_TYPE] == cell_types[0]]
        batches = pd.Series(labels[:, BATCH]).groupby(labels[:, column], sort=False).unique()
        layout = f" ({listing(f'{level!r} in {listing(map(repr, found), 4)}' for level, found in batches.items())})"
    return (
        f"{covariate!r} is nested in {strata.names[BATCH]!r}{layout} in {_types(cell_types)}. The differences "
        "between batches that follow it cannot be told from biology, and were left uncorrected."
    )


def _types(cell_types: NDArray[Any]) -> str:
    return f"cell type{'s' * (len(cell_types) > 1)} {listing(map(repr, cell_types), 4)}"


def _contrasts(
    strata: Strata, labels: NDArray[Any], ones: NDArray[Any], slopes: NDArray[Any], mass: NDArray[Any]
) -> Iterator[tuple[str, Sequence[str], NDArray[Any]]]:
    """Each covariate that varies in one cell type, its levels, and their centred columns."""

    def centred(columns: NDArray[Any]) -> NDArray[Any]:
        return columns - np.outer(columns @ (mass * ones) / (mass @ ones), ones)

    for column in range(FIRST_COVARIATE, len(strata.names)):
        codes, levels = pd.factorize(labels[:, column], sort=True)
        distinct = slice(1 if len(levels) == 2 else 0, None)  # two levels make one contrast
        if len(levels) > 1:
            yield (
                strata.names[column],
                levels[distinct],
                centred(per_group(codes, ones[:, None]).T[distinct]),
            )
    for name, slope, resolution in zip(
        strata.slope_names, centred(centred(slopes)), strata.resolution, strict=True
    ):
        if slope**2 @ mass > (mass @ ones) * (4 * resolution) ** 2:
            yield name, [""], slope[None]


def _residualized(columns: NDArray[Any], others: Sequence[NDArray[Any]], mass: NDArray[Any]) -> NDArray[Any]:
    """Residualise each column on the other covariates. One that only repeats them is left as it is."""
    if not others:
        return columns
    rest = np.vstack(others)
    rest = rest / np.sqrt(rest**2 @ mass)[:, None]
    inverse = np.linalg.pinv((rest * mass) @ rest.T, rcond=COLLINEAR**2, hermitian=True)
    left = columns - (columns * mass) @ rest.T @ inverse @ rest
    return np.where((left**2 @ mass > COLLINEAR * (columns**2 @ mass))[:, None], left, columns)
