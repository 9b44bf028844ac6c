"""Query mapping: give a model an atlas of its corrected cells, and map unlabelled cells onto it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.effects import Correction
from cobra_gpu.methods.cobra.tables import NOVEL
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pipeline.fit import Fit
from cobra_gpu.methods.pipeline.model import Model
from cobra_gpu.methods.pseudo.space import sample_cells, variable_genes
from cobra_gpu.methods.transfer.atlas import Atlas
from cobra_gpu.methods.transfer.predict import Prediction, predict


@dataclass(frozen=True)
class Mapped:
    correction: Correction
    prediction: Prediction | None
    """None for a model without an atlas."""


def atlas_of(fit: Fit, labels: Factor, genes: NDArray[np.int64] | None) -> Atlas:
    """From a sample of the labelled cells. Without `genes`, variable ones are chosen."""
    rng, (labelled,) = np.random.default_rng(fit.settings.rng), np.nonzero(labels.codes >= 0)
    cells = labelled[sample_cells(labels.codes[labelled], rng)]
    backend = fit.values.backend
    with backend.iterating():
        if genes is None:
            genes = variable_genes(fit.values.cells(cells), fit.metadata.batch.take(cells).codes, rng)
        corrected = fit.correction.for_genes(genes, backend).apply(fit.values.genes(genes))
        return Atlas.of(corrected.cells(cells), labels.take(cells), genes, rng)


def map_cells(values: Matrix, metadata: Metadata, model: Model, columns: NDArray[np.int64]) -> Mapped:
    """Predict the cells' types, and correct their batches. The matrix holds these `columns` of the fitted genes."""
    model.require_scale(values)
    if model.atlas is None:
        return Mapped(model.mapping(values, metadata, columns), None)
    positions = np.full(model.n_genes, -1)
    positions[columns] = np.arange(len(columns))
    rng = np.random.default_rng(model.settings.rng)
    prediction = predict(values, metadata.batch.codes, model.atlas.for_columns(positions), rng)
    if model.soft:
        return Mapped(model.soft.mapping(values, metadata, columns, rng, prediction.is_novel), prediction)
    names, codes = np.append(model.atlas.types, NOVEL), np.where(prediction.is_novel, -1, prediction.types)
    codes %= len(names)
    if (given := metadata.cell_type or metadata.anchors) is not None and model.labels is None:
        names, codes = (
            np.append(names, given.levels),
            np.where(given.codes < 0, codes, len(names) + given.codes),
        )
    distinct = Factor.of("cell_type", names)
    types = replace(distinct, codes=distinct.codes[codes]).take(slice(None))
    correction = model.projection.for_genes(columns).mapping(
        values, replace(metadata, cell_type=types, anchors=None), model.settings, offset_others=True
    )
    return Mapped(correction, prediction)
