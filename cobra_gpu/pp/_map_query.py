"""`pp.map_query`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu import __version__
from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.tables import NOVEL
from cobra_gpu.methods.columns import Column, Factor
from cobra_gpu.methods.messages import listing, logger
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.normalization import (
    Library,
    Normalize,
    normalize,
    sampled_kind,
    target_of,
)
from cobra_gpu.methods.pipeline.estimator import Cobra
from cobra_gpu.methods.pipeline.model import Model
from cobra_gpu.methods.pipeline.query import map_cells
from cobra_gpu.methods.transfer.predict import Prediction
from cobra_gpu.pp._fit_reference import x_is_logged
from cobra_gpu.pp._fitting import Keys
from cobra_gpu.pp._query_genes import OTHER_GENES, match_genes, shared_part
from cobra_gpu.slots import (
    Output,
    Slot,
    column,
    counts_slot,
    obs_columns,
    open_input,
    read_library,
)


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
    reference's types is flagged, and is moved only by its batch's offset. If many genes that the reference expresses
    throughout are zero in all of a batch, as after an outer join, the zero genes count as missing, with a warning.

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
        The layer to read. The default is "counts" where it exists, and otherwise `X`. A model that cannot
        normalise counts reads `X` if that holds their logarithms.
    key_added
        A layer for the result, instead of `X`.
    size_factors, keep_raw, device
        As in `pp.cobra`.
    inplace
        False returns a mapped copy.

    Returns
    -------
    With `inplace`, None. It drops the genes that the reference lacks or that count as missing, and sets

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
    needs_logarithms = fitted.settings.normalize == "none" and not fitted.takes_counts
    if layer is None and needs_logarithms and x_is_logged(query, device):
        source = Slot()
    with source.open(query, device) as matrix:
        metadata, adata = _read_metadata(query, fitted, batch_key, label_key), query
        is_shared, columns, missing = match_genes(matrix, metadata.batch, fitted)
    library = _library(query, source, fitted, size_factors, device)
    if not (inplace and is_shared.all()):
        adata = shared_part(query, source, is_shared)

    with open_input(adata, source, "cobra", device, compute_bound=True) as given:
        given.matrix.require_room()
        output = Output(given, Slot().target(key_added), True, keep_raw)
        normalized = normalize(given.matrix, metadata.batch, _request(given.matrix, fitted), library)
        values = output.hold(normalized.values, normalized=normalized.sizes is not None)
        correction, prediction = map_cells(values, metadata, fitted, columns)
        obs = _predictions(prediction, fitted.atlas.types) if prediction and fitted.atlas else {}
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
        output.deliver(correction.apply(values), {"obs": obs, "uns": {"cobra_query": record}})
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


def _read_metadata(query: AnnData, model: Model, batch_key: Any, label_key: str | None) -> Metadata:
    if lacking := [name for name in model.covariates if name not in query.obs.columns]:
        raise KeyError(
            f"The model preserves {listing(map(repr, lacking))}, so the query's obs needs that too."
        )
    batches, covariates = obs_columns(query, batch_key), obs_columns(query, model.covariates)
    labels = None if label_key is None else column(query.obs, label_key)
    one_batch = {"batch": np.zeros(query.n_obs, np.int8)}
    return Metadata.of(
        query.shape, batches or one_batch, labels, covariates, model.settings.unlabeled, model.covariates
    ).require_groups()


def _predictions(prediction: Prediction, types: NDArray[Any]) -> dict[str, Any]:
    names = Factor.of("type", np.append(types, NOVEL))
    codes = names.codes[np.where(prediction.is_novel, -1, prediction.types)]
    labels = pd.Categorical.from_codes(codes, pd.Index(names.levels, dtype=object))
    return {
        "predicted_cell_type": labels.remove_unused_categories(),
        "prediction_confidence": prediction.confidence,
        "novelty": prediction.novelty,
    }
