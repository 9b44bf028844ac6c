"""`pp.pseudo_cell_types`, and the same step within `pp.cobra`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods import normalization
from cobra_gpu.methods.messages import report
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.methods.pseudo.estimate import Estimate, estimate
from cobra_gpu.methods.pseudo.options import ClusterCount, FlavorName, Options, PcCount
from cobra_gpu.slots import Slot, annotate, masked_genes, read_metadata


def pseudo_cell_types(
    adata: AnnData,
    batch_key: str,
    *,
    covariates: str | Sequence[str] = (),
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    use_rep: str | None = None,
    normalize: normalization.Request = "auto",
    layer: str | None = None,
    mask_var: Any = None,
    key_added: str = PSEUDO,
    orthogonalize: bool = True,
    device: Device = "auto",
    rng: Any = 0,
    inplace: bool = True,
) -> pd.Series | None:
    """Cluster the cells across batches, as `pp.cobra` does without labels. The matrix is left as it is.

    Parameters
    ----------
    adata, batch_key, covariates, normalize, layer, mask_var, orthogonalize, device, rng
        As in `pp.cobra`.
    flavor
        "default", or "paper" for the published procedure, which fails where its first clusters are the batches.
    n_clusters
        A number of clusters, or a pair of the fewest and the most. By default the data decide, between 1 and 40,
        or with "paper" between 2 and 10.
    n_pcs
        A number of principal components, or "elbow". The default is 30, or with "paper" 20.
    use_rep
        An embedding in `obsm` to cluster instead of the genes.
    key_added
        The key in `obs` and `uns`.
    inplace
        False returns the labels and writes nothing.

    Returns
    -------
    With `inplace`, None. It sets

    - ``obs[key_added]``: categorical labels, from "0" for the largest cluster.
    - ``uns[key_added]``: ``flavor``, ``n_clusters``, ``n_pcs``, ``n_genes``, the components' ``variance`` and
      ``variance_ratio``, the table ``history`` with each round's ``n_clusters``, ``silhouette`` and ``bic``, the
      ``round`` that was kept, and the ``warnings``.
    """
    source = Slot.of(layer) if use_rep is None else Slot("obsm", use_rep)
    source.target(key_added)  # checks the name
    clustering = Clustering(Options(flavor, n_clusters, n_pcs))
    with source.open(adata, device, compute_bound=True) as matrix:
        metadata = read_metadata(adata, batch_key, None, covariates)
        require_free(key_added, metadata)
        wanted = "none" if use_rep is not None else clustering.normalization(normalize)
        values, _ = normalization.normalize(
            matrix, metadata.batch, wanted, logged=source.is_logged(adata.uns)
        )
        found = clustering.run(adata, source, values, metadata, mask_var, orthogonalize, rng)
    report(found.notes, 0)
    if not inplace:
        return pd.Series(labels(found), adata.obs_names, name=key_added)
    annotate(adata, {"obs": {key_added: labels(found)}, "uns": {key_added: clustering.record(found)}})
    return None


@dataclass(frozen=True)
class Clustering:
    """How the pseudo-cell types of an AnnData are to be found."""

    options: Options = field(default_factory=Options)
    use_rep: str | None = None

    def normalization(self, request: normalization.Request) -> normalization.Request:
        """Scaling by batch moves batches apart where their mix of types differs, so the default clusters before it."""
        return "log" if request == "paper" and self.options.flavor == "default" else request

    def run(
        self,
        adata: AnnData,
        source: Slot,
        values: Matrix,
        metadata: Metadata,
        mask_var: Any,
        orthogonalize: bool,
        rng: Any,
    ) -> Estimate:
        with ExitStack() as stack:
            if self.use_rep is not None:
                source = Slot("obsm", self.use_rep)
                values = stack.enter_context(source.open(adata, values.backend))
            genes = np.arange(values.shape[1]) if source.kind == "obsm" else masked_genes(adata, mask_var)
            return estimate(values, metadata, self.options, rng, genes=genes, orthogonalize=orthogonalize)

    def record(self, found: Estimate) -> dict[str, Any]:
        return {
            "flavor": self.options.flavor,
            "n_clusters": int(found.labels.max()) + 1,
            "n_pcs": found.n_pcs,
            "n_genes": len(found.classifier.space.genes),
            "variance": found.variances,
            "variance_ratio": found.variances / (found.total_variance or 1.0),
            "history": found.history.set_axis(found.history.index.astype(str)),
            "round": found.kept_round,
            "warnings": found.notes,
        }


def require_free(key: str, metadata: Metadata) -> None:
    if key in (*(factor.name for factor in metadata.labels), *(slope.name for slope in metadata.slopes)):
        raise ValueError(f"The pseudo-cell types would overwrite {key!r}, which is part of the design.")


def labels(found: Estimate) -> pd.Categorical:
    names = pd.Index([str(label) for label in range(found.labels.max() + 1)], dtype=object)
    return pd.Categorical.from_codes(found.labels, names)
