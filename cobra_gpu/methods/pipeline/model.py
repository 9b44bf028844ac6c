"""A fit that is kept: it corrects any cells of the fitted batches, and new batches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.effects import Correction
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.cobra.strata import BATCH, FIRST_COVARIATE
from cobra_gpu.methods.cobra.tables import Tables
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.normalization import LARGEST_LOG, TARGET_SUM, look_like_counts, sample_values
from cobra_gpu.methods.pipeline.fit import Fit
from cobra_gpu.methods.pseudo.classifier import Classifier
from cobra_gpu.methods.soft.reference import SoftReference
from cobra_gpu.methods.transfer.atlas import Atlas


@dataclass(frozen=True, kw_only=True)
class Model:
    """A fitted correction. It holds host arrays only, so that it can be saved and used on any device."""

    settings: CobraSettings
    takes_counts: bool
    """Whether the values that were corrected were counts, and not logarithms."""
    tables: Tables | None = None
    """Of the exact projection. A model has these, or else `soft`."""
    soft: SoftReference | None = None
    contrasts: pd.DataFrame
    n_singletons: int
    gene_names: NDArray[Any] | None = None
    classifier: Classifier | None = None
    labels: NDArray[np.int64] | None = None
    history: pd.DataFrame | None = None
    atlas: Atlas | None = None
    """What a query's types are predicted from, after `pp.fit_reference`."""
    whole_library: bool = False
    """Whether the library sizes counted other genes than the fitted ones."""
    target_sum: float = TARGET_SUM
    """What each library was scaled to."""

    @classmethod
    def of(cls, fit: Fit, gene_names: NDArray[Any] | None) -> Self:
        model = cls(
            settings=fit.settings,
            takes_counts=fit.settings.normalize == "none" and look_like_counts(fit.values),
            contrasts=fit.contrasts,
            n_singletons=fit.n_singletons,
            gene_names=gene_names,
        )
        backend, batches = fit.values.backend, fit.metadata.batch.levels
        if fit.soft is None:
            model = replace(model, tables=Tables.of(fit.design, fit.means, fit.correction.effects, backend))
        else:
            model = replace(model, soft=SoftReference.of(fit.soft, fit.soft_effects, batches, backend))
        if (found := fit.clusters) is None:
            return model
        return replace(model, classifier=found.classifier, labels=found.labels, history=found.history)

    @property
    def projection(self) -> Tables:
        assert self.tables is not None
        return self.tables

    @property
    def means(self) -> NDArray[np.float64]:
        """The corrected mean of each stratum or soft cluster, as groups x genes."""
        return (self.soft or self.projection).biology[:, 0]

    @property
    def n_genes(self) -> int:
        return int(self.means.shape[1])

    @property
    def covariates(self) -> dict[str, bool]:
        """The names of those that other cells must have, and whether each is a slope."""
        if self.soft:
            factors, slopes = self.soft.terms.factors, self.soft.terms.slopes
        else:
            factors = self.projection.strata.names[FIRST_COVARIATE:]
            slopes = self.projection.strata.slope_names
        return dict.fromkeys(factors, False) | dict.fromkeys(slopes, True)

    @property
    def batches(self) -> set[str]:
        return set(self.soft.batches if self.soft else self.projection.strata.labels[:, BATCH])

    def correction(self, matrix: Matrix, metadata: Metadata, columns: NDArray[Any] | slice) -> Correction:
        """The correction of cells of the fitted batches. The matrix holds these `columns` of the fitted genes."""
        self.require_scale(matrix)
        if self.soft:
            return self.soft.correction(matrix, metadata, np.arange(self.n_genes)[columns], self.labels)
        if metadata.cell_type is None:
            types = self._classifier(columns).predict(matrix, self.projection.strata.aligned(metadata))
            metadata = replace(metadata, cell_type=types)
        return self.projection.for_genes(columns).correction(metadata, self.settings)

    def mapping(self, matrix: Matrix, metadata: Metadata, columns: NDArray[Any] | slice) -> Correction:
        """The correction of new batches onto the fitted ones."""
        self.require_scale(matrix)
        if self.soft:
            return self.soft.mapping(matrix, metadata, np.arange(self.n_genes)[columns], self.settings.rng)
        if metadata.cell_type is None:
            metadata = replace(metadata, cell_type=self._classifier(columns).place(matrix, metadata))
        return self.projection.for_genes(columns).mapping(matrix, metadata, self.settings)

    def require_scale(self, matrix: Matrix) -> None:
        """Refuse counts if the fit was given none."""
        if self.takes_counts:
            return
        is_logged = self.settings.normalize == "log" or np.abs(self.means).max() <= LARGEST_LOG
        if look_like_counts(matrix, beyond=1) or (
            is_logged and _is_far_above_logarithms(sample_values(matrix))
        ):
            raise ValueError(
                "These values are counts, but the model was fitted on logarithms. "
                "Normalise them as its data were. pp.map_query does so if pp.fit_reference was given counts."
            )

    def _classifier(self, columns: NDArray[Any] | slice) -> Classifier:
        if self.classifier is None:
            raise ValueError(
                "This Cobra was fitted with cell types, so it needs a type for every cell here too."
            )
        return self.classifier if isinstance(columns, slice) else self.classifier.for_genes(columns)


def _is_far_above_logarithms(values: NDArray[np.float64]) -> bool:
    """Whether most cells have a value that no logarithm has, as scaled counts do, and none has a negative one."""
    return bool(values.min() >= 0 and np.median(values.max(axis=1)) > 2 * LARGEST_LOG)
