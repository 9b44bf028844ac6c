"""A droplet-like atlas of any size, drawn in chunks of cells that each have a seed of their own.

The means follow the Splat model. The noise is Poisson, without Splat's extra variation, so that only the
non-zero counts need drawing: a Poisson process of rate ``r`` has an event before time 1 if its exponential
waiting time ``w`` is below ``r``, and its count is then ``1 + Poisson(r - w)``.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
from anndata import AnnData
from scipy import sparse

from cobra_gpu.datasets._splat import (
    CONDITIONS,
    LIBRARY_SCALE,
    Codes,
    Floats,
    Seed,
    annotate,
    base_means,
    factors,
    named,
    numbered,
    require_at_least,
)

_CHUNK_VALUES = 2**19
_CHUNK_CELLS = 1024


def atlas(
    n_cells: int,
    n_genes: int,
    *,
    n_batches: int = 8,
    n_types: int = 12,
    density: float = 0.1,
    first_cell: int = 0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate sparse counts with many cell types, batches that act on each type differently, and a condition.

    The batches are equally large, in random order, and differ in their mix of types. Each cell is a case or a
    control with equal odds, whatever its batch. No dense cells x genes array is made.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the matrix.
    n_batches, n_types
        The numbers of batches and cell types. A small draw may miss some.
    density
        The expected share of non-zero counts, which sets the depth.
    first_cell
        Where to start in the endless sequence of cells that the other arguments define. Calls with one integer
        seed and ``first_cell=0, n, 2 * n, ...`` give successive blocks of one matrix, which may exceed memory.
    rng
        Seed or generator.

    Returns
    -------
    Counts as CSR float32, with ``obs["batch"]``, ``obs["cell_type"]``, ``obs["condition"]`` (``"control"`` or
    ``"case"``), and the truth in ``var["is_de"]`` and ``var["log2_fold_change"]`` (case against control).
    """
    require_at_least(1, n_cells=n_cells, n_genes=n_genes, n_batches=n_batches, n_types=n_types)
    require_at_least(0, first_cell=first_cell)
    if not 0 < density < 1:
        raise ValueError(f"density must be above 0 and below 1, not {density}.")
    population = _Population.draw(np.random.default_rng(rng), n_genes, n_batches, n_types, density)
    counts, (batch, cell_type, condition) = population.cells(first_cell, first_cell + n_cells)
    return annotate(
        counts,
        obs={
            "batch": numbered("batch", batch, n_batches),
            "cell_type": numbered("type", cell_type, n_types),
            "condition": named(condition, CONDITIONS),
        },
        var={"is_de": population.disease != 1, "log2_fold_change": np.log2(population.disease)},
        first_cell=first_cell,
    )


@dataclass(frozen=True)
class _Population:
    """Expected counts (batch x type x condition x gene) at the typical depth, and the share of each stratum."""

    rates: Floats
    shares: Floats
    disease: Floats
    entropy: int

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_genes: int, n_batches: int, n_types: int, density: float
    ) -> Self:
        types = base_means(rng, n_genes) * factors(rng, (n_types, n_genes), 1.5, 0.5, share=0.25)
        disease = factors(rng, n_genes, 0.5, 0.2, share=0.05)
        sensitivity = rng.uniform(0.5, 1.5, (n_types, 1))
        rates = np.empty((n_batches, n_types, 2, n_genes), np.float32)
        for batch in rates:
            effect = (
                factors(rng, n_genes, 0.3, 0.2) * factors(rng, (n_types, n_genes), 0.3, 0.2) ** sensitivity
            )
            batch[:, 0], batch[:, 1] = types * effect, types * effect * disease
        rates /= rates.sum(axis=-1, keepdims=True)
        mix = rng.dirichlet(5 * n_types * rng.dirichlet(np.full(n_types, 5)), n_batches)
        shares = np.repeat(mix.ravel(), 2) / (2 * n_batches)
        typical = rates.reshape(-1, n_genes)[rng.choice(shares.size, 64, p=shares)]
        rates *= _depth(typical * rng.lognormal(0, LIBRARY_SCALE, (64, 1)), density)
        return cls(rates, shares, disease, int(rng.integers(2**63)))

    @property
    def chunk_cells(self) -> int:
        return int(np.clip(_CHUNK_VALUES // self.rates.shape[-1], 1, _CHUNK_CELLS))

    def cells(self, start: int, stop: int) -> tuple[sparse.csr_matrix, tuple[Codes, ...]]:
        """Draw cells ``start`` to ``stop``: their counts, and their batch, type and condition."""

        def wanted(index: int) -> tuple[sparse.csr_matrix, Codes]:
            counts, strata = self._chunk(index)
            rows = slice(max(start - index * self.chunk_cells, 0), stop - index * self.chunk_cells)
            return counts[rows], strata[rows]

        chunks = range(start // self.chunk_cells, (stop - 1) // self.chunk_cells + 1)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            counts, strata = zip(*pool.map(wanted, chunks), strict=True)
        return sparse.vstack(counts, "csr"), np.unravel_index(np.concatenate(strata), self.rates.shape[:-1])

    def _chunk(self, index: int) -> tuple[sparse.csr_matrix, Codes]:
        rng = np.random.default_rng([self.entropy, index])
        n_cells, n_genes = self.chunk_cells, self.rates.shape[-1]
        strata = rng.choice(self.shares.size, n_cells, p=self.shares)
        remaining = self.rates.reshape(-1, n_genes)[strata]
        remaining *= rng.lognormal(0, LIBRARY_SCALE, (n_cells, 1)).astype(np.float32)
        remaining -= rng.standard_exponential(remaining.shape, dtype=np.float32)
        detected = np.flatnonzero(remaining > 0).astype(np.int32)
        counts = 1 + rng.poisson(remaining.ravel()[detected]).astype(np.float32)
        row_starts = np.searchsorted(detected, np.arange(n_cells + 1, dtype=np.int32) * n_genes)
        return sparse.csr_matrix((counts, detected % n_genes, row_starts), shape=remaining.shape), strata


def _depth(profiles: Floats, density: float) -> float:
    """Find the library size at which Poisson counts from these profiles have this density, by bisection."""
    low, high = -30.0, 30.0
    for _ in range(16):
        middle = (low + high) / 2
        too_sparse = -np.expm1(-np.exp(middle) * profiles).mean() < density
        low, high = (middle, high) if too_sparse else (low, middle)
    return float(np.exp(middle))
