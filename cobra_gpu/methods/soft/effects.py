"""The batch effects, as random effects whose sizes are measured (empirical Bayes).

For one gene, in units of its noise, a batch's effects on the clusters have the prior covariance

    L = offset * 1 1' + interaction * (closeness + OWN * I),

so a cluster borrows from its neighbours, and one that a single batch has still moves with that batch. With N the
batch's weights per cluster, and r the weighted sums of what the fixed effects leave, the effects are
``(inv(L) + N)^-1 r``. The fixed effects, and the other batch keys, are solved for with the batches eliminated.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, SparseWeights, cpu
from cobra_gpu.methods.soft.frame import Frame, chance_factor, sums_of
from cobra_gpu.methods.soft.regression import Regression, subtract_by_cluster, sum_by_cluster, sum_rows

# A size is a mean over all genes, but the effects that matter lie in a few directions, so a prior is a multiple of it.
# Each pair is that multiple and the prior's largest value. An interaction inside may be a difference between types.
OFFSET, INSIDE, OUTSIDE = (30.0, 10.0), (4.0, 0.5), (300.0, 2.0)
OWN = 0.05  # the part of an interaction that a cluster shares with no other
PARTS = 16  # of a sum over batches: a fixed number, so that the thread count does not change the rounding


@dataclass(frozen=True)
class Kinship:
    """How the columns of weights are related."""

    closeness: NDArray[np.float64]  # columns x columns, from 0 to 1
    certainty: NDArray[np.float64]
    """For a label's column, the share of its cells that have the label, squared: their differences are effects."""

    @classmethod
    def of(cls, centres: NDArray[Any], mass: NDArray[Any], certainty: NDArray[Any] | None = None) -> Self:
        distances, shares = np.sum((centres[:, None] - centres) ** 2, axis=2), mass / mass.sum()
        closeness = np.exp(-distances / (shares @ distances @ shares + 1e-9))
        return cls(closeness, np.zeros(len(mass)) if certainty is None else certainty)


@dataclass(frozen=True)
class Sizes:
    """The variances of the offsets and of the interactions, in units of the noise."""

    offset: float
    interaction: float

    @classmethod
    def measured(
        cls, residuals: "Residuals", mass: NDArray[Any], basis: NDArray[Any], frame: Frame, spread: float
    ) -> Self:
        """By the method of moments: what each sum of squares has beyond its chance value, per cell that tells.

        Offsets are measured outside, where no mix of cells can cause them. Interactions hardly show there, so they
        are measured inside, against the `spread` there, and taken to be no larger than the offsets.
        """
        sizes, flat = mass.sum(axis=1) + 1e-9, basis.reshape(len(basis), -1)
        leverage, inside = np.sum(basis**2, axis=2), np.sum(residuals.inside.sum(axis=1) ** 2, axis=1)
        freedom = np.sum(1 - leverage.sum(axis=1) / sizes)
        cells = sizes.sum() - 2 * leverage.sum() + np.sum((flat.T / sizes @ flat) * (flat.T @ flat))
        excess = np.sum((residuals.squares - inside) / sizes) - freedom * (frame.noise + frame.overfit)
        offset = max(excess, 0.0) / frame.noise / (cells + 1)

        mass = mass + 1e-9
        squares = np.sum(np.sum(residuals.inside**2, axis=2) / mass) - np.sum(inside / sizes)
        chance = np.sum(residuals.purity / mass * (1 - leverage / mass))
        chance -= freedom * residuals.purity.sum() / sizes.sum()
        chance *= chance_factor(chance * frame.n_inside)  # the prior would magnify a fluke
        cells = np.sum(mass - leverage) * (1 - np.sum(mass**2 / sizes[:, None]) / sizes.sum())
        return cls(offset, min(max(squares / spread - chance, 0.0) / (cells + 1), offset))

    def prior(self, kinship: Kinship, side: tuple[float, float]) -> NDArray[np.float64]:
        """L, for the interactions `INSIDE` or `OUTSIDE`."""
        offset, interaction = (
            min(self.offset * OFFSET[0], OFFSET[1]),
            min(self.interaction * side[0], side[1]),
        )
        return offset + interaction * kinship.closeness + np.diag(interaction * OWN + kinship.certainty)


@dataclass(frozen=True)
class Residuals:
    """A table of residual sums on the device, and what the host needs to know of it."""

    table: Array  # batches x clusters x genes
    inside: NDArray[np.float64]  # batches x clusters x components
    squares: NDArray[np.float64]  # per batch, of its sum over the clusters
    purity: NDArray[np.float64]  # batches x clusters: the sums of the squared weights

    @classmethod
    def of(
        cls, table: Array, frame: Frame, batch: NDArray[np.int64], weights: SparseWeights, backend: Backend
    ) -> Self:
        xp, (n_batches, _, n_genes) = backend.xp, table.shape
        squared = SparseWeights(weights.columns, weights.values**2, weights.width)
        inside, squares, purity = backend.all_to_host(
            xp.reshape(table, (-1, n_genes)) @ backend.asarray(frame.inside(n_genes)),
            xp.sum(xp.sum(table, axis=1) ** 2, axis=1),
            sum_rows(np.ones((len(batch), 1)), batch, n_batches, squared, backend),
        )
        return cls(table, inside.reshape(*table.shape[:2], frame.n_inside), squares, purity[:, :, 0])


class Solver:
    """The linear map from residual sums to effects. With `is_free` false, the fixed effects stay as they are."""

    def __init__(self, regression: Regression, prior: NDArray[Any], *, is_free: bool = True) -> None:
        self._major, self._minor = regression.layout.major, regression.layout.minor
        mass, basis, identity = regression.mass, regression.basis * is_free, np.eye(len(prior))
        self._shrinkage = np.linalg.solve(identity + prior * sums_of(mass, self._major)[:, None], prior[None])

        # The shared unknowns are, for each cluster, the fixed effects and the effects of the other keys' levels.
        n_fixed = basis.shape[2]
        totals = np.concatenate([basis, mass[:, :, None] * self._minor[:, None]], axis=2)
        self._totals, (count, width) = sums_of(totals, self._major), totals.shape[1:]
        system, covariance = np.zeros((2, count, width, count, width))
        for k in range(count):
            own = np.eye(width)
            own[n_fixed:] = self._minor.T @ totals[:, k]
            own[:, n_fixed:] = own[n_fixed:].T
            shrunken = (self._shrinkage[:, k, :, None] * self._totals).reshape(len(self._totals), -1)
            system[k] = -(self._totals[:, k].T @ shrunken).reshape(width, count, width)
            system[k, :, k] += own
        for term in range(width):
            covariance[:, term, :, term] = identity if term < n_fixed else prior
        system, covariance = (each.reshape(count * width, -1) for each in (system, covariance))
        is_random = np.tile(np.arange(width) >= n_fixed, count)
        self._inverse = np.linalg.solve(covariance @ system + np.diag(is_random), covariance)

    def effects(self, table: Array, backend: Backend) -> Array:
        """Batches x clusters x columns. It may overwrite the table of residual sums."""
        xp, (n_levels, count, width) = backend.xp, self._totals.shape
        n_columns, shrinkage = table.shape[2], backend.asarray(self._shrinkage)
        right = backend.zeros((count, width, n_columns))
        if n_minor := self._minor.shape[1]:
            minor = np.broadcast_to(self._minor[:, None], (*table.shape[:2], n_minor))
            right[:, -n_minor:, :] = sum_by_cluster(table, minor, backend)
            rows = xp.reshape(table, (len(minor), -1))
            table = sum_rows(rows, self._major, n_levels, np.ones((len(minor), 1)), backend)
            table = xp.reshape(table, (n_levels, count, n_columns))

        every = runs(table, backend)

        def shrunken_sums(part: int) -> Array:
            return sum(
                sum_by_cluster(shrinkage[run, ...] @ table[run, ...], self._totals[run], backend)
                for run in every[part::PARTS]
            )

        right -= sum(backend.each(shrunken_sums, range(min(PARTS, len(every)))))
        shared = xp.reshape(backend.asarray(self._inverse) @ xp.reshape(right, (-1, n_columns)), right.shape)
        subtract_by_cluster(table, self._totals, shared, backend)

        def shrink(run: slice) -> None:
            table[run, ...] = shrinkage[run, ...] @ table[run, ...]

        backend.each(shrink, every)
        if n_minor:
            table = xp.take(table, backend.asarray(self._major), axis=0)
            subtract_by_cluster(table, -minor, shared[:, -n_minor:, :], backend)
        return table


def gene_effects(
    residuals: Residuals,
    regression: Regression,
    priors: tuple[NDArray[Any], NDArray[Any]],
    frame: Frame,
    backend: Backend,
    shield: NDArray[Any] | None = None,
) -> Array:
    """The effects, with one prior inside and another outside. Without a `shield`, the fixed effects stay.

    `shield` has a matrix per cluster, by which its effects inside are multiplied.
    """
    inner, outer = (Solver(regression, prior, is_free=shield is not None) for prior in priors)
    wanted, surplus = (
        solver.effects(residuals.inside.copy(), cpu()) if frame.n_inside else 0.0 for solver in (inner, outer)
    )
    table = outer.effects(residuals.table, backend)
    if frame.n_inside:
        wanted = wanted if shield is None else (np.swapaxes(wanted, 0, 1) @ shield).swapaxes(0, 1)
        change, loadings = backend.asarray(wanted - surplus), backend.asarray(frame.inside(table.shape[2]).T)

        def add(run: slice) -> None:
            table[run, ...] += change[run, ...] @ loadings

        backend.each(add, runs(table, backend))
    return table


def runs(table: Array, backend: Backend) -> list[slice]:
    """The table's batches, a few at a time, so that temporaries stay small."""
    n_batches, height = table.shape[0], max(1, backend.tile_values // (table.shape[1] * table.shape[2]))
    return [slice(start, min(start + height, n_batches)) for start in range(0, n_batches, height)]
