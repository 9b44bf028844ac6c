"""The Splat model of single-cell counts (Zappia, Phipson and Oshlack 2017), with Splatter's default constants.

A cell's expected counts are its library size times a profile that sums to one. The profile is the genes' base
means times one factor for each thing that acts on the cell: its type, its batch, its condition.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy import sparse

type Seed = int | np.random.Generator | None
type Floats = NDArray[np.floating[Any]]
type Codes = NDArray[np.integer[Any]]

LIBRARY_SCALE = 0.2
# Splatter's default library of exp(11) counts is meant for 10,000 genes.
COUNTS_PER_GENE = 6.0
CONDITIONS = ("control", "case")


def base_means(rng: np.random.Generator, n_genes: int) -> Floats:
    """Draw gamma gene means, and replace one in twenty by a highly expressed outlier."""
    means = rng.gamma(0.6, 1 / 0.3, n_genes)
    outliers = np.median(means) * rng.lognormal(4, 0.5, n_genes)
    return np.where(rng.random(n_genes) < 0.05, outliers, means)


def factors(
    rng: np.random.Generator, shape: int | tuple[int, ...], location: float, scale: float, share: float = 1.0
) -> Floats:
    """Draw log-normal fold changes, up or down with equal odds, for a share of the genes; 1 for the others."""
    size = np.abs(rng.normal(location, scale, shape))
    return np.exp(size * rng.choice([-1, 1], shape) * (rng.random(shape) < share))


def draw_counts(rng: np.random.Generator, means: Floats) -> sparse.csr_matrix:
    """Draw gamma-Poisson counts from cells x genes means, whose rows need not be normalised."""
    n_cells, n_genes = means.shape
    library = COUNTS_PER_GENE * n_genes * rng.lognormal(0, LIBRARY_SCALE, (n_cells, 1))
    expected = library * means / means.sum(axis=1, keepdims=True)
    # The biological coefficient of variation falls with the mean, and varies by gene.
    variation = (0.1 + expected**-0.5) * np.sqrt(60 / rng.chisquare(60, n_genes))
    rates = rng.gamma(variation**-2, expected * variation**2)
    return sparse.csr_matrix(rng.poisson(rates).astype(np.float32))


def numbered(prefix: str, codes: Codes, n_levels: int) -> pd.Categorical:
    """Name codes 0, 1, ... as ``prefix_1``, ``prefix_2``, ..."""
    return named(codes, tuple(f"{prefix}_{level + 1}" for level in range(n_levels)))


def named(codes: Codes, levels: tuple[str, ...]) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(levels))


def annotate(
    values: Any, obs: Mapping[str, Any], var: Mapping[str, Any] | None = None, first_cell: int = 0
) -> AnnData:
    """Wrap a matrix and its annotations, with unique names for the cells and genes."""
    n_cells, n_genes = values.shape
    cells = [f"cell_{index}" for index in range(first_cell, first_cell + n_cells)]
    genes = [f"gene_{index}" for index in range(n_genes)]
    return AnnData(values, obs=pd.DataFrame(obs, index=cells), var=pd.DataFrame(var, index=genes))


def require_at_least(minimum: float, **values: float) -> None:
    for name, value in values.items():
        if not value >= minimum:
            raise ValueError(f"{name} must be at least {minimum}, not {value}.")


def require_share(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise ValueError(f"{name} must be between 0 and 1, not {value}.")
