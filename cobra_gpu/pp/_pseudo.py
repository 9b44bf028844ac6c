"""`pp.pseudo_cell_types`."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.methods.cobra.settings import ClusterCount, CobraSettings, FlavorName, PcCount
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.messages import warn
from cobra_gpu.methods.normalization import Normalize
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.methods.settings import Seed, no_effect
from cobra_gpu.pp._fitting import Keys, cluster_fields, fit_input
from cobra_gpu.slots import GeneMask, Slot, annotate, open_input


def pseudo_cell_types(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    covariates: str | Sequence[str] = (),
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    use_rep: str | None = None,
    normalize: Normalize = "auto",
    size_factors: str | Column | None = None,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str = PSEUDO,
    orthogonalize: bool = False,
    device: Device = "auto",
    rng: Seed = 0,
    inplace: bool = True,
) -> pd.Series | None:
    """Cluster the cells across batches, as `pp.cobra` does without labels. The matrix is left as it is.

    Parameters
    ----------
    adata, batch_key, covariates, normalize, size_factors, layer, mask_var, orthogonalize, device, rng
        As in `pp.cobra`.
    flavor
        "default", or "paper" for the published procedure, which fails where its first clusters are the batches.
    n_clusters
        A number of clusters, or a pair of the fewest and the most. By default the data decide, between 1 and 40,
        or with "paper" between 2 and 10. The default flavor groups its finer clusters into that many.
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
    - ``uns[key_added]``: the settings, ``n_clusters``, ``n_pcs``, ``n_genes``, the components' ``variance`` and
      ``variance_ratio``, the table ``history`` with each round's ``n_clusters``, ``silhouette`` and ``bic``, the
      ``round`` that was kept, and the ``warnings``.
    """
    where, settings = Keys.pick(locals()), CobraSettings.pick(locals())
    source = Slot.of(layer) if use_rep is None else Slot("obsm", use_rep)
    source.target(key_added)  # checks the name
    with open_input(adata, source, "cobra" if use_rep is None else "", device, compute_bound=True) as given:
        if use_rep is not None:
            warn(
                no_effect(
                    ["normalize"] * (normalize not in ("auto", "none")), "where an embedding is clustered"
                )
            )
            settings = replace(settings, normalize="none")
        fit = fit_input(given, where, settings, labels_key=key_added)
    obs, uns = cluster_fields(fit, key_added)
    warn([*fit.option_notes, *uns[key_added]["warnings"]])
    if not inplace:
        return pd.Series(obs[key_added], adata.obs_names, name=key_added)
    annotate(adata, {"obs": obs, "uns": uns})
    return None
