"""COBRA for arrays: `correct`, and `Cobra` for a fit that is kept."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix, open_matrix
from cobra_gpu.methods.cobra import model, storage
from cobra_gpu.methods.cobra.genes import fitted_columns, gene_names
from cobra_gpu.methods.cobra.planning import Plan, plan
from cobra_gpu.methods.cobra.reference import Reference
from cobra_gpu.methods.messages import report
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo.classifier import Classifier
from cobra_gpu.methods.pseudo.estimate import estimate
from cobra_gpu.methods.pseudo.options import ClusterCount, FlavorName, Options, PcCount


def correct(
    X: Any,
    batch: Any,
    cell_type: Any = None,
    covariates: Any = None,
    *,
    orthogonalize: bool = True,
    keep_singletons: bool = True,
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    device: Device = "auto",
    rng: Any = 0,
) -> Any:
    """Remove cell-type-specific batch effects from a matrix, whose values are used as given.

    Parameters
    ----------
    X
        Cells x genes: dense or sparse, on the host, on a GPU, on disk or in Dask. It is never changed.
    batch
        Each cell's batch. Like `cell_type`, it is always read as labels, integers included.
    cell_type
        Each cell's type. None estimates pseudo-cell types.
    covariates
        The variables to preserve, as a DataFrame or a mapping of columns. Numeric columns are slopes, and the
        others are factors.
    orthogonalize
        True is the published method, which keeps each type's covariate contrasts exactly. False estimates them
        within batches, which also frees them of batch effects where the covariates are unevenly spread.
    keep_singletons
        Whether a cell that the design fits exactly, such as the only one of its type in a batch, keeps its
        values. Otherwise it is replaced by its type's mean.
    flavor, n_clusters, n_pcs
        How pseudo-cell types are found, as in `pp.pseudo_cell_types`.
    device
        "cpu", "cuda", or "auto" for the data's own GPU, a usable GPU where that is faster, or else the CPU.
    rng
        The seed for pseudo-cell types.

    Returns
    -------
    The dense corrected matrix, where the input was: NumPy, CuPy or lazy Dask. float64 stays float64, and
    everything else becomes float32.

    Notes
    -----
    Any correction breaks the ties at zero, so rank tests such as Wilcoxon's find false differences in the
    result. Use a t-test on it, or test the uncorrected counts with the batch in the model.

    Examples
    --------
    >>> correct([[1.0], [3.0], [11.0], [13.0]], ["a", "a", "b", "b"], ["T", "T", "T", "T"]).ravel()
    array([6., 8., 6., 8.])
    """
    options = Options(flavor, n_clusters, n_pcs)
    with open_matrix(X, device, compute_bound=cell_type is None) as matrix:
        metadata = Metadata.of(matrix.shape, batch, cell_type, covariates).require_groups()
        matrix.require_room()
        matrix = matrix.into_result()
        planned = _plan(matrix, metadata, options, orthogonalize, rng)
        correction = model.fit(matrix, planned.design, keep_singletons=keep_singletons)
        report(planned.notes, correction.n_singletons)
        return correction.apply(matrix).collect()


def _plan(matrix: Matrix, metadata: Metadata, options: Options, orthogonalize: bool, rng: Any) -> Plan:
    find_types = partial(estimate, matrix, metadata, options, rng, orthogonalize=orthogonalize)
    return plan(metadata, find_types, orthogonalize=orthogonalize)


@dataclass(frozen=True)
class Fitted:
    """What `Cobra.save` stores."""

    orthogonalize: bool
    keep_singletons: bool
    reference: Reference
    gene_names: NDArray[Any] | None
    contrasts: pd.DataFrame
    n_singletons: int
    classifier: Classifier | None
    labels: NDArray[np.int64] | None
    history: pd.DataFrame | None


class Cobra:
    """A COBRA correction that is fitted once, and then applied, saved or extended to new batches.

    The options, and the arguments of `fit`, are those of `correct`.

    Attributes
    ----------
    contrasts_
        After `fit`, a table of how far the batches explain each preserved contrast.
    n_singletons_
        After `fit`, how many cells the design fits exactly.
    labels_, history_
        After `fit` without cell types, each cell's pseudo-cell type, as an integer, and a table of the rounds.

    Examples
    --------
    >>> fit = Cobra().fit([[1.0], [3.0], [11.0], [13.0]], ["a", "a", "b", "b"], ["T", "T", "T", "T"])
    >>> fit.transform([[12.0]], ["b"], ["T"])
    array([[7.]])
    """

    def __init__(
        self,
        *,
        orthogonalize: bool = True,
        keep_singletons: bool = True,
        flavor: FlavorName = "default",
        n_clusters: ClusterCount = None,
        n_pcs: PcCount = None,
        device: Device = "auto",
        rng: Any = 0,
    ) -> None:
        self.orthogonalize = orthogonalize
        self.keep_singletons = keep_singletons
        self.flavor = flavor
        self.n_clusters = n_clusters
        self.n_pcs = n_pcs
        self.device = device
        self.rng = rng
        self._state: Fitted | None = None

    def fit(
        self, X: Any, batch: Any, cell_type: Any = None, covariates: Any = None, *, genes: Any = None
    ) -> Self:
        """Estimate the batch effects. `genes` names the columns; a DataFrame's own names are the default."""
        options = Options(self.flavor, self.n_clusters, self.n_pcs)
        with open_matrix(X, self.device, compute_bound=cell_type is None) as matrix:
            metadata = Metadata.of(matrix.shape, batch, cell_type, covariates).require_groups()
            names = gene_names(matrix, genes)
            planned = _plan(matrix, metadata, options, self.orthogonalize, self.rng)
            reference = Reference.fit(matrix, planned.design)
        found = planned.found
        state = Fitted(
            self.orthogonalize,
            self.keep_singletons,
            reference,
            names,
            planned.design.contrasts,
            planned.n_singletons,
            *((found.classifier, found.labels, found.history) if found else (None, None, None)),
        )
        report(planned.notes, planned.n_singletons * self.keep_singletons)
        return self._holding(state)

    def transform(
        self, X: Any, batch: Any, cell_type: Any = None, covariates: Any = None, *, genes: Any = None
    ) -> Any:
        """Correct any cells of the fitted batches.

        X may hold only some of the genes, in any order: `genes` then gives their fitted names or positions.
        After a fit without cell types, the cells are assigned to its pseudo-cell types. That needs the genes from
        which those were found; with fewer, give ``cell_type=labels_[cells]``.
        """
        with open_matrix(X, self.device) as matrix:
            columns = self._columns(matrix, genes)
            reference = self._fitted.reference.genes(columns)
            metadata = Metadata.of(matrix.shape, batch, cell_type, covariates)
            if cell_type is None:
                types = self._classifier(columns).predict(matrix, reference.strata.aligned(metadata))
                metadata = replace(metadata, cell_type=types)
            correction = reference.correction(metadata, keep_singletons=self.keep_singletons)
            matrix.require_room()
            if not matrix.is_lazy:
                matrix.survey()
            report([], correction.n_singletons)
            return correction.apply(matrix).collect()

    def fit_transform(
        self, X: Any, batch: Any, cell_type: Any = None, covariates: Any = None, *, genes: Any = None
    ) -> Any:
        """`fit`, then `transform` of the same cells."""
        self.fit(X, batch, cell_type, covariates, genes=genes)
        return self.transform(
            X, batch, self.labels_ if cell_type is None else cell_type, covariates, genes=genes
        )

    def map_batches(
        self, X: Any, batch: Any, cell_type: Any = None, covariates: Any = None, *, genes: Any = None
    ) -> Any:
        """Correct whole new batches onto the fitted ones, with the arguments of `transform`.

        The model does not change, so neither do the reference's corrected values. Cells of a type, or of a
        combination with the covariates, that the reference lacks keep their values, with a warning.
        Without cell types, every cell is taken to be of one of the fit's pseudo-cell types.
        """
        with open_matrix(X, self.device) as matrix:
            columns = self._columns(matrix, genes)
            reference = self._fitted.reference.genes(columns)
            metadata = Metadata.of(matrix.shape, batch, cell_type, covariates).require_groups()
            matrix.require_room()
            if cell_type is None:
                metadata = replace(metadata, cell_type=self._classifier(columns).place(matrix, metadata))
            correction, notes = reference.mapping(matrix, metadata, keep_singletons=self.keep_singletons)
            report(notes, correction.n_singletons)
            return correction.apply(matrix).collect()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one file, a versioned NumPy archive that needs no pickle."""
        storage.save(path, self._fitted)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: Device = "auto") -> Self:
        """Read a fit that this or any earlier release has saved."""
        state = storage.load(path, Fitted)
        loaded = cls(orthogonalize=state.orthogonalize, keep_singletons=state.keep_singletons, device=device)
        return loaded._holding(state)

    def _holding(self, state: Fitted) -> Self:
        self._state = state
        self.contrasts_, self.n_singletons_ = state.contrasts, state.n_singletons
        self.labels_, self.history_ = state.labels, state.history
        return self

    @property
    def _fitted(self) -> Fitted:
        if self._state is None:
            raise ValueError("This Cobra has not been fitted: call fit first.")
        return self._state

    def _classifier(self, columns: NDArray[Any] | slice) -> Classifier:
        """For a matrix that holds these of the fitted genes."""
        if (classifier := self._fitted.classifier) is None:
            raise ValueError("This Cobra was fitted with cell types, so it needs cell_type here too.")
        return classifier if isinstance(columns, slice) else classifier.among(columns)

    def _columns(self, matrix: Matrix, genes: Any) -> NDArray[Any] | slice:
        return fitted_columns(matrix, genes, self._fitted.gene_names, self._fitted.reference.effects.shape[2])
