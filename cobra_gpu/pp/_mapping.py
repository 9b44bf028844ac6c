"""`pp.fit_reference` and `pp.map_query`."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, concat
from numpy.typing import NDArray

from cobra_gpu import __version__
from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.settings import ClusterCount, CobraSettings, FlavorName, PcCount, Unlabeled
from cobra_gpu.methods.cobra.tables import NOVEL
from cobra_gpu.methods.columns import Column, Factor
from cobra_gpu.methods.messages import listing, logger, warn
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.normalization import (
    TARGET_SUM,
    Library,
    Normalize,
    normalize,
    sampled_kind,
    target_of,
)
from cobra_gpu.methods.pipeline.estimator import Cobra
from cobra_gpu.methods.pipeline.genes import positions
from cobra_gpu.methods.pipeline.model import Model
from cobra_gpu.methods.pipeline.query import atlas_of, map_cells
from cobra_gpu.methods.settings import Seed
from cobra_gpu.methods.transfer.predict import Prediction
from cobra_gpu.pp._fitting import Keys, fit_input
from cobra_gpu.slots import (
    GeneMask,
    Output,
    Slot,
    column,
    counts_slot,
    keys,
    masked_genes,
    open_input,
    read_library,
)

MOST_MISSING = 0.25  # of the genes from which types are predicted
OTHER_GENES = "counts_of_other_genes"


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
    if layer is None and normalize == "auto" and size_factors is None and _x_is_logged(adata, device):
        source = Slot()
    with open_input(
        adata, source, "cobra", device, compute_bound=True, is_plain=where.is_plain(settings)
    ) as given:
        fit = fit_input(given, where, settings, also_used=["mask_var"])
        fit.announce()
        model = Model.of(fit, np.array(list(map(str, adata.var_names)), object))
        labels = fit.metadata.anchors or fit.metadata.cell_type
        assert labels is not None
        model = replace(model, atlas=atlas_of(fit, labels, masked_genes(adata, mask_var)))
        if fit.settings.normalize != "paper" and (target := target_of(fit.values)) is not None:
            if fit.settings.normalize == "none":
                model = replace(model, settings=replace(model.settings, normalize="log"), target_sum=target)
            elif size_factors is None:
                model = replace(model, whole_library=target < 0.99 * TARGET_SUM)
    return Cobra.of(model, device)


def _x_is_logged(adata: AnnData, device: Device) -> bool:
    """Whether `pp.cobra` would read logarithms of counts. A query must then get the same scale, whatever it is."""
    with suppress(ValueError), open_input(adata, Slot(), "cobra", device, is_plain=True) as given:
        return target_of(given.matrix) is not None
    return False


def map_query(
    query: AnnData,
    model: Cobra,
    batch_key: str | Sequence[str] | None = None,
    *,
    label_key: str | None = None,
    size_factors: str | Column | None = None,
    layer: str | None = None,
    key_added: str | None = None,
    keep_raw: bool = True,
    device: Device = "auto",
    inplace: bool = True,
) -> AnnData | None:
    """Correct new batches onto a reference, and predict their cells' types. The model does not change.

    Genes are matched by name, and counts are normalised as the reference's were. A cell that is unlike all of the
    reference's types is flagged, and is moved only by its batch's offset.

    Parameters
    ----------
    query
        The new cells. Its `obs` needs the covariates that the model preserves, under the same names.
    model
        From `pp.fit_reference`, or from `Cobra.load`.
    batch_key
        The column or columns with the query's batches. None takes it as one batch.
    label_key
        A column with the types of some or all cells, which the correction then uses instead of the predicted ones.
    layer
        The layer to read. The default is "counts" where it exists, and otherwise `X`.
    key_added
        A layer for the result, instead of `X`.
    size_factors, keep_raw, device
        As in `pp.cobra`.
    inplace
        False returns a mapped copy.

    Returns
    -------
    With `inplace`, None. It drops the genes that the reference lacks, and sets

    - `X`, ``layers["counts"]`` and `raw`, as `pp.cobra` does.
    - ``obs["predicted_cell_type"]``: one of the reference's types, or "unknown" for a flagged cell.
    - ``obs["prediction_confidence"]``, from 0 to 1, and ``obs["novelty"]``, which is above 1 for a flagged cell.
    - ``obsm["counts_of_other_genes"]``: the values of any genes that were dropped, as they were read. Those of `X`
      and the layers, where they differ, go to ``obsm["X_of_other_genes"]`` and the like.
    - ``uns["cobra_query"]``: the arguments, ``n_flagged``, and the names of the ``missing_genes`` and ``other_genes``.
    """
    if not isinstance(model, Cobra):
        raise TypeError(
            f"model must be a Cobra, from pp.fit_reference or Cobra.load, not {type(model).__name__}."
        )
    fitted, source = model.model, counts_slot(query, layer)
    source.read(query)  # checks that it is there
    is_shared, columns, missing = _match_genes(query, fitted)
    metadata, adata = _read_metadata(query, fitted, batch_key, label_key), query
    library = _library(query, source, fitted, size_factors, device)
    if not (inplace and is_shared.all()):
        adata = _shared_part(query, source, is_shared)

    with open_input(adata, source, "cobra", device, compute_bound=True) as given:
        given.matrix.require_room()
        output = Output(given, Slot().target(key_added), True, keep_raw)
        normalized = normalize(given.matrix, metadata.batch, _request(given.matrix, fitted), library)
        values = output.hold(normalized.values, normalized=normalized.sizes is not None)
        mapped = map_cells(values, metadata, fitted, columns)
        obs = (
            {}
            if mapped.prediction is None or fitted.atlas is None
            else _predictions(mapped.prediction, fitted.atlas.types)
        )
        earlier = query.uns.get("cobra_query", {}).get("other_genes", ()) if OTHER_GENES in query.obsm else ()
        record = Keys(batch_key or [], label_key, size_factors=size_factors).record() | {
            "version": __version__,
            "source": str(source),
            "target": str(output.target),
            "normalize": normalized.method,
            "n_flagged": int(np.sum(obs.get("novelty", 0) > 1)),
            "missing_genes": missing,
            "other_genes": [*map(str, earlier), *map(str, query.var_names[~is_shared])],
        }
        output.deliver(mapped.correction.apply(values), {"obs": obs, "uns": {"cobra_query": record}})
    if record["n_flagged"]:
        logger.info(
            f"{record['n_flagged']:,} cells are unlike the reference's types, and are labelled {NOVEL!r}."
        )
    if not inplace:
        return adata
    if adata is not query:
        with warnings.catch_warnings(action="ignore"):  # about duplicate names, reported already
            query._init_as_actual(adata)
    return None


def _library(query: AnnData, source: Slot, model: Model, size_factors: Any, device: Device) -> Library:
    """The library sizes count the fitted genes, or all genes, as the reference's did."""
    with source.open(query, device) as matrix:
        library = replace(read_library(query, matrix, size_factors), target_sum=model.target_sum)
    if not model.whole_library:
        return replace(library, whole=None)
    if library.whole is None:
        totals = np.zeros(query.n_obs)
        for slot in (source, Slot("obsm", OTHER_GENES)):
            if slot.exists(query):
                with slot.open(query, device) as part:
                    totals += part.backend.to_host(part.survey().totals)
        library = replace(library, whole=totals, origin="all its genes")
    return replace(library, most_held=1.0)


def _request(matrix: Matrix, model: Model) -> Normalize:
    """The reference's normalisation for counts. Logarithms are used as given, if they are on its scale."""
    if model.settings.normalize != "log" or sampled_kind(matrix) not in ("logarithms", "negative values"):
        return model.settings.normalize
    least = 0 if model.whole_library else 1 / 3
    if (target := target_of(matrix)) and not least < target / model.target_sum < 3:
        raise ValueError(
            f"The query holds logarithms of counts that were scaled to about {target:,.0f} a cell, and the "
            f"reference's were scaled to {model.target_sum:,.0f}. Give its counts, with layer=."
        )
    return "none"


def _match_genes(query: AnnData, model: Model) -> tuple[NDArray[np.bool_], NDArray[np.int64], list[str]]:
    """The mask of the query's genes that were fitted, their fitted positions, and the names of the others."""
    if model.gene_names is None:
        raise ValueError(
            "The model has no gene names to match. Fit it with pp.fit_reference, or with genes=."
        )
    names, fitted = (pd.Index(list(map(str, each))) for each in (query.var_names, model.gene_names))
    is_shared, is_missing = names.isin(fitted), ~fitted.isin(names)
    if not names.equals(fitted) and len(twice := names[is_shared & names.duplicated()]):
        raise ValueError(
            f"The query has several genes named {listing(map(repr, twice))}, which cannot be matched."
        )
    needed = is_missing if model.atlas is None else is_missing[model.atlas.genes]
    if needed.mean() > MOST_MISSING:
        raise ValueError(
            f"The query lacks {needed.sum():,} of the {len(needed):,} genes that the mapping rests on, and may lack "
            f"{MOST_MISSING:.0%}. It has names such as {listing(map(repr, names[:3]))}, and lacks "
            f"{listing(map(repr, fitted[is_missing][:3]))}."
        )
    if is_missing.any():
        some = listing(map(repr, fitted[is_missing]), 3)
        warn([f"The query lacks {is_missing.sum():,} of the reference's {len(fitted):,} genes: {some}."])
    if not is_shared.all():
        logger.info(
            f"{np.sum(~is_shared):,} genes that the reference lacks are moved to obsm[{OTHER_GENES!r}]."
        )
    return (
        is_shared,
        np.arange(len(fitted))[positions([*names[is_shared]], [*fitted])],
        list(fitted[is_missing]),
    )


def _read_metadata(query: AnnData, model: Model, batch_key: Any, label_key: str | None) -> Metadata:
    if lacking := [name for name in model.covariates if name not in query.obs.columns]:
        raise KeyError(
            f"The model preserves {listing(map(repr, lacking))}, so the query's obs needs that too."
        )
    batches, covariates = (
        {key: column(query.obs, key) for key in each} for each in (keys(batch_key), model.covariates)
    )
    labels = None if label_key is None else column(query.obs, label_key)
    one_batch = {"batch": np.zeros(query.n_obs, np.int8)}
    return Metadata.of(
        query.shape, batches or one_batch, labels, covariates, model.settings.unlabeled, model.covariates
    ).require_groups()


def _shared_part(query: AnnData, source: Slot, is_shared: NDArray[np.bool_]) -> AnnData:
    """A copy with the reference's genes. The others' values move to `obsm`, so that no counts are lost."""
    with warnings.catch_warnings(action="ignore"):
        whole = query.to_memory() if query.isbacked else query
        part = whole[:, is_shared].copy()
    if is_shared.all():
        return part
    slots = {
        f"{slot.key or 'X'}_of_other_genes": slot
        for slot in (Slot(), *(Slot("layers", k) for k in whole.layers if k))
    }
    kept: list[Any] = []
    for key, slot in [(OTHER_GENES, source), *slots.items()]:
        if slot.exists(whole) and not any(slot.read(whole) is each for each in kept):
            kept.append(slot.read(whole))
            key = f"layer_{key}" if key == OTHER_GENES and slot != source else key
            dropped = [
                AnnData(each)
                for each in (part.obsm.get(key), kept[-1][:, np.flatnonzero(~is_shared)])
                if each is not None
            ]
            part.obsm[key] = concat(dropped, axis=1, index_unique="-").X if len(dropped) > 1 else dropped[0].X
    return part


def _predictions(prediction: Prediction, types: NDArray[Any]) -> dict[str, Any]:
    names = Factor.of("type", np.append(types, NOVEL))
    codes = names.codes[np.where(prediction.is_novel, -1, prediction.types)]
    labels = pd.Categorical.from_codes(codes, pd.Index(names.levels, dtype=object))
    return {
        "predicted_cell_type": labels.remove_unused_categories(),
        "prediction_confidence": prediction.confidence,
        "novelty": prediction.novelty,
    }
