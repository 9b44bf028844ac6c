"""The fixed effects: in each cluster, a weighted regression on a constant and the covariates.

All that follows needs only what this regression leaves of each batch's weighted sums. Those are formed by stratum,
a combination of batch and categorical covariates, with the weights times 1 and times each numeric covariate.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, SparseWeights, Weights
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Metadata, cross
from cobra_gpu.methods.soft.frame import sums_of

MOST_MINOR_LEVELS = 100  # beyond this, several batch keys are taken as one, since the solve is cubic in them
RIDGE = 1e-10  # as a share of a cluster's cells: it silences the terms that are redundant there


@dataclass(frozen=True)
class Terms:
    """The terms after the constant: an indicator per level of each factor, then the standardised slopes."""

    factors: NDArray[Any]  # per indicator
    levels: NDArray[Any]
    slopes: NDArray[Any]
    centres: NDArray[np.float64]
    scales: NDArray[np.float64]

    @classmethod
    def of(cls, metadata: Metadata) -> Self:
        slopes = metadata.slopes
        return cls(
            np.array([factor.name for factor in metadata.factors for _ in factor.levels], object),
            np.array([level for factor in metadata.factors for level in factor.levels], object),
            np.array([slope.name for slope in slopes], object),
            np.array([slope.values.mean() for slope in slopes]),
            np.array([1 / sd if (sd := each.values.std()) > each.resolution else 0.0 for each in slopes]),
        )

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys(self.factors), *self.slopes]


@dataclass(frozen=True)
class Layout:
    """The design of some cells. With several keys, a batch is a combination of their levels."""

    batch: NDArray[np.int64]  # per cell
    stratum: NDArray[np.int64]  # per cell
    values: NDArray[np.float64]  # cells x (1 + slopes)
    batch_of: NDArray[np.int64]  # per stratum
    terms: NDArray[np.float64]  # strata x values x terms: a cell's terms are its values times this
    major: NDArray[np.int64]
    """Each batch's level of the key that has the most."""
    minor: NDArray[np.float64]
    """Batches x the levels of the other keys: indicators."""

    @classmethod
    def of(cls, metadata: Metadata, terms: Terms) -> Self:
        batch, slopes = metadata.batch.codes, {slope.name: slope.values for slope in metadata.slopes}
        if {each.name for each in metadata.factors} != set(terms.factors) or set(slopes) != set(terms.slopes):
            raise ValueError(
                f"The covariates must be those that were fitted, and of the same kinds: "
                f"{listing(map(repr, terms.names)) or 'none'}."
            )
        stratum = cross(batch, *(factor.codes for factor in metadata.factors)) if metadata.factors else batch
        cells, n_levels = _a_cell_of(stratum), len(terms.levels)
        table = np.zeros((len(cells), 1 + len(slopes), 1 + n_levels + len(slopes)))
        table[:, 0, 0], table[:, 1:, 1 + n_levels :] = 1, np.eye(len(slopes))
        for factor in metadata.factors:
            own = factor.levels[factor.codes[cells], None]
            table[:, 0, 1 : 1 + n_levels] += (terms.factors == factor.name) & (terms.levels == own)
        values = np.column_stack([np.ones(len(batch)), *(slopes[name] for name in terms.slopes)])
        values[:, 1:] = (values[:, 1:] - terms.centres) * terms.scales
        return cls(batch, stratum, values, batch[cells], table, *_keys(metadata))

    @property
    def n_batches(self) -> int:
        return len(self.major)

    def take(self, cells: NDArray[np.int64]) -> Self:
        return replace(self, batch=self.batch[cells], stratum=self.stratum[cells], values=self.values[cells])

    def expanded(self, weights: Weights, backend: Backend) -> Weights:
        """The weights times each of a cell's values, side by side."""
        if (count := self.values.shape[1]) == 1:
            return weights
        xp, values = backend.xp, backend.asarray(self.values)
        if not isinstance(weights, SparseWeights):
            return xp.concat([weights * values[:, j : j + 1] for j in range(count)], axis=1)
        return SparseWeights(
            xp.concat([weights.columns + j * weights.width for j in range(count)], axis=1),
            xp.concat([weights.values * values[:, j : j + 1] for j in range(count)], axis=1),
            count * weights.width,
        )

    def sums(self, rows: Array, weights: Weights, backend: Backend) -> Array:
        """Strata x (values x clusters) x columns, for a small array with a row per cell."""
        return sum_rows(rows, self.stratum, len(self.terms), self.expanded(weights, backend), backend)


@dataclass(frozen=True)
class Regression:
    layout: Layout
    totals: NDArray[np.float64]
    """Batches x clusters x terms: the weighted sums of the terms."""
    whitening: NDArray[np.float64]
    """Clusters x terms x terms, which makes a cluster's terms orthonormal."""

    @classmethod
    def of(cls, layout: Layout, moments: NDArray[Any]) -> Self:
        """`moments` is ``layout.sums`` of the layout's own values."""
        n_strata, n_values, n_terms = layout.terms.shape
        moments = moments.reshape(n_strata, n_values, -1, n_values).transpose(2, 0, 1, 3) @ layout.terms
        products = layout.terms.reshape(-1, n_terms).T @ moments.reshape(len(moments), -1, n_terms)
        values, vectors = np.linalg.eigh(products)
        whitening = vectors / np.sqrt(np.abs(values) + RIDGE * (1 + products[:, :1, 0]))[:, None, :]
        return cls(layout, sums_of(moments[:, :, 0].transpose(1, 0, 2), layout.batch_of), whitening)

    @property
    def mass(self) -> NDArray[np.float64]:
        """Batches x clusters: the sums of the weights."""
        return self.totals[:, :, 0]

    @property
    def basis(self) -> NDArray[np.float64]:
        """`totals`, of the orthonormal terms."""
        return (self.totals.transpose(1, 0, 2) @ self.whitening).transpose(1, 0, 2)

    def coefficients(self, sums: Array, backend: Backend) -> Array:
        """Clusters x terms x columns, from the sums by stratum."""
        shape = *self.layout.terms.shape[:2], *self.whitening.shape[:2]
        return self._solved(sums, np.broadcast_to(self.layout.terms[:, :, None], shape), backend)

    def explained(self, effects: Array, backend: Backend) -> Array:
        """`coefficients`, for cells whose values are their batch's effects."""
        return self._solved(effects, self.totals, backend)

    def residuals(self, sums: Array, coefficients: Array, backend: Backend) -> Array:
        """Batches x clusters x columns: the weighted sums of the residuals. It may overwrite `sums`."""
        (n_batches, count), (n_strata, n_values, _) = self.mass.shape, self.layout.terms.shape
        if (n_strata, n_values) != (n_batches, 1):
            rows = backend.xp.reshape(sums, (n_strata * n_values, -1))
            is_plain = np.tile(np.eye(n_values, 1), (n_strata, 1))
            sums = sum_rows(rows, np.repeat(self.layout.batch_of, n_values), n_batches, is_plain, backend)
        table = backend.xp.reshape(sums, (n_batches, count, -1))
        subtract_by_cluster(table, self.totals, coefficients, backend)
        return table

    def _solved(self, table: Array, terms: NDArray[Any], backend: Backend) -> Array:
        whitening = backend.asarray(self.whitening)
        return whitening @ (backend.xp.matrix_transpose(whitening) @ sum_by_cluster(table, terms, backend))


def sum_rows(rows: Array, groups: Array, count: int, weights: Weights, backend: Backend) -> Array:
    """Groups x weights x columns."""
    weights = weights if isinstance(weights, SparseWeights) else backend.asarray(weights)
    sums = backend.zeros((count, weights.shape[1], rows.shape[1]))
    backend.add_sums(backend.asarray(rows), backend.asarray(groups), weights, False, sums)
    return sums


def sum_by_cluster(table: Array, weights: NDArray[Any], backend: Backend) -> Array:
    """``Σ_b weights[b, k, t] * table[b, k]``, as clusters x terms x columns."""
    count, n_terms = weights.shape[-2:]
    rows = backend.xp.reshape(table, (-1, table.shape[-1]))
    return sum_rows(rows, np.arange(rows.shape[0]) % count, count, weights.reshape(-1, n_terms), backend)


def subtract_by_cluster(table: Array, weights: NDArray[Any], coefficients: Array, backend: Backend) -> None:
    """``table[b, k] -= weights[b, k] @ coefficients[k]``."""
    count, n_terms = weights.shape[-2:]
    rows = backend.xp.reshape(table, (-1, table.shape[-1]))
    clusters, flat = np.arange(rows.shape[0]) % count, backend.asarray(weights.reshape(-1, n_terms))
    backend.subtract(rows, backend.asarray(clusters), flat, backend.contiguous(coefficients), rows)


def _keys(metadata: Metadata) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """`Layout.major` and `Layout.minor`. A key that a finer one is nested in adds nothing to it."""
    cells, kept = _a_cell_of(metadata.batch.codes), list[NDArray[np.int64]]()
    for key in sorted(metadata.keys, key=lambda key: -len(key.levels)):
        if not any(cross(finer, key.codes[cells]).max() == finer.max() for finer in kept):
            kept.append(key.codes[cells])
    if not 0 < sum(codes.max() + 1 for codes in kept[1:]) <= MOST_MINOR_LEVELS:
        return np.arange(len(cells)), np.zeros((len(cells), 0))
    return kept[0], np.hstack([np.eye(codes.max() + 1)[codes] for codes in kept[1:]])


def _a_cell_of(codes: NDArray[np.int64]) -> NDArray[np.int64]:
    cells = np.zeros(codes.max() + 1, np.int64)
    cells[codes] = np.arange(len(codes))
    return cells
