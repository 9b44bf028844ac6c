"""The factors by which a batch multiplies a cell type's counts: one for its depth, and one for each gene.

A *unit* is a cell type in a batch. COBRA's projection, applied to counts per library size, gives each unit a
fitted rate and the rate that it would have without batch effects, with covariates, several keys and a reference
batch handled as they are there. Their ratio is the gene's factor. The same projection of the logarithms of the
library sizes gives the depth's.

A ratio from few counts is mostly noise, and removing noise adds it. So the projection is also asked for the
variance of its own estimate, and the ratios are shrunk in rounds: each batch's common factor towards 1, and then
each unit's towards that. Fine clusters get a round between, for the coarser type that they belong to.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import cpu
from cobra_gpu.backend.threads import in_pieces
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.effects import fitted, solve
from cobra_gpu.methods.cobra.gram_schmidt import divide
from cobra_gpu.methods.cobra.strata import BATCH, CELL_TYPE, FIRST_COVARIATE
from cobra_gpu.methods.counts.shrinkage import Prior
from cobra_gpu.methods.metadata import cross
from cobra_gpu.methods.summing import summing

TILE_VALUES = 1 << 15  # of a table, per tile of genes: the temporaries stay in the cache
COST = 100  # of an entry of the table, in the values of a pass
SWEEPS = 8
ROUNDING = 1e-9
LEAST_DEPTH_VARIANCE = 1e-4

type Table = NDArray[np.float64]
type Priors = defaultdict[int, Prior]  # one for each round of shrinkage


@dataclass(frozen=True)
class Factors:
    """Estimates the factors from sums. All of it is on the host, so that every device draws from one table."""

    design: Design
    sizes: Table
    """Each cell's library size."""
    lineage: NDArray[np.int64] | None = None
    """Where the types are fine clusters, each stratum's coarser type. Clusters follow their batch and that type,
    whereas the factors of a labelled type average 1."""
    _gene_priors: Priors = field(default_factory=lambda: defaultdict(Prior))

    def table(self, means: Table, squares: Table) -> NDArray[np.float32]:
        """What `Matrix.redrawn` takes, with a row per stratum and a last one that changes nothing.

        `means` is strata x weights x genes, of the counts per library size. `squares` sums their squares by type.
        """
        n_strata, n_weights, n_genes = means.shape
        table = np.ones((n_strata + 1, 3, n_genes), np.float32)
        width = max(256, TILE_VALUES // (n_strata * n_weights))
        tiles = [slice(start, start + width) for start in range(0, n_genes, width)]
        # The priors come from genes spread over the whole matrix.
        self._of_genes(means[:, :, :: len(tiles)], squares[:, :: len(tiles)])
        depths = self._depths()

        def fill(start: int, stop: int) -> None:
            for genes in tiles[start:stop]:
                factors, rates, dispersions = self._of_genes(means[:, :, genes], squares[:, genes])
                table[:-1, 0, genes] = 1 / (factors * depths)[self.unit]
                table[:-1, 1, genes], table[:-1, 2, genes] = rates, dispersions[self.cell_type]

        in_pieces(fill, len(tiles), means.size * COST)
        return table

    def _depths(self) -> Table:
        """Units x 1: how many times deeper than its type a unit was sequenced."""
        cells, n, logs = self.design.cells, self.design.strata.sizes, np.log(self.sizes)
        means = np.stack([np.bincount(cells.stratum, logs * w) / n for w in cells.weights.T]).T[:, :, None]
        squares = np.sum((logs - means[cells.stratum, 0, 0]) ** 2)
        variance = max(squares / max(len(logs) - len(n), 1), LEAST_DEPTH_VARIANCE)
        precision = divide(1.0, variance * self._variances[1])

        def compare(so_far: Table) -> tuple[Table, Table, Table]:
            shifted = means.copy()
            shifted[:, 0] -= np.log(so_far)[self.unit]
            return np.exp(self._effects(shifted)), np.ones_like(precision), precision

        logs = np.log(self._shrunk(compare, defaultdict(Prior)))
        by_type = summing(self.cell_type) * n
        centres = by_type @ logs[self.unit] / by_type.sum(axis=1)[:, None]
        return np.exp(logs - centres[self._type_of_unit] * self._is_centred)

    @cached_property
    def unit(self) -> NDArray[np.int64]:
        """Of each stratum."""
        return self.design.strata.codes(BATCH, CELL_TYPE)

    @cached_property
    def cell_type(self) -> NDArray[np.int64]:
        """Of each stratum."""
        return self.design.strata.codes(CELL_TYPE)

    def _of_genes(self, means: Table, squares: Table) -> tuple[Table, Table, Table]:
        """The units' factors, the strata's present rates, and the types' dispersions."""
        n, rates = self.design.strata.sizes[:, None], np.maximum(means[:, 0], 0)
        by_type, by_biology = self._adders
        # A count of mean μ has the variance μ + dispersion * μ².
        excess = squares - by_type @ (n * rates**2 + (n - 1) * rates * self._shallowness)
        dispersions = divide(np.maximum(excess, 0), by_type @ ((n - 1) * rates**2))

        def compare(so_far: Table) -> tuple[Table, Table, Table]:
            scaled = means / so_far[self.unit, None, :]
            present = full = self._averaging @ scaled[:, 0]
            if several_keys := len(self.design.keys) > 1:
                full = self._averaging @ fitted(scaled, self.design.full, cpu())[:, 0]
            target = np.maximum(full - self._effects(scaled), 0)
            if several_keys:
                present = self._product_of_keys(np.maximum(present, 0), target)
            counting, between_cells = self._variances
            # Weights that followed the target would favour the units where a small reference is low by chance.
            typical = by_type @ (n * np.maximum(scaled[:, 0], 0)) / (by_type @ n)
            spread = counting + between_cells * (dispersions * typical)[self._type_of_unit]
            return np.maximum(present, 0), target, divide(1.0, spread)

        factors = self._shrunk(compare, self._gene_priors)
        own = factors[self.unit]
        biology = (by_biology @ (n * rates) / (by_biology @ (n * own)))[self._biology]
        # The stratum's own rate, with the model's at the weight of one count.
        exposure = n / self._shallowness
        rates = biology * own * (exposure * rates + 1) / (exposure * biology * own + 1)
        before, after = ((by_type @ (n * each))[self._type_of_unit] for each in (rates, rates / own))
        factors *= np.where(self._is_centred & (before > 0), divide(after, before), 1)
        return factors, rates, dispersions

    def _shrunk(self, compare: Callable[[Table], tuple[Table, Table, Table]], priors: Priors) -> Table:
        """Each unit's factor.

        `compare` divides the units by the factors so far. It gives their present and target values, and the number by
        which to multiply both so that they vary as Poisson counts do.
        """
        strata, batch = self.design.strata, self.design.strata.codes(BATCH)
        pools = [batch] if self.lineage is None else [batch, cross(batch, self.lineage)]
        # A unit that makes up most of its type is close to it whatever the batch does, and so says little.
        leverage = np.minimum(self._variances[1] * np.bincount(self.unit, strata.sizes)[:, None], 1) ** 2
        factors = np.ones_like(leverage)
        for level, pool in enumerate(map(self._of_units, pools)):
            present, target, scale = compare(factors)
            add, weights = summing(pool), scale * leverage
            expected = add @ (weights * target)
            rescale = divide(expected, add @ (weights * leverage * target))
            common = priors[level].shrink(rescale * (add @ (weights * present)), rescale * expected)
            factors = factors * common[pool]
        present, target, scale = compare(factors)
        return factors * priors[len(pools)].shrink(scale * present, scale * target)

    def _product_of_keys(self, rates: Table, target: Table) -> Table:
        """The units' rates as the target times a factor for each batch key, by iterative proportional fitting."""
        sizes = np.bincount(self.unit, self.design.strata.sizes)
        levels = [self._of_units(cross(key, self.cell_type)) for key in self.design.keys]
        margins = [(codes, add := (summing(codes) * sizes).tocsr(), add @ rates) for codes in levels]
        fit = target + 1e-3 * rates  # a linear fit can be zero where there are counts
        for codes, add, sums in margins[::-1] * SWEEPS:
            fit *= divide(sums, add @ fit)[codes]
        return fit

    def _effects(self, means: Table) -> Table:
        """The projection's batch effect in each unit."""
        return self._averaging @ solve(np.ascontiguousarray(means), self.design, cpu()).effects[:, 0]

    @cached_property
    def _variances(self) -> Table:
        """2 x units x 1: the variance of `_effects` where a cell has a variance of 1 / library size, and of 1.

        It is 0 where the design gives no estimate, and in the reference, so that those factors stay 1. Types are
        fitted apart, so one column probes a row of each.
        """
        strata = self.design.strata
        rows = np.repeat(self.cell_type, strata.n_weights)
        column = pd.Series(rows).groupby(rows).cumcount().to_numpy().reshape(-1, strata.n_weights, 1)
        variances = np.zeros((2, self.unit.max() + 1, 1))
        for start in range(0, column.max() + 1, 128):
            probe = (column == np.arange(start, min(start + 128, column.max() + 1))) / np.sqrt(strata.sizes)[
                :, None, None
            ]
            for total, each in zip(
                variances, (probe * np.sqrt(self._shallowness)[:, None], probe), strict=True
            ):
                total += np.sum(self._effects(each) ** 2, axis=1, keepdims=True)
        if self.design.in_reference is not None:
            variances[:, self.unit[self.design.in_reference]] = 0
        return variances * (variances[1] * np.bincount(self.unit, strata.sizes)[:, None] > ROUNDING)

    @cached_property
    def _shallowness(self) -> Table:
        """Strata x 1: the mean of 1 / library size."""
        return (np.bincount(self.design.cells.stratum, 1 / self.sizes) / self.design.strata.sizes)[:, None]

    @cached_property
    def _is_centred(self) -> NDArray[np.bool_]:
        """Units x 1: whether the factors of the unit's type average 1. Those of a type in the reference do not."""
        anchored: Any = [] if (reference := self.design.in_reference) is None else self.cell_type[reference]
        return (~np.isin(self._type_of_unit, anchored) & (self.lineage is None))[:, None]

    @cached_property
    def _averaging(self) -> Any:
        sizes = self.design.strata.sizes
        return (summing(self.unit) * (sizes / np.bincount(self.unit, sizes)[self.unit])).tocsr()

    @cached_property
    def _biology(self) -> NDArray[np.int64]:
        """Each stratum's combination of type and categorical covariates."""
        return self.design.strata.codes(CELL_TYPE, *range(FIRST_COVARIATE, len(self.design.strata.names)))

    @cached_property
    def _adders(self) -> tuple[Any, Any]:
        return summing(self.cell_type), summing(self._biology)

    @cached_property
    def _type_of_unit(self) -> NDArray[np.int64]:
        return self._of_units(self.cell_type)

    def _of_units(self, of_strata: NDArray[np.int64]) -> NDArray[np.int64]:
        return of_strata[np.unique(self.unit, return_index=True)[1]]
