"""Least squares on the table of stratum means and slopes.

The table has a row per stratum and weight, and each row stands for as many cells as its stratum has: its
*mass*. A fit to the cells is the mass-weighted fit to these rows. It is computed with the same two primitives
as the passes over the matrix: sums by group give the coefficients, and a subtraction gives the residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend
from cobra_gpu.methods.cobra.gram_schmidt import Grouping, divide, orthonormalize
from cobra_gpu.methods.cobra.strata import FIRST_COVARIATE, Strata


@dataclass(frozen=True)
class Term:
    """In each group of rows, the fit ``basis @ dual.T @ table``. For a projection, dual is mass times basis."""

    groups: NDArray[np.int64]
    basis: NDArray[np.float64]  # rows x columns
    dual: NDArray[np.float64]


def projection(strata: Strata, by: tuple[int, ...], sizes: NDArray[Any] | None = None) -> list[Term]:
    """The orthogonal terms of ``~ covariates``, fitted apart in each combination of the label columns `by`.

    The covariate with the most levels needs no columns: its fit is a mean per level, and the other covariates
    are centred on those means. Strata whose size is given as 0 are predicted but not fitted.
    """
    n_weights = strata.n_weights
    mass = np.repeat(strata.sizes if sizes is None else sizes, n_weights)
    constant = constant_column(strata)
    factors = sorted(
        range(FIRST_COVARIATE, len(strata.names)), key=lambda column: -strata.codes(column).max()
    )
    groups = Grouping(np.repeat(strata.codes(*by), n_weights), mass)
    levels = Grouping(np.repeat(strata.codes(*by, *factors[:1]), n_weights), mass)

    means = constant * divide(1.0, np.sqrt(levels.dot(constant, constant)))[levels.codes]
    terms = [Term(levels.codes, means[:, None], (mass * means)[:, None])]

    indicators = [column for factor in factors[1:] for column in indicator_columns(strata, factor)[1:]]
    if columns := [*indicators, *slope_columns(strata)]:
        centred = np.array(
            [column - levels.regress(column, constant)[levels.codes] * constant for column in columns]
        )
        resolution = [0.0] * len(indicators) + list(strata.resolution)
        basis, _ = orthonormalize(
            centred, groups, np.outer(resolution, np.sqrt(groups.dot(constant, constant)))
        )
        if (basis := basis[basis.any(axis=1)].T).size:
            terms.append(Term(groups.codes, basis, mass[:, None] * basis))
    return terms


def residuals(terms: Sequence[Term], table: Array, backend: Backend) -> Array:
    """``table`` minus every term's fit to it."""
    remaining = table
    for term in terms:
        groups, basis, dual = (backend.asarray(array) for array in (term.groups, term.basis, term.dual))
        coefficients = backend.zeros((int(term.groups.max()) + 1, basis.shape[1], table.shape[1]))
        backend.add_sums(table, groups, dual, False, coefficients)
        out = backend.empty(table.shape) if remaining is table else remaining
        backend.subtract(remaining, groups, basis, coefficients, out)
        remaining = out
    return remaining


def constant_column(strata: Strata) -> NDArray[np.float64]:
    return np.tile(np.eye(strata.n_weights)[0], len(strata.sizes))


def indicator_columns(strata: Strata, factor: int) -> NDArray[np.float64]:
    """Levels x rows."""
    codes = np.repeat(strata.codes(factor), strata.n_weights)
    return (np.arange(codes.max() + 1)[:, None] == codes) * constant_column(strata)


def slope_columns(strata: Strata) -> NDArray[np.float64]:
    """Numeric covariates x rows, less a constant that would cost precision."""
    columns = strata.spread.copy()
    columns[:, 0, :] += strata.centres - np.median(strata.centres, axis=0)
    return columns.reshape(len(columns) * strata.n_weights, -1 if columns.size else 0).T
