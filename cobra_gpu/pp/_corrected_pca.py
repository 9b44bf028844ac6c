"""`pp.corrected_pca`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu.backend import Device
from cobra_gpu.methods import normalization
from cobra_gpu.methods.cobra.components import corrected_components
from cobra_gpu.methods.messages import report
from cobra_gpu.methods.pseudo.options import ClusterCount, FlavorName, Options, PcCount
from cobra_gpu.pp._cobra_request import Fit, Request
from cobra_gpu.pp._pseudo import Clustering
from cobra_gpu.slots import Slot, annotate, keys, masked_genes


def corrected_pca(
    adata: AnnData,
    batch_key: str,
    *,
    label_key: str | None = None,
    n_comps: int = 50,
    covariates: str | Sequence[str] = (),
    normalize: normalization.Request = "auto",
    layer: str | None = None,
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
) -> NDArray[Any] | None:
    """The exact PCA of the matrix that `pp.cobra` would give, without ever forming it. `X` is left as it is.

    Parameters
    ----------
    n_comps
        The number of components. Data with too few cells or genes for it gets as many as it has.
    mask_var
        The genes of the PCA: a boolean column of `var`, or a mask. The default is "highly_variable" where it
        exists, and otherwise all. Library sizes count every gene.
    key_added
        One key for `obsm`, `varm` and `uns`, instead of those below.
    inplace
        False returns the scores and writes nothing.

    The other parameters are those of `pp.cobra`.

    Returns
    -------
    With `inplace`, None. It sets, on the host,

    - ``obsm["X_pca_cobra"]``: the scores, for ``sc.pp.neighbors(adata, use_rep="X_pca_cobra")``.
    - ``varm["PCs_cobra"]``: the loadings, zero outside the mask. Each one's largest entry is positive.
    - ``uns["pca_cobra"]``: ``variance``, ``variance_ratio``, and all that `pp.cobra` puts in ``uns["cobra"]``.
    - Without labels, ``obs["pseudo_cell_type"]`` and ``uns["pseudo_cell_type"]``.
    """
    source, clustering = Slot.of(layer), Clustering(Options(flavor, n_clusters, n_pcs), use_rep)
    design = batch_key, label_key, keys(covariates), normalize, mask_var, orthogonalize, keep_singletons
    source.target(key_added)  # checks the name
    require_components(n_comps)
    with source.open(adata, device, compute_bound=True) as matrix:
        genes = masked_genes(adata, mask_var)
        fit = Request(*design, rng, clustering).fit(adata, source, matrix)
        report(fit.record["warnings"], fit.correction.n_singletons)
        fields = pca_fields(fit, genes, n_comps, key_added)
    if not inplace:
        return next(iter(fields["obsm"].values()))
    annotate(adata, fields)
    return None


def require_components(n_comps: Any) -> None:
    if not isinstance(n_comps, Integral) or n_comps < 1:
        raise ValueError(f"n_comps must be a whole number of 1 or more, not {n_comps!r}.")


def pca_fields(
    fit: Fit, genes: NDArray[Any] | None, n_comps: int, key_added: str | None = None
) -> dict[str, dict[str, Any]]:
    """The entries that `corrected_pca` writes, for these positions of genes or for all."""
    backend, dtype, (n_cells, n_genes) = fit.values.backend, fit.values.dtype, fit.values.shape
    if n_cells < 2:
        raise ValueError("A PCA needs at least two cells.")
    genes = np.arange(n_genes) if genes is None else genes
    effects = backend.xp.take(fit.correction.effects, backend.asarray(genes), axis=2)
    count = min(n_comps, len(genes), n_cells - 1)
    scores, components = corrected_components(
        fit.values.genes(genes), replace(fit.correction, effects=effects), count
    )
    loadings = np.zeros((n_genes, count), dtype)
    loadings[genes] = backend.to_host(components.loadings)
    ratio = components.variances / (components.total_variance or 1.0)
    record = fit.record | {"variance": components.variances, "variance_ratio": ratio}
    return {
        "obs": fit.obs,
        "obsm": {key_added or "X_pca_cobra": backend.to_host(backend.asarray(scores, dtype))},
        "varm": {key_added or "PCs_cobra": loadings},
        "uns": fit.uns | {key_added or "pca_cobra": record},
    }
