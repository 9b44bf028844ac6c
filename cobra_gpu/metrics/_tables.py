"""The two tables of a comparison, from the principal components before and after."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.methods.metadata import cross
from cobra_gpu.metrics._embedding import ari, asw, batch_asw, pcr
from cobra_gpu.metrics._groups import NEIGHBOURS, Floats, Stage, members_of, neighbours
from cobra_gpu.metrics.labels import Labels, codes

CONTROLS = "variance that the controls predict"
SMALLEST_GROUP = 20
"""A silhouette takes the nearest other batch, and among tiny groups one is near by chance. With them, batch ASW
is higher for mixed batches than for separate ones."""


def score_table(
    before: Stage, after: Stage, labels: Labels, controls: Floats | None, seed: int
) -> pd.DataFrame:
    """A row for each score that these labels define. `controls` are the PCs of scPLS's control genes."""
    order, rng = np.arange(len(labels.batch)), np.random.default_rng(seed)
    stages = {"before": before, "after": after}
    unwanted = {name: _mixing(stage, labels, order) for name, stage in stages.items()}
    for members in members_of(cross(codes(labels.cell_type) + 1, labels.condition)):
        order[members] = rng.permutation(members)
    unwanted["mixed"] = _mixing(after, labels, order)
    biology = {name: _biology(stage.points, labels, seed) for name, stage in stages.items()}
    biology["after"]["neighbours kept within batches"] = _kept(
        before.points, after.points, codes(labels.batch)
    )
    if controls is not None:
        for name, stage in stages.items():
            unwanted[name][CONTROLS] = _predicted(stage.points, controls)
    table = pd.DataFrame({name: unwanted[name] | biology.get(name, {}) for name in unwanted}, dtype=float)
    table["better"] = np.where(table.index.isin(unwanted["after"]), "lower", "higher")
    return table.dropna(subset=["before", "after"], how="all")


def cell_type_table(before: Floats, after: Floats, labels: Labels) -> pd.DataFrame:
    """Each type's R² of the batches, adjusted: with many batches and few cells it is large by chance alone."""
    rows, types = {}, labels.cell_type.groupby(labels.cell_type, observed=True).indices
    for name, members in (types or {"all": np.arange(len(before))}).items():
        batch = labels.batch.iloc[members]
        n_cells, n_batches, shares = len(batch), batch.nunique(), np.full(2, np.nan)
        if 1 < n_batches < n_cells:
            unexplained = 1 - np.array([pcr(points[members], batch) for points in (before, after)])
            shares = np.maximum(1 - unexplained * (n_cells - 1) / (n_cells - n_batches), 0)
        rows[name] = (n_cells, n_batches, *shares)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["n_cells", "n_batches", "before", "after"])
    return table.rename_axis(labels.cell_type.name)


def _scored(cell_type: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The cells that have a label, or all of them if none has."""
    return cell_type >= min(int(cell_type.max()), 0)


def _mixing(stage: Stage, labels: Labels, order: NDArray[np.int64]) -> dict[str, float]:
    """The scores of batch mixing, with the cells' batches taken in this order."""
    points, batch, cell_type = stage.points, codes(labels.batch)[order], codes(labels.cell_type)
    if not labels.keys:
        return {}
    scores = {"batch PCR": pcr(points, batch)}
    if len(labels.keys) > 1:
        scores |= {f"{key.name} PCR alone": pcr(points, codes(key)[order]) for key in labels.keys}
    known = _scored(cell_type)
    within, group = " within types" if np.ptp(cell_type) else "", cross(batch, cell_type + 1)
    scores[f"batch PCR{within}"] = pcr(points[known], batch[known], cell_type[known])
    if (large := known & (np.bincount(group)[group] >= SMALLEST_GROUP)).any():
        scores[f"batch ASW{within}"] = batch_asw(
            points[large], batch[large], cell_type[large], max_cells=len(points)
        )
    if len(points) > NEIGHBOURS:
        scores["neighbours in the same batch"] = float(np.mean(batch[stage.nearest] == batch[:, None]))
    return scores


def _biology(points: Floats, labels: Labels, seed: int) -> dict[str, float]:
    cell_type, all_cells = codes(labels.cell_type), max(len(points), 2)
    known = _scored(cell_type)
    points, cell_type = points[known], cell_type[known]
    return {
        "cell type ASW": asw(points, cell_type, max_cells=all_cells),
        "cell type ARI": ari(points, cell_type, max_cells=all_cells, rng=seed),
    } | {f"{c.name} PCR within types": pcr(points, codes(c)[known], cell_type) for c in labels.covariates}


def _kept(before: Floats, after: Floats, batch: NDArray[np.int64]) -> float:
    """The share of each cell's nearest neighbours within its own batch that are still the nearest."""
    kept = [
        (neighbours(before[cells])[:, :, None] == neighbours(after[cells])[:, None, :]).any(axis=2)
        for cells in members_of(batch)
        if len(cells) > 2 * NEIGHBOURS
    ]
    return float(np.concatenate(kept).mean()) if kept else np.nan


def _predicted(points: Floats, predictors: Floats) -> float:
    """The share of the variance that a regression explains. Both are centred."""
    fitted = predictors @ np.linalg.lstsq(predictors, points)[0]
    return float(np.sum(fitted**2) / (np.sum(points**2) or np.nan))
