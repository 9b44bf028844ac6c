"""The test from top to bottom: plan the comparisons, sum the matrix, and test each on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from cobra_gpu.backend.threads import in_pieces
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.differential import cells, samples
from cobra_gpu.methods.differential.comparisons import REST, Comparison, Grouping, Plan, plan
from cobra_gpu.methods.normalization import TARGET_SUM
from cobra_gpu.methods.settings import Settings, is_count

TABLE_VALUES = 1 << 25  # a larger table of moments is made a few genes at a time
TINY = 1e-9  # scanpy's guard in a fold change


@dataclass(frozen=True, kw_only=True)
class TestSettings(Settings):
    groups: Sequence[str] | None = None
    reference: str = REST
    min_cells: int = 10

    def __post_init__(self) -> None:
        if not is_count(self.min_cells):
            raise ValueError(f"min_cells= must be a whole number of at least 1, not {self.min_cells!r}.")


@dataclass(frozen=True)
class Tested:
    """One comparison's result, with a value per gene."""

    comparison: Comparison
    t: NDArray[np.float64]
    log2_fold_change: NDArray[np.float64]
    p_values: NDArray[np.float64]
    q_values: NDArray[np.float64]


@dataclass(frozen=True)
class Measurements:
    matrix: Matrix
    library_sizes: NDArray[np.float64] | None
    """None where the matrix holds logarithms."""
    are_counts: bool


def compare(
    data: Measurements, grouping: Grouping, present: NDArray[np.bool_], settings: TestSettings
) -> tuple[Plan, list[Tested]]:
    """Test the `present` cells, which `grouping` describes."""
    planned = plan(grouping, settings.groups, settings.reference, settings.min_cells)
    n_strata = int(planned.stratum.max()) + 1
    stratum = np.full(len(present), n_strata)  # the other cells go to one more
    stratum[present] = planned.stratum
    if planned.sample_name is None:
        return planned, _test_cells(data, stratum, n_strata, planned.comparisons)
    if not data.are_counts:
        raise ValueError(
            f"The replicates are the levels of {planned.sample_name!r}, whose counts must be summed, but these "
            "values are logarithms or are normalised. Give the counts with layer=."
        )
    sums = data.matrix.backend.to_host(data.matrix.group_sums(stratum, n_strata + 1))[:-1, 0]
    return planned, _for_each(_test_samples, sums, planned.comparisons)


def _test_cells(
    data: Measurements, stratum: NDArray[np.int64], n_strata: int, comparisons: list[Comparison]
) -> list[Tested]:
    matrix, factors = data.matrix, None if data.library_sizes is None else TARGET_SUM / data.library_sizes
    n_genes, width, tiles = matrix.shape[1], max(64, TABLE_VALUES // (3 * n_strata)), []
    for start in range(0, n_genes, width):
        genes = matrix.genes(np.arange(start, min(start + width, n_genes)))
        table = matrix.backend.to_host(genes.group_moments(stratum, n_strata + 1, factors))[:-1]
        tiles.append(_for_each(_compare_cells, table, comparisons))
    return [
        Tested(comparison, t, change, p_values, stats.false_discovery_control(p_values))
        for comparison, (t, change, p_values) in zip(comparisons, np.concatenate(tiles, axis=2), strict=True)
    ]


def _compare_cells(table: NDArray[Any], comparison: Comparison) -> NDArray[np.float64]:
    """The rows t, log2 fold change and p-value. The fold change is scanpy's, of the means within batches."""
    sums = (comparison.rows @ table.reshape(len(table), -1)).reshape(2, -1, *table.shape[1:])
    sides = list(map(cells.Moments, comparison.sizes.reshape(2, -1), sums))
    fit = cells.least_squares(*sides)
    ratio = (np.expm1(fit.group_mean) + TINY) / (np.expm1(fit.reference_mean) + TINY)
    return np.stack([fit.t, np.log2(ratio), np.maximum(fit.p_values, cells.shuffling_p_values(*sides))])


def _test_samples(sums: NDArray[Any], comparison: Comparison) -> Tested:
    """A gene with too few counts keeps p = 1, and has no part in the adjustment."""
    assert comparison.design is not None
    counts = comparison.rows @ sums
    (t, change), (p_values, q_values) = np.zeros((2, sums.shape[1])), np.ones((2, sums.shape[1]))
    if (genes := samples.testable(counts)).any():
        fit = samples.moderated_t(np.maximum(counts[:, genes], 0), comparison.design)
        t[genes], change[genes], p_values[genes] = fit.t, fit.log2_fold_change, fit.p_values
        q_values[genes] = stats.false_discovery_control(fit.p_values)
    return Tested(comparison, t, change, p_values, q_values)


def _for_each[T](
    test: Callable[[NDArray[Any], Comparison], T], table: NDArray[Any], comparisons: list[Comparison]
) -> list[T]:
    """Share the comparisons among the threads."""

    def piece(start: int, stop: int) -> list[T]:
        return [test(table, comparison) for comparison in comparisons[start:stop]]

    return list(chain(*in_pieces(piece, len(comparisons), len(comparisons) * table.size)))
