"""Query mapping: give a model an atlas of its corrected cells, and map unlabelled cells onto it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.effects import Correction
from cobra_gpu.methods.cobra.tables import NOVEL
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.normalization import TARGET_SUM, are_unscaled_logarithms, target_of
from cobra_gpu.methods.pipeline.fit import Fit
from cobra_gpu.methods.pipeline.model import Model
from cobra_gpu.methods.pseudo.space import sample_cells, variable_genes
from cobra_gpu.methods.transfer.atlas import Atlas
from cobra_gpu.methods.transfer.predict import Prediction, predict


def reference_model(
    fit: Fit, gene_names: list[str], genes: NDArray[np.int64] | None, *, has_size_factors: bool
) -> Model:
    """A model with an atlas on these `genes`, and with the normalisation that a query's counts must get."""
    model = replace(Model.of(fit, np.array(gene_names, object)), atlas=_atlas(fit, genes))
    if fit.settings.normalize == "paper" or (target := target_of(fit.values)) is None:
        return model
    if fit.settings.normalize == "log":
        return replace(model, whole_library=not has_size_factors and target < 0.99 * TARGET_SUM)
    if are_unscaled_logarithms(fit.values):  # no library size would put a query's counts on their scale
        return model
    return replace(model, settings=replace(model.settings, normalize="log"), target_sum=target)


def _atlas(fit: Fit, genes: NDArray[np.int64] | None) -> Atlas:
    """The atlas of a sample of the labelled cells. Without `genes`, variable ones are chosen."""
    labels = fit.metadata.anchors or fit.metadata.cell_type
    assert labels is not None
    rng, (labelled,) = np.random.default_rng(fit.settings.rng), np.nonzero(labels.codes >= 0)
    cells = labelled[sample_cells(labels.codes[labelled], rng)]
    backend = fit.values.backend
    with backend.iterating():
        if genes is None:
            genes = variable_genes(fit.values.cells(cells), fit.metadata.batch.take(cells).codes, rng)
        corrected = fit.correction.for_genes(genes, backend).apply(fit.values.genes(genes))
        return Atlas.of(corrected.cells(cells), labels.take(cells), genes, rng)


def map_cells(
    values: Matrix, metadata: Metadata, model: Model, columns: NDArray[np.int64]
) -> tuple[Correction, Prediction | None]:
    """The cells' correction and, with an atlas, their types. The matrix holds these `columns` of the fitted genes."""
    model.require_scale(values)
    if model.atlas is None:
        return model.mapping(values, metadata, columns), None
    positions = np.full(model.n_genes, -1)
    positions[columns] = np.arange(len(columns))
    rng = np.random.default_rng(model.settings.rng)
    prediction = predict(values, metadata.batch.codes, model.atlas.for_columns(positions), rng)
    if model.soft:
        return model.soft.mapping(values, metadata, columns, rng, prediction.is_novel), prediction
    names, codes = np.append(model.atlas.types, NOVEL), np.where(prediction.is_novel, -1, prediction.types)
    codes %= len(names)
    if (given := metadata.cell_type or metadata.anchors) is not None and model.labels is None:
        codes = np.where(given.codes < 0, codes, len(names) + given.codes)
        names = np.append(names, given.levels)
    distinct = Factor.of("cell_type", names)
    types = replace(distinct, codes=distinct.codes[codes]).take(slice(None))
    correction = model.projection.for_genes(columns).mapping(
        values, replace(metadata, cell_type=types, anchors=None), model.settings, offset_others=True
    )
    return correction, prediction
