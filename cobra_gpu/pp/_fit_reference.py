"""`pp.fit_reference`."""

from collections.abc import Sequence
from contextlib import suppress

from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.methods.cobra.settings import ClusterCount, CobraSettings, FlavorName, PcCount, Unlabeled
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.normalization import (
    Normalize,
    target_of,
)
from cobra_gpu.methods.pipeline.estimator import Cobra
from cobra_gpu.methods.settings import Seed
from cobra_gpu.pp._fitting import Keys, fit_input
from cobra_gpu.pp.correction import reference_of
from cobra_gpu.slots import (
    GeneMask,
    Slot,
    counts_slot,
    open_input,
)


def fit_reference(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    label_key: str | None = None,
    covariates: str | Sequence[str] = (),
    normalize: Normalize = "auto",
    size_factors: str | Column | None = None,
    layer: str | None = None,
    mask_var: GeneMask = None,
    orthogonalize: bool = False,
    keep_singletons: bool = True,
    reference: str | int | None = None,
    unlabeled_category: Unlabeled = None,
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    device: Device = "auto",
    rng: Seed = 0,
) -> Cobra:
    """Fit COBRA to a reference, for `pp.map_query`. Nothing in `adata` changes.

    Parameters
    ----------
    layer
        The layer to read. The default is "counts" where it exists, and otherwise `X`. If `X` holds logarithms of
        counts, it is read, so that a query gets the scale that `pp.cobra` gives the reference.
    mask_var
        The genes from which a query's types are predicted. The default is as in `pp.cobra`.

    The other parameters are those of `pp.cobra`.

    Returns
    -------
    A fitted `Cobra`, which also remembers the normalisation, the genes' names and each type's clusters.
    """
    where, settings = Keys.pick(locals()), CobraSettings.pick(locals())
    source = counts_slot(adata, layer)
    if layer is None and normalize == "auto" and size_factors is None and x_is_logged(adata, device):
        source = Slot()
    with open_input(
        adata, source, "cobra", device, compute_bound=True, is_plain=where.is_plain(settings)
    ) as given:
        fit = fit_input(given, where, settings, also_used=["mask_var"])
        fit.announce()
        return reference_of(fit, adata, where)


def x_is_logged(adata: AnnData, device: Device) -> bool:
    """Whether `pp.cobra` would read logarithms of counts. A query must then get the same scale, whatever it is."""
    with suppress(ValueError), open_input(adata, Slot(), "cobra", device, is_plain=True) as given:
        return target_of(given.matrix) is not None
    return False
