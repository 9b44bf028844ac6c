"""The work of `pp.cobra` and `pp.fit_reference`. The command line gets both results from one fit here."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from anndata import AnnData

from cobra_gpu.backend import Array
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.pipeline.estimator import Cobra
from cobra_gpu.methods.pipeline.fit import Fit
from cobra_gpu.methods.pipeline.query import reference_model
from cobra_gpu.pp._fitting import Keys, cluster_fields, fit_input, fit_record
from cobra_gpu.slots import Output, Slot, masked_genes, open_input


def correct_slot(
    adata: AnnData, options: Mapping[str, Any], *, with_reference: bool = False
) -> tuple[Array, Cobra | None]:
    """Run `pp.cobra` with these arguments. Return its result and, if asked, the same fit as a reference."""
    where, settings = Keys.pick(options), CobraSettings.pick(options)
    source, is_slow = Slot.of(options["layer"], options["obsm"]), with_reference or where.label_key is None
    with open_input(
        adata, source, "cobra", settings.device, compute_bound=is_slow, is_plain=where.is_plain(settings)
    ) as given:
        given.matrix.require_room()
        output = Output(given, source.target(options["key_added"]), options["inplace"], options["keep_raw"])
        matrix = None if output.keep_raw else given.matrix.into_result()
        fit = fit_input(given, where, settings, matrix=matrix, also_used=["mask_var"] * with_reference)
        fit = replace(fit, values=output.hold(fit.values, normalized=fit.library_sizes is not None))
        fit.announce()
        reference = reference_of(fit, adata, where) if with_reference else None
        obs, uns = cluster_fields(fit)
        uns["cobra"] = fit_record(fit, where, source) | {"target": str(output.target)}
        return output.deliver(fit.correction.apply(fit.values), {"obs": obs, "uns": uns}), reference


def reference_of(fit: Fit, adata: AnnData, where: Keys) -> Cobra:
    """The fit as an estimator that `pp.map_query` takes."""
    genes, names = masked_genes(adata, where.mask_var), list(map(str, adata.var_names))
    model = reference_model(fit, names, genes, has_size_factors=where.size_factors is not None)
    return Cobra.of(model, fit.settings.device)
