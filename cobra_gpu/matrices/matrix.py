"""The cells x genes matrix as the methods see it.

Reductions run at once, as one pass over the row blocks, and give float64 arrays on the backend. Maps are
lazy: they add a step that each block goes through when it is read. Arguments may be on the host or the
backend.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array, Backend, SparseWeights, Weights, cpu
from cobra_gpu.matrices.step import Step


@dataclass(frozen=True)
class Survey:
    """What one look at every value tells."""

    totals: Array  # per cell
    minimum: float  # or 0, if that is lower
    maximum: float  # or 0, if that is higher
    fractional: bool

    @property
    def negative(self) -> bool:
        return self.minimum < 0


@dataclass(frozen=True, kw_only=True)
class Matrix(ABC):
    backend: Backend
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    steps: tuple[Step, ...] = ()
    cell_names: Sequence[Any] | None = None
    gene_names: Sequence[Any] | None = None

    is_lazy: ClassVar[bool] = False
    """Whether `collect` gives a result that is computed later."""

    # Reductions

    def group_sums(
        self,
        groups: Array | None = None,
        n_groups: int = 1,
        weights: Weights | None = None,
        *,
        squared: bool = False,
    ) -> Array:
        """Weighted sums of each group's rows: groups x weights x genes. By default, one of each."""
        per_cell = self._groups(groups), self._weights(weights)
        step = Step(self.backend.add_sums, per_cell, (squared,))
        return self.reduce(step, (n_groups, per_cell[1].shape[1], self.shape[1]))

    def group_moments(self, groups: Array, n_groups: int, log_factors: Array | None = None) -> Array:
        """Sums of each group's values, their squares and their cubes, in one pass: groups x 3 x genes.

        With `log_factors`, the values are those of ``self.log1p(log_factors)``, which are never stored.
        """
        step = Step(self.backend.add_moments, (self._groups(groups),))
        if log_factors is not None:
            step = Step(self.backend.add_log_moments, (*step.per_cell, self._floats(log_factors)))
        return self.reduce(step, (n_groups, 3, self.shape[1]))

    def matmul(self, right: Array) -> Array:
        """``X @ right``."""
        return self.per_row(Step(self.backend.matmul, shared=(self._floats(right),)), right.shape[1])

    def rmatmul(self, right: Array) -> Array:
        """``X.T @ right``."""
        step = Step(self.backend.add_rmatmul, (self._floats(right),))
        return self.reduce(step, (self.shape[1], right.shape[1]))

    def gram(self, right: Array | None = None) -> Array:
        """``X.T @ X @ right`` in one pass, with no genes x genes matrix; without `right`, that matrix."""
        n_genes = self.shape[1]
        if right is None:
            half = self.reduce(Step(self.backend.add_half_gram), (n_genes, n_genes))
            return half + half.T
        return self.reduce(
            Step(self.backend.add_gram, shared=(self._floats(right),)), (n_genes, right.shape[1])
        )

    def survey(self) -> Survey:
        """Look at every value, and refuse NaN and infinity."""
        xp = self.backend.xp
        rows = self.per_row(Step(self.backend.survey), 4)
        totals = self.backend.contiguous(rows[:, 0])
        peaks = [xp.max(xp.abs(totals)), *(xp.max(rows[:, column]) for column in (1, 2, 3))]
        largest_total, depth, maximum, fractional = self.backend.to_host(xp.stack(peaks))
        if not np.isfinite(largest_total):
            raise ValueError(self._describe_non_finite(self.backend.to_host(totals)))
        return Survey(totals, 0.0 - float(depth), float(maximum), bool(fractional))

    def require_finite(self, sums: Array) -> None:
        """Refuse NaN and infinity at no cost, given sums in which every value has had a part."""
        xp = self.backend.xp
        if not xp.isfinite(xp.sum(sums)):
            self.survey()
            raise ValueError("The matrix holds values too large to add up.")

    # Maps

    def log1p(
        self, cell_factors: Array, gene_factors: Array | None = None, groups: Array | None = None
    ) -> Self:
        """``log1p(X[i] * cell_factors[i]) * gene_factors[groups[i]]``, with a row of gene factors per group."""
        factors = self._floats(np.ones((1, self.shape[1])) if gene_factors is None else gene_factors)
        per_cell = self._floats(cell_factors), self._groups(groups)
        return self._then(Step(self.backend.log1p, per_cell, (factors,), takes_out=True, by_gene=True))

    def log1p_except(self, cell_factors: Array, gene_factors: Array, unscaled: NDArray[np.bool_]) -> Self:
        """`log1p` with one group, in which the cell factors skip the genes of a mask."""
        if not unscaled.any():
            return self.log1p(cell_factors, gene_factors)
        per_cell = self._floats(cell_factors), self._groups(None)
        shared = self._floats(gene_factors), self.backend.asarray(unscaled)
        return self._then(Step(self.backend.log1p_except, per_cell, shared, by_gene=True))

    def in_float64(self) -> Self:
        """The same values, so that the steps that follow round to float64."""
        return replace(self._then(Step(self.backend.to_float64, by_gene=True)), dtype=np.dtype("float64"))

    def genes(self, index: NDArray[Any]) -> Self:
        """``X[:, index]``, for distinct positions on the host. The genes are picked before the steps, if they allow."""
        if np.array_equal(index, np.arange(self.shape[1])):
            return self
        position = np.full(self.shape[1], -1, np.int32)
        position[index] = np.arange(len(index))
        on_host = Step(cpu().take_genes, shared=(np.asarray(index, np.int64), position))
        pick = Step(
            self.backend.take_genes, shared=tuple(map(self.backend.asarray, on_host.shared)), on_host=on_host
        )
        first = len(self.steps)
        while first and self.steps[first - 1].by_gene:
            first -= 1
        later = [step.for_genes(self.backend.xp, pick.shared[0]) for step in self.steps[first:]]
        names = None if self.gene_names is None else np.asarray(self.gene_names)[index].tolist()
        steps = *self.steps[:first], pick, *later
        return replace(self, steps=steps, shape=(self.shape[0], len(index)), gene_names=names)

    def minus(self, table: Array, groups: Array | None = None, weights: Weights | None = None) -> Self:
        """``X[i] - weights[i] @ table[groups[i]]``, which is dense. The table is groups x weights x genes."""
        per_cell = self._groups(groups), self._weights(weights)
        shared = (self._floats(table),)
        step = Step(self.backend.subtract, per_cell, shared, takes_out=True, densifies=True, by_gene=True)
        return self._then(step)

    def redrawn(self, keys: Array, groups: Array, sizes: Array, table: Array) -> Self:
        """Sparse whole counts, thinned or added to as `Backend.redraw` says. It must be the last map."""
        per_cell = self.backend.asarray(keys, "int64"), self._groups(groups), self._floats(sizes)
        shared = (self.backend.asarray(table, "float32"),)
        return self._then(Step(self.backend.redraw, per_cell, shared, sparsifies=True))

    # What each kind of storage provides

    @abstractmethod
    def reduce(self, step: Step, shape: tuple[int, ...]) -> Array:
        """One table, to which the step adds every block."""

    @abstractmethod
    def per_row(self, step: Step, width: int) -> Array:
        """A row of `width` numbers per cell, which the step fills block by block."""

    @abstractmethod
    def cells(self, index: NDArray[Any]) -> "Matrix":
        """``X[index]`` in the backend's memory, for ascending positions on the host."""

    @abstractmethod
    def cached(self) -> "Matrix":
        """The same values, ready for many passes: in the backend's memory, if that helps and they fit."""

    def into_result(self) -> "Matrix":
        """The same values, evaluated once into the memory that the result will take, if that saves work.

        Collecting a map of the new matrix then overwrites it, so it must be the last use.
        """
        return self

    @abstractmethod
    def require_room(self) -> None:
        """Refuse, before any work is done, if a dense result of this shape could not be collected."""

    @abstractmethod
    def collect(self) -> Any:
        """The values, in the kind of container and the place that the input had."""

    @abstractmethod
    def snapshot(self) -> "tuple[Any, Matrix]":
        """The values in the input's kind of container, and a matrix that spares later passes the steps.

        Unlike `collect`, it copies nothing that is safe to share: without steps, the container is the input.
        """

    def _then(self, step: Step) -> Self:
        return replace(self, steps=(*self.steps, step))

    def _floats(self, array: Array) -> Array:
        return self.backend.asarray(array, "float64")

    def _groups(self, groups: Array | None) -> Array:
        if groups is None:
            return self.backend.zeros(self.shape[:1], "int64")
        return self.backend.asarray(groups, "int64")

    def _weights(self, weights: Weights | None) -> Weights:
        if isinstance(weights, SparseWeights):
            columns = self.backend.asarray(weights.columns, "int32")
            return SparseWeights(columns, self._floats(weights.values), weights.width)
        return self.backend.zeros((self.shape[0], 1)) + 1.0 if weights is None else self._floats(weights)

    def _describe_non_finite(self, totals: NDArray[Any]) -> str:
        cells = np.flatnonzero(~np.isfinite(totals))
        values = self.backend.to_host(self.cells(cells[:1]).group_sums())[0, 0]
        gene = int(np.argmax(np.nan_to_num(np.abs(values), nan=np.inf, posinf=np.inf)))
        cell_name = cells[0] if self.cell_names is None else repr(str(self.cell_names[cells[0]]))
        gene_name = gene if self.gene_names is None else repr(str(self.gene_names[gene]))
        return (
            f"The matrix holds NaN or infinity in {len(cells):,} of its cells: "
            f"cell {cell_name} has {values[gene]} for gene {gene_name}."
        )
