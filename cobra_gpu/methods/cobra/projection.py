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

from cobra_gpu.backend import Array, Backend, cpu
from cobra_gpu.methods.cobra.gram_schmidt import COLLINEAR, Grouping, divide, orthonormalize
from cobra_gpu.methods.cobra.strata import CELL_TYPE, FIRST_COVARIATE, Strata
from cobra_gpu.methods.metadata import cross


@dataclass(frozen=True)
class Term:
    """In each group of rows, the fit ``basis @ dual.T @ table``. For a projection, dual is mass times basis."""

    groups: NDArray[np.int64]
    basis: NDArray[np.float64]  # rows x columns
    dual: NDArray[np.float64]


def projection(strata: Strata, by: NDArray[np.int64], sizes: NDArray[Any] | None = None) -> list[Term]:
    """The orthogonal terms of ``~ covariates``, fitted apart in each group of strata, which `by` numbers.

    The covariate with the most levels needs no columns: its fit is a mean per level, and the other covariates
    are centred on those means. Strata whose size is given as 0 are predicted but not fitted.
    """
    n_weights = strata.n_weights
    mass = np.repeat(strata.sizes if sizes is None else sizes, n_weights)
    constant = constant_column(strata)
    factors = sorted(
        range(FIRST_COVARIATE, len(strata.names)), key=lambda column: -strata.codes(column).max()
    )
    groups = Grouping(np.repeat(by, n_weights), mass)
    levels = Grouping(np.repeat(cross(by, *map(strata.codes, factors[:1])), n_weights), mass)

    terms = [mean_term(strata, levels.codes[::n_weights], sizes)]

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


def mean_term(strata: Strata, by: NDArray[np.int64], sizes: NDArray[Any] | None = None) -> Term:
    """The term of ``~ 1`` in each group of strata."""
    mass = np.repeat(strata.sizes if sizes is None else sizes, strata.n_weights)
    constant = constant_column(strata)
    groups = Grouping(np.repeat(by, strata.n_weights), mass)
    means = constant * divide(1.0, np.sqrt(groups.dot(constant, constant)))[groups.codes]
    return Term(groups.codes, means[:, None], (mass * means)[:, None])


def additive_term(
    strata: Strata, keys: Sequence[NDArray[np.int64]], within: Sequence[Term], earlier: Sequence[Term]
) -> list[Term]:
    """The term, if any, that ``~ (key_1 + key_2 + ...) * within`` adds to the `earlier` ones in each cell type."""
    mass, bases = np.repeat(strata.sizes, strata.n_weights), []
    for rows in (by_type := rows_by_type(strata)):
        inner = np.hstack([per_group(term.groups[rows], term.basis[rows]) for term in within])
        columns = np.hstack([per_group(key[rows // strata.n_weights], inner) for key in keys])
        local = [Term(cross(t.groups[rows]), t.basis[rows], t.dual[rows]) for t in earlier]
        root = np.sqrt(mass[rows, None])
        left, lengths, _ = np.linalg.svd(root * residuals(local, columns, cpu()), full_matrices=False)
        bases.append(left[:, lengths > COLLINEAR] / root)
    groups, basis = stacked(by_type, bases)
    return [Term(groups, basis, mass[:, None] * basis)] if basis.size else []


def rows_by_type(strata: Strata) -> list[NDArray[np.int64]]:
    """The table's rows for each cell type."""
    cell_type = np.repeat(strata.codes(CELL_TYPE), strata.n_weights)
    return np.split(np.argsort(cell_type, kind="stable"), np.cumsum(np.bincount(cell_type))[:-1])


def stacked(
    rows: Sequence[NDArray[np.int64]], blocks: Sequence[NDArray[Any]]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Put each group's block in its rows of one array, padded with zeros. Returns each row's group too."""
    groups = np.empty(sum(map(len, rows)), np.int64)
    whole = np.zeros((len(groups), max(block.shape[1] for block in blocks)))
    for code, (members, block) in enumerate(zip(rows, blocks, strict=True)):
        groups[members], whole[members, : block.shape[1]] = code, block
    return groups, whole


def per_group(groups: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    """Give each group its own copy of the columns, zero outside the group."""
    _, codes = np.unique(groups, return_inverse=True)
    wide = np.zeros((len(codes), codes.max() + 1, columns.shape[1]))
    wide[np.arange(len(codes)), codes] = columns
    return wide.reshape(len(codes), -1)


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
    columns = strata.unwhitening.copy()
    columns[:, 0, :] += strata.centres - np.median(strata.centres, axis=0)
    return columns.reshape(len(columns) * strata.n_weights, -1 if columns.size else 0).T
