"""The space in which cells are clustered, and the split of gene space that it makes.

Cells of one batch differ mostly *inside* the leading components of the variation within batches, so two batches
differ there whenever their mixes of cells do. What they differ by *outside* those components is batch effect.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.pseudo import space
from cobra_gpu.methods.pseudo.space import Space

N_PCS = 30
CELLS_PER_PC = 3
ROUNDING = 1e-10  # a variance below this share of the total is rounding error


@dataclass(frozen=True)
class Frame:
    space: Space
    means: NDArray[np.float64]
    """Of the space's genes."""
    all_variances: NDArray[np.float64]
    """Of the components, within batches."""
    n_inside: int
    """How many components count as inside: at most half of the dimensions."""
    noise: float
    """The variance within batches that lies outside, summed over all genes."""

    @property
    def variances(self) -> NDArray[np.float64]:
        return self.all_variances[: self.n_inside]

    @property
    def overfit(self) -> float:
        """The noise that the components have absorbed by being fitted to these cells. A batch's mean still has it."""
        return float(self.n_inside * self.variances[-1:].sum())

    def inside(self, n_genes: int) -> NDArray[np.float64]:
        """All genes x the inside components."""
        loadings = np.zeros((n_genes, self.n_inside))
        loadings[self.space.genes] = self.space.loadings[:, : self.n_inside]
        return loadings

    def for_genes(self, columns: NDArray[Any]) -> Self:
        """For a matrix whose columns are these of the fitted genes. The others are taken to be at their means."""
        position = np.full(max(columns.max(), self.space.genes.max()) + 1, -1)
        position[columns] = np.arange(len(columns))
        held = position[self.space.genes] >= 0
        loadings, means = self.space.loadings[held], self.means[held]
        moved = Space(position[self.space.genes][held], loadings, means @ loadings)
        return replace(self, space=moved, means=means)


@dataclass(frozen=True)
class Sample:
    """Some cells of every batch, in a frame."""

    frame: Frame
    cells: Matrix
    """With the space's genes only."""
    batch: NDArray[np.int64]
    scores: NDArray[np.float64]
    outside: NDArray[np.float64]
    """Batches x batches: the products of the outside parts of their centred means."""
    noise: float
    """As the frame's, but over the space's genes only."""

    @classmethod
    def of(cls, frame: Frame, chosen: Matrix, batch: NDArray[np.int64]) -> Self:
        """`chosen` holds the sampled cells and the space's genes."""
        backend, sizes = chosen.backend, np.bincount(batch)
        means, variance = _moments(chosen, batch)
        means -= backend.asarray(frame.means)
        scores = chosen.matmul(frame.space.loadings)
        products, variance, scores = backend.all_to_host(means @ means.T, variance, scores)
        scores -= frame.space.centre
        inside = sums_of(scores[:, : frame.n_inside], batch) / sizes[:, None]
        noise = _outside(float(variance), frame.variances)
        return cls(frame, chosen, batch, scores, products - inside @ inside.T, noise)

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.batch)

    @property
    def means(self) -> NDArray[np.float64]:
        """Batches x components."""
        return sums_of(self.scores, self.batch) / self.sizes[:, None]

    @property
    def n_outside(self) -> int:
        return max(len(self.frame.means) - self.frame.n_inside, 1)

    def distances(self) -> NDArray[np.float64]:
        """Batches x batches: squared distances outside, less what sampling adds to them."""
        own = np.diag(self.outside) - (self.noise + self.frame.overfit) / self.sizes
        return np.maximum(own[:, None] + own - 2 * self.outside, 0.0)

    def offset_size(self, centring: NDArray[Any]) -> float:
        """The mean square of the batches' offsets outside, after ``centring @`` their means, less its chance value.

        Chance includes the error of the components, by which a difference in composition leaks outside.
        """
        shares, inside = self.sizes / len(self.batch), centring @ self.means[:, : self.frame.n_inside]
        chance = (self.noise + self.frame.overfit) * (centring**2 @ (1 / self.sizes))
        chance += self.noise * np.sum(inside**2 / self.frame.variances, axis=1) / len(self.batch)
        return max(float(shares @ (np.sum(centring @ self.outside * centring, axis=1) - chance)), 0.0)

    def spread(self, clusters: NDArray[np.int64]) -> float:
        """The variance inside, within batches and clusters: the most that the sample allows."""
        strata = np.unique(self.batch * (clusters.max() + 1) + clusters, return_inverse=True)[1]
        squares = np.sum(deviations(self.scores[:, : self.frame.n_inside], strata) ** 2)
        freedom = max(len(strata) - int(strata.max()) - 1, 1)
        variance = squares / freedom * chance_factor(freedom * self.frame.n_inside)
        return float(variance + ROUNDING * self.frame.noise)


def chance_factor(freedom: float) -> float:
    """A sum of so many squares seldom exceeds its mean by more than this factor, which is two standard errors."""
    return 1 + 2 * np.sqrt(2 / max(freedom, 1))


def fit_frame(
    cells: Matrix,
    batch: NDArray[np.int64],
    genes: NDArray[np.int64] | None,
    n_pcs: int | str | None,
    rng: np.random.Generator,
) -> tuple[Sample, NDArray[np.float64], float]:
    """The sample in its own frame, the variances of the components that were computed, and the total variance."""
    backend = cells.backend
    means, variance = _moments(cells, batch)
    mean, variance = backend.all_to_host(
        backend.asarray(np.bincount(batch)[None] / len(batch)) @ means, variance
    )
    if not np.isfinite(variance):
        cells.require_finite(means)
    genes = space.variable_genes(cells, batch, rng) if genes is None else genes
    chosen = cells.genes(genes).cached()
    components, count = space.components(chosen, n_pcs or N_PCS, batch, rng)
    loadings, variances = backend.to_host(components.first(count).loadings), components.variances[:count]
    freedom = len(batch) - int(batch.max()) - 1
    most = min(len(genes) // 2, freedom // CELLS_PER_PC, int(np.count_nonzero(variances)))
    basis = Space(genes, loadings, mean[0, genes] @ loadings)
    frame = Frame(basis, mean[0, genes], variances, most, _outside(float(variance), variances[:most]))
    return Sample.of(frame, chosen, batch), components.variances, components.total_variance


def sums_of(rows: NDArray[Any], groups: NDArray[np.int64], count: int = 0) -> NDArray[np.float64]:
    """The sum of each group's rows, on the host."""
    count, width = max(count, int(groups.max()) + 1), rows[0].size
    slots = groups[:, None] * width + np.arange(width)
    sums = np.bincount(slots.ravel(), rows.ravel(), count * width)
    return np.asarray(sums, np.float64).reshape(count, *rows.shape[1:])


def deviations(rows: NDArray[Any], groups: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each row less its group's mean."""
    return rows - (sums_of(rows, groups) / np.maximum(np.bincount(groups), 1)[:, None])[groups]


def _moments(cells: Matrix, batch: NDArray[np.int64]) -> tuple[Array, Array]:
    """Batches x genes of means, and the variance within batches, summed over the genes."""
    xp, sizes = cells.backend.xp, cells.backend.asarray(np.bincount(batch)[:, None], "float64")
    means = cells.group_sums(batch, sizes.shape[0])[:, 0, :] / sizes
    squares = xp.sum(cells.group_sums(squared=True))
    within = squares - xp.sum(sizes * means**2)
    return means, within / max(len(batch) - sizes.shape[0], 1)


def _outside(variance: float, inside: NDArray[Any]) -> float:
    return max(variance - float(inside.sum()), ROUNDING * variance, 1e-200)
