"""The space in which cells are clustered: a sample of the cells, a choice of genes, and their components."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.pca import Components, elbow, pca

SAMPLE_CELLS = 10_000
CELLS_PER_BATCH = 10, 50  # the fewest, where there are very many batches, and where there are few
VARIABLE_GENES = 2_000
ELBOW_PCS = 50


@dataclass(frozen=True)
class Space:
    genes: NDArray[np.int64]
    loadings: NDArray[np.float64]  # those genes x components
    centre: NDArray[np.float64]  # the mean score

    @classmethod
    def of(cls, sample: Matrix, genes: NDArray[np.int64], components: Components) -> Self:
        """`sample` holds only the chosen genes."""
        backend = sample.backend
        centre = sample.group_sums()[0, ...] @ components.loadings / sample.shape[0]
        return cls(genes, backend.to_host(components.loadings), backend.to_host(centre)[0])

    def scores(self, chosen: Matrix) -> Array:
        """Cells x components, in one pass over a matrix of the chosen genes."""
        scores = chosen.matmul(self.loadings)
        chosen.require_finite(scores)
        scores -= chosen.backend.asarray(self.centre)
        return scores


def sample_cells(batch: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    """A random sample, in ascending order. Each batch gives its share, and a small one enough to place it."""
    if len(batch) <= SAMPLE_CELLS:
        return np.arange(len(batch))
    # A fixed count per batch: a coin per cell could miss a batch that the user drew with the same seed.
    sizes = np.bincount(batch)
    least = np.clip(SAMPLE_CELLS // len(sizes), *CELLS_PER_BATCH)
    counts = np.minimum(sizes, np.maximum(sizes * SAMPLE_CELLS // len(batch), least))
    order = np.argsort(batch.astype(np.min_scalar_type(len(sizes))), kind="stable")
    members = np.split(order, np.cumsum(sizes)[:-1])
    drawn = [rng.choice(cells, count, replace=False) for cells, count in zip(members, counts, strict=True)]
    return np.sort(np.concatenate(drawn))


def variable_genes(
    sample: Matrix, groups: NDArray[np.int64] | None, rng: np.random.Generator, count: int = VARIABLE_GENES
) -> NDArray[np.int64]:
    """The genes with the most variance in a rough PCA, that is, those that vary together with others.

    Unlike dispersion, this needs no counts: it also ranks genes that have been centred or scaled.
    """
    if sample.shape[1] <= count:
        return np.arange(sample.shape[1])
    rough = pca(sample, 30, rng, groups, passes=3)
    shared: NDArray[Any] = sample.backend.to_host(rough.loadings) ** 2 @ rough.variances
    rounded = np.rint(shared / (shared.max() or 1.0) * 2**30)  # so that equal genes tie on every device
    return np.sort(np.argsort(-rounded, kind="stable")[:count])


def components(
    sample: Matrix, n_pcs: int | str, groups: NDArray[np.int64] | None, rng: np.random.Generator
) -> tuple[Components, int]:
    """The components that were computed, and how many of them to use."""
    found = pca(sample, ELBOW_PCS if isinstance(n_pcs, str) else int(n_pcs), rng, groups)
    return found, elbow(found.variances) if isinstance(n_pcs, str) else len(found.variances)
