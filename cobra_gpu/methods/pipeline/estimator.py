"""COBRA for arrays: `correct`, and `Cobra` for a fit that is kept."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from cobra_gpu.backend import Array, Device
from cobra_gpu.matrices import Matrix, MatrixLike, open_matrix
from cobra_gpu.methods.cobra.settings import ClusterCount, CobraSettings, FlavorName, PcCount, Unlabeled
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import Columns, Metadata
from cobra_gpu.methods.pipeline import storage
from cobra_gpu.methods.pipeline.fit import Data, Fit, fit
from cobra_gpu.methods.pipeline.genes import fitted_columns, gene_names, without_other_genes
from cobra_gpu.methods.pipeline.model import Model
from cobra_gpu.methods.settings import Estimator, Seed


def correct(
    X: MatrixLike,
    batch: Column | Columns,
    cell_type: Column | None = None,
    covariates: Columns | None = None,
    *,
    orthogonalize: bool = False,
    keep_singletons: bool = True,
    reference: str | int | None = None,
    unlabeled_category: Unlabeled = None,
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    device: Device = "auto",
    rng: Seed = 0,
) -> Array:
    """Remove cell-type-specific batch effects from a matrix, whose values are used as given.

    Parameters
    ----------
    X
        Cells x genes: dense or sparse, on the host, on a GPU, on disk or in Dask. It is never changed.
    batch
        Each cell's batch, or a DataFrame or a mapping with a column for each of several batch keys. Like
        `cell_type`, it is always read as labels, integers included.
    cell_type
        Each cell's type. Where it is None, or a cell has no label, cells are corrected by their weights over
        fine, soft clusters. `n_clusters` is then only the number of pseudo-cell types that group those.
    covariates
        The variables to preserve, as a DataFrame or a mapping of columns. Numbers and dates are slopes, and the
        others are factors.

    The options are those of `pp.cobra`.

    Returns
    -------
    The dense corrected matrix, where the input was: NumPy, CuPy or lazy Dask. float64 stays float64, and
    everything else becomes float32.

    The result is for PCA and clustering. Find markers and test genes on the uncorrected values.

    Examples
    --------
    >>> correct([[1.0], [3.0], [11.0], [13.0]], ["a", "a", "b", "b"], ["T", "T", "T", "T"]).ravel()
    array([6., 8., 6., 8.])
    """
    with _fitting(X, batch, cell_type, covariates, CobraSettings.pick(locals()), collects=True) as result:
        return result.correction.apply(result.values).collect()


@contextmanager
def _fitting(
    X: Any, batch: Any, cell_type: Any, covariates: Any, settings: CobraSettings, *, collects: bool
) -> Iterator[Fit]:
    with open_matrix(X, settings.device, compute_bound=cell_type is None) as matrix:
        metadata = Metadata.of(
            matrix.shape, batch, cell_type, covariates, settings.unlabeled
        ).require_groups()
        if collects:
            matrix.require_room()
        result = fit(Data(matrix.into_result() if collects else matrix, metadata), settings)
        result.announce()
        yield result


class Cobra(Estimator):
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
        The types group the soft clusters for the reader, and steer the correction only with ``flavor="paper"``.

    Examples
    --------
    >>> fit = Cobra().fit([[1.0], [3.0], [11.0], [13.0]], ["a", "a", "b", "b"], ["T", "T", "T", "T"])
    >>> fit.transform([[12.0]], ["b"], ["T"])
    array([[7.]])
    """

    def __init__(
        self,
        *,
        orthogonalize: bool = False,
        keep_singletons: bool = True,
        reference: str | int | None = None,
        unlabeled_category: Unlabeled = None,
        flavor: FlavorName = "default",
        n_clusters: ClusterCount = None,
        n_pcs: PcCount = None,
        device: Device = "auto",
        rng: Seed = 0,
    ) -> None:
        self._store(locals())
        self._model: Model | None = None

    def fit(
        self,
        X: MatrixLike,
        batch: Column | Columns,
        cell_type: Column | None = None,
        covariates: Columns | None = None,
        *,
        genes: ArrayLike | None = None,
    ) -> Self:
        """Estimate the batch effects. `genes` names the columns; a DataFrame's own names are the default."""
        with _fitting(X, batch, cell_type, covariates, self._settings, collects=False) as result:
            return self._with_model(Model.of(result, gene_names(result.values, genes)))

    def fit_transform(
        self,
        X: MatrixLike,
        batch: Column | Columns,
        cell_type: Column | None = None,
        covariates: Columns | None = None,
        *,
        genes: ArrayLike | None = None,
    ) -> Array:
        """`fit`, and return the corrected matrix of the same cells."""
        with _fitting(X, batch, cell_type, covariates, self._settings, collects=True) as result:
            self._with_model(Model.of(result, gene_names(result.values, genes)))
            return result.correction.apply(result.values).collect()

    def transform(
        self,
        X: MatrixLike,
        batch: Column | Columns,
        cell_type: Column | None = None,
        covariates: Columns | None = None,
        *,
        genes: ArrayLike | None = None,
    ) -> Array:
        """Correct any cells of the fitted batches.

        X may hold only some of the genes, in any order: `genes` then gives their fitted names or positions.
        After a fit without cell types, the cells are placed among its clusters, which needs the genes from which
        those were found.
        """
        with self._opened(X, batch, cell_type, covariates, genes) as (model, matrix, metadata, columns):
            if not matrix.is_lazy:
                matrix.survey()  # refuses NaN
            return model.correction(matrix, metadata, columns).apply(matrix).collect()

    def map_batches(
        self,
        X: MatrixLike,
        batch: Column | Columns,
        cell_type: Column | None = None,
        covariates: Columns | None = None,
        *,
        genes: ArrayLike | None = None,
    ) -> Array:
        """Correct whole new batches onto the fitted ones, with the arguments of `transform`.

        The model does not change, so neither do the reference's corrected values. Cells of a type, or of a
        combination with the covariates, that the reference lacks keep their values, with a warning.
        Named genes that were not fitted are left out of the result.
        """
        opened = self._opened(X, batch, cell_type, covariates, genes, drops=True)
        with opened as (model, matrix, metadata, columns):
            if old := sorted(model.batches & set(metadata.batch.levels)):
                raise ValueError(
                    f"These batches are in the reference, so use transform: {listing(map(repr, old))}."
                )
            return model.mapping(matrix, metadata.require_groups(), columns).apply(matrix).collect()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its settings to one file, a versioned NumPy archive that needs no pickle."""
        storage.save(path, self.model)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: Device = "auto") -> Self:
        """Read a fit that this or any earlier release has saved."""
        return cls.of(storage.load(path), device)

    @classmethod
    def of(cls, model: Model, device: Device) -> Self:
        """The estimator that holds a model of the pipeline, with the model's settings."""
        estimator = cls(device=device)
        estimator.set_params(
            **{name: getattr(model.settings, name) for name in estimator.get_params()} | {"device": device}
        )
        return estimator._with_model(model)

    @property
    def model(self) -> Model:
        """What `fit` has estimated."""
        if self._model is None:
            raise ValueError("This Cobra has not been fitted: call fit first.")
        return self._model

    @property
    def _settings(self) -> CobraSettings:
        return CobraSettings.pick(self.get_params())

    def _with_model(self, model: Model) -> Self:
        self._model = model
        self.contrasts_, self.n_singletons_ = model.contrasts, model.n_singletons
        self.labels_, self.history_ = model.labels, model.history
        return self

    @contextmanager
    def _opened(
        self, X: Any, batch: Any, cell_type: Any, covariates: Any, genes: Any, *, drops: bool = False
    ) -> Iterator[tuple[Model, Matrix, Metadata, NDArray[Any] | slice]]:
        model, settings = self.model, self._settings
        model = replace(model, settings=replace(model.settings, keep_singletons=settings.keep_singletons))
        with open_matrix(X, settings.device) as matrix:
            if drops:
                matrix, genes = without_other_genes(matrix, genes, model.gene_names)
            columns = fitted_columns(matrix, genes, model.gene_names, model.n_genes)
            metadata = Metadata.of(
                matrix.shape, batch, cell_type, covariates, model.settings.unlabeled, model.covariates
            )
            matrix.require_room()
            yield model, matrix, metadata, columns
