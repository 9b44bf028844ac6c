"""`pp.corrected_pca`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu.backend import Device
from cobra_gpu.methods.cobra.settings import ClusterCount, CobraSettings, FlavorName, PcCount, Unlabeled
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.messages import logger
from cobra_gpu.methods.normalization import Normalize
from cobra_gpu.methods.pipeline.components import ONE_PASS_GENES, corrected_components
from cobra_gpu.methods.pipeline.fit import Fit
from cobra_gpu.methods.pseudo.space import VARIABLE_GENES, sample_cells, variable_genes
from cobra_gpu.methods.settings import Seed, is_count
from cobra_gpu.pp._fitting import Keys, cluster_fields, fit_input, fit_record
from cobra_gpu.slots import GeneMask, Slot, annotate, masked_genes, open_input


def corrected_pca(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    label_key: str | None = None,
    n_comps: int = 50,
    n_top_genes: int | None = None,
    covariates: str | Sequence[str] = (),
    normalize: Normalize = "auto",
    size_factors: str | Column | None = None,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str | None = None,
    orthogonalize: bool = False,
    keep_singletons: bool = True,
    reference: str | int | None = None,
    unlabeled_category: Unlabeled = None,
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    use_rep: str | None = None,
    device: Device = "auto",
    rng: Seed = 0,
    inplace: bool = True,
) -> NDArray[Any] | None:
    """The exact PCA of the matrix that `pp.cobra` would give, without ever forming it. `X` is left as it is.

    Parameters
    ----------
    n_comps
        The number of components. Data with too few cells or genes for it gets as many as it has.
    mask_var
        The genes of the PCA: a boolean column of `var`, or a mask. The default is "highly_variable" where it
        exists, and otherwise all up to 6,000 genes, or the top 2,000 of more. Library sizes count every gene.
    n_top_genes
        Instead of a mask, so many of the genes that vary most together with others, within batches.
    key_added
        One key for `obsm`, `varm` and `uns`, instead of those below. With "X_pca", ``varm["PCs"]`` and
        ``uns["pca"]`` are set too, as by `sc.pp.pca`.
    inplace
        False returns the scores and writes nothing.

    The other parameters are those of `pp.cobra`.

    Returns
    -------
    With `inplace`, None. It sets, on the host,

    - ``obsm["X_pca_cobra"]``: the scores, for ``sc.pp.neighbors``.
    - ``varm["PCs_cobra"]``: the loadings, zero outside the mask. Each one's largest entry is positive.
    - ``uns["pca_cobra"]``: ``variance``, ``variance_ratio``, and all that `pp.cobra` puts in ``uns["cobra"]``.
    - Without labels, ``obs["pseudo_cell_type"]`` and ``uns["pseudo_cell_type"]``.
    """
    where, settings, source = Keys.pick(locals()), CobraSettings.pick(locals()), Slot.of(layer)
    source.target(key_added)  # checks the name
    for name, count in {"n_comps": n_comps, "n_top_genes": 1 if n_top_genes is None else n_top_genes}.items():
        if not is_count(count):
            raise ValueError(f"{name}= must be a whole number of 1 or more, not {count!r}.")
    if n_top_genes and mask_var is not None:
        raise ValueError("Give mask_var= or n_top_genes=, not both.")
    with open_input(
        adata, source, "cobra", device, compute_bound=True, is_plain=where.is_plain(settings)
    ) as given:
        if adata.n_obs < 2:
            raise ValueError("A PCA needs at least two cells.")
        genes = None if n_top_genes else masked_genes(adata, mask_var)
        fit = fit_input(given, where, settings, also_used=["mask_var"])
        fit.announce()
        scores, loadings, record = _components(
            fit, _top_genes(fit, n_top_genes) if genes is None else genes, n_comps
        )
        record = fit_record(fit, where, source) | record | {"n_comps": n_comps, "n_top_genes": n_top_genes}
    if not inplace:
        return scores
    obs, uns = cluster_fields(fit)
    varm, uns = {key_added or "PCs_cobra": loadings}, uns | {key_added or "pca_cobra": record}
    if key_added == "X_pca":  # scanpy's functions look for the rest under these keys
        varm["PCs"], uns["pca"] = loadings, record
    annotate(adata, {"obs": obs, "obsm": {key_added or "X_pca_cobra": scores}, "varm": varm, "uns": uns})
    return None


def _top_genes(fit: Fit, count: int | None) -> NDArray[np.int64]:
    """Variable genes, chosen as for estimating types: on a sample of the cells, within batches."""
    n_genes, batch = fit.values.shape[1], fit.metadata.batch.codes
    if count is None and n_genes > ONE_PASS_GENES:
        count = VARIABLE_GENES  # all would take tens of passes, and these take one
        logger.info(f"No genes are marked highly_variable, so the PCA takes the top {count:,}.")
    if count is None or count >= n_genes:
        return np.arange(n_genes)
    cells = sample_cells(batch, rng := np.random.default_rng(fit.settings.rng))
    return variable_genes(fit.values.cells(cells), batch[cells], rng, count)


def _components(
    fit: Fit, genes: NDArray[np.int64], n_comps: int
) -> tuple[NDArray[Any], NDArray[Any], dict[str, Any]]:
    """The scores, the loadings of all genes, and the entries that scanpy records about a PCA."""
    backend, dtype, (n_cells, n_genes) = fit.values.backend, fit.values.dtype, fit.values.shape
    count = min(n_comps, len(genes), n_cells - 1)
    scores, components = corrected_components(
        fit.values.genes(genes), fit.correction.for_genes(genes, backend), count
    )
    loadings = np.zeros((n_genes, count), dtype)
    loadings[genes] = backend.to_host(components.loadings)
    record = {
        "variance": components.variances,
        "variance_ratio": components.variances / (components.total_variance or 1.0),
        # The loadings' zeros are the mask.
        "params": {"zero_center": True, "use_highly_variable": False, "mask_var": None},
    }
    return backend.to_host(backend.asarray(scores, dtype)), loadings, record
