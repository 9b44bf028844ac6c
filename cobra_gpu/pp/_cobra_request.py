"""COBRA fitted to a slot of an AnnData, before anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from anndata import AnnData

from cobra_gpu import __version__
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods import normalization
from cobra_gpu.methods.cobra import model
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.planning import plan
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.methods.pseudo.estimate import Estimate
from cobra_gpu.pp._pseudo import Clustering, labels, require_free
from cobra_gpu.slots import Outcome, Slot, read_metadata


@dataclass(frozen=True)
class Fit:
    values: Matrix
    """Normalised, but not corrected."""
    design: Design
    correction: model.Correction
    record: dict[str, Any]
    obs: dict[str, pd.Categorical]
    uns: dict[str, Any]
    """The pseudo-cell types' entries in `obs` and `uns`, which are empty where labels were given."""

    def outcome(self, adata: AnnData, source: Slot, target: Slot) -> Outcome:
        normalized = self.record["normalize"] != "none"
        uns: dict[str, Any] = self.uns | {"cobra": self.record | {"target": str(target)}}
        fields = {"obs": self.obs, "uns": uns | target.log_record(adata.uns, source, normalized=normalized)}
        replaces_counts = target == source == Slot() and (
            normalized or normalization.look_like_counts(self.values)
        )
        return Outcome(self.correction.apply(self.values), target, replaces_counts, fields)


@dataclass(frozen=True)
class Request:
    """The arguments that `pp.cobra`, `pp.corrected_pca` and the command line share."""

    batch_key: str
    label_key: str | None = None
    covariates: Sequence[str] = ()
    normalize: normalization.Request = "auto"
    mask_var: Any = None
    orthogonalize: bool = True
    keep_singletons: bool = True
    rng: Any = 0
    clustering: Clustering = field(default_factory=Clustering)

    def fit(self, adata: AnnData, source: Slot, matrix: Matrix, *, will_collect: bool = False) -> Fit:
        """Fit to a slot's matrix. Only `obs`, `var` and `uns` are read from the AnnData.

        `will_collect` says that the whole result is wanted in memory, so that its memory can be worked in.
        """
        metadata = read_metadata(adata, self.batch_key, self.label_key, self.covariates)
        if source.kind == "obsm" and self.normalize not in ("auto", "none"):
            raise ValueError(f"An embedding is never normalised, but normalize is {self.normalize!r}.")
        wanted = "none" if source.kind == "obsm" else self.normalize
        matrix = matrix.into_result() if will_collect else matrix
        values, method = normalization.normalize(
            matrix, metadata.batch, wanted, logged=source.is_logged(adata.uns)
        )

        def find_types() -> Estimate:
            require_free(PSEUDO, metadata)
            before = self.clustering.normalization(method)
            clustered = (
                values if before == method else normalization.normalize(matrix, metadata.batch, before)[0]
            )
            return self.clustering.run(
                adata, source, clustered, metadata, self.mask_var, self.orthogonalize, self.rng
            )

        planned = plan(metadata, find_types, orthogonalize=self.orthogonalize)
        design, found = planned.design, planned.found
        obs, uns = ({PSEUDO: labels(found)}, {PSEUDO: self.clustering.record(found)}) if found else ({}, {})
        values = values.into_result() if will_collect else values
        correction = model.fit(values, design, keep_singletons=self.keep_singletons)
        record = {
            "version": __version__,
            "batch_key": self.batch_key,
            "label_key": self.label_key,
            "covariates": list(self.covariates),
            "source": str(source),
            "normalize": method,
            "orthogonalize": self.orthogonalize,
            "keep_singletons": self.keep_singletons,
            "device": matrix.backend.name,
            "n_singletons": planned.n_singletons,
            "warnings": planned.notes,
        }
        if len(design.contrasts):
            record["contrasts"] = design.contrasts.set_axis(design.contrasts.index.astype(str))
        return Fit(values, design, correction, record, obs, uns)
