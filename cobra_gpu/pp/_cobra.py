"""`pp.cobra`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from anndata import AnnData

from cobra_gpu import __version__
from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods import normalization
from cobra_gpu.methods.cobra import model
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.estimator import report
from cobra_gpu.methods.cobra.planning import plan
from cobra_gpu.methods.pseudo.classifier import NAME
from cobra_gpu.methods.pseudo.estimate import Estimate
from cobra_gpu.methods.pseudo.options import ClusterCount, FlavorName, Options, PcCount
from cobra_gpu.pp._outcome import Outcome
from cobra_gpu.pp._pseudo import Clustering, labels, require_free
from cobra_gpu.pp._slots import Slot, keys, read_metadata


def cobra(
    adata: AnnData,
    batch_key: str,
    *,
    label_key: str | None = None,
    covariates: str | Sequence[str] = (),
    normalize: normalization.Request = "auto",
    layer: str | None = None,
    obsm: str | None = None,
    mask_var: Any = None,
    key_added: str | None = None,
    orthogonalize: bool = True,
    keep_singletons: bool = True,
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    use_rep: str | None = None,
    device: Device = "auto",
    rng: Any = 0,
    inplace: bool = True,
) -> Any:
    """Remove cell-type-specific batch effects from every gene.

    Parameters
    ----------
    adata
        In memory, on a GPU, in Dask, backed or read lazily. No buffer or file of it is ever written to.
    batch_key
        The column of `obs` with the batches.
    label_key
        The column with the cell types. None estimates pseudo-cell types.
    covariates
        Columns to preserve. Numeric ones are slopes, and the others are factors.
    normalize
        "log", "paper" (see `pp.normalize`) or "none". "auto" gives whole numbers "log", uses negative or
        logarithmic values as given, and refuses what is neither. An embedding is never normalised.
    layer, obsm
        A layer or an embedding to read and replace, instead of `X`.
    mask_var
        The genes from which pseudo-cell types are found: a boolean column of `var`, or a mask. The default is
        "highly_variable" where it exists, and otherwise up to 2,000 genes are chosen.
    key_added
        A layer (or, with `obsm`, an embedding) for the result, so that nothing is replaced.
    orthogonalize, keep_singletons, device, rng
        As in `cobra_gpu.correct`.
    flavor, n_clusters, n_pcs, use_rep
        How pseudo-cell types are found, as in `pp.pseudo_cell_types`.
    inplace
        False returns the corrected matrix and writes nothing.

    Returns
    -------
    With `inplace`, None. It sets

    - `X`, the layer or the embedding: the dense corrected matrix, where the input was.
    - ``layers["counts"]``: the raw counts, if they are replaced in `X` and that layer does not exist.
    - ``uns["cobra"]``: the parameters, the normalisation used, ``n_singletons``, the ``warnings``, and with
      covariates the table ``contrasts`` of how far the batches explain each of them.
    - ``obs["pseudo_cell_type"]`` and ``uns["pseudo_cell_type"]``, without `label_key`: see `pp.pseudo_cell_types`.
    - ``uns["cobra_log"]``: the slots that hold logarithms, if the counts were normalised.

    Notes
    -----
    Any correction breaks the ties at zero, so rank tests such as Wilcoxon's find false differences in the
    result. Use a t-test on it, or test ``layers["counts"]`` with the batch in the model.
    """
    source = Slot.of(layer, obsm)
    target = source.target(key_added)
    clustering = Clustering(Options(flavor, n_clusters, n_pcs), use_rep)
    request = Request(
        batch_key,
        label_key,
        keys(covariates),
        normalize,
        mask_var,
        orthogonalize,
        keep_singletons,
        rng,
        clustering,
    )
    with source.open(adata, device, arithmetic=label_key is None) as matrix:
        matrix.require_room()
        fit = request.fit(adata, source, matrix, will_collect=True)
        report(fit.record["warnings"], fit.correction.n_singletons)
        return fit.outcome(adata, source, target).deliver(adata, inplace=inplace)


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
            require_free(NAME, metadata)
            before = self.clustering.normalization(method)
            clustered = (
                values if before == method else normalization.normalize(matrix, metadata.batch, before)[0]
            )
            return self.clustering.run(
                adata, source, clustered, metadata, self.mask_var, self.orthogonalize, self.rng
            )

        planned = plan(metadata, find_types, orthogonalize=self.orthogonalize)
        design, found = planned.design, planned.found
        obs, uns = ({NAME: labels(found)}, {NAME: self.clustering.record(found)}) if found else ({}, {})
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
