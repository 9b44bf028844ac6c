"""`pp.corrected_counts`."""

from collections.abc import Sequence
from dataclasses import replace

from anndata import AnnData

from cobra_gpu.backend import Array, Device
from cobra_gpu.methods.cobra.settings import ClusterCount, CobraSettings, FlavorName, PcCount, Unlabeled
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.counts import correction
from cobra_gpu.methods.counts.marks import has_marks, marks
from cobra_gpu.methods.settings import Seed
from cobra_gpu.pp._fitting import Keys, cluster_fields, fit_input, fit_record
from cobra_gpu.slots import COUNTS, GeneMask, Input, annotate, counts_slot, drawn_slots, measured_kind

DEFAULT_LAYER = "corrected_counts"


def corrected_counts(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    label_key: str | None = None,
    covariates: str | Sequence[str] = (),
    size_factors: str | Column | None = None,
    layer: str | None = None,
    mask_var: GeneMask = None,
    key_added: str = DEFAULT_LAYER,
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
) -> Array:
    """Remove cell-type-specific batch effects from counts, and keep them whole and sparse.

    Where a batch has too many counts of a gene, some are dropped at random. Where it has too few, counts are drawn
    and added. The result is for plots, marker rankings and tools that want counts. For p-values, use
    `cobra_gpu.tl.differential_expression`, which tests the measured counts.

    Parameters
    ----------
    adata, batch_key, label_key, covariates, size_factors
        As in `pp.cobra`.
    layer
        Where the counts are. By default ``layers["counts"]`` if it exists, and otherwise `X`. They are not changed.
        Fractional counts are rounded at random in the result, and logarithms are refused.
    key_added
        The layer for the result.
    orthogonalize, keep_singletons, reference, unlabeled_category, mask_var, flavor, n_clusters, n_pcs, use_rep, device
        As in `pp.cobra`.
    rng
        The seed of the draws, and for estimating types. One seed gives the same integers on every device and route.
    inplace
        False returns the corrected counts and writes nothing.

    Returns
    -------
    With `inplace`, None. It sets

    - ``layers[key_added]``: a sparse matrix of whole numbers, where the input was. For Dask input it is lazy.
    - ``uns["cobra_counts"]``: as ``uns["cobra"]``, with every layer that this call has written under ``targets``.
      By its ``marks``, later calls tell a copy of the result from the measured counts.
    - ``obs["pseudo_cell_type"]`` and ``uns["pseudo_cell_type"]``, if types were estimated.
    """
    where, source = Keys.pick(locals()), counts_slot(adata, layer)
    settings, target = replace(CobraSettings.pick(locals()), normalize="log"), source.target(key_added or "")
    with source.open(adata, device, compute_bound=label_key is None) as counts:
        drawn = drawn_slots(adata)
        is_copy = has_marks(counts, adata.uns.get("cobra_counts", {}).get("marks", {}))
        if (kind := "corrected counts" if is_copy else measured_kind(adata, source, counts)) != "counts":
            raise ValueError(
                f"{source} holds {kind}, but this call needs the measured counts: name them with layer=."
            )
        is_ours = str(target) in drawn or key_added == DEFAULT_LAYER
        if inplace and (target in (source, COUNTS) or (target.exists(adata) and not is_ours)):
            raise ValueError(
                f"The result must not take the place of {target}. Name a new layer with key_added=."
            )
        fit = fit_input(Input(adata, source, counts, "corrected_counts", None), where, settings)
        fit.announce()
        corrected = correction.corrected_counts(counts, fit)
        if not inplace:
            return corrected.collect()
        changes, result = marks(counts, corrected), corrected.collect()
    obs, uns = cluster_fields(fit)
    uns["cobra_counts"] = fit_record(fit, where, source) | {
        "target": str(target),
        "targets": sorted({*drawn, str(target)}),
        "marks": changes,
    }
    annotate(adata, {"layers": {target.key: result}, "obs": obs, "uns": uns})
    return None
