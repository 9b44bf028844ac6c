"""The two tables of a comparison, from the principal components before and after."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from cobra_gpu.methods.metadata import cross
from cobra_gpu.metrics._embedding import ari, asw, batch_asw, members_of, pcr
from cobra_gpu.metrics._record import Labels

NEIGHBOURS = 15
SMALLEST_GROUP = 20
"""A silhouette takes the nearest other batch, and among tiny groups one is near by chance. With them, batch ASW
is higher for mixed batches than for separate ones."""


def score_table(before: NDArray[Any], after: NDArray[Any], labels: Labels, seed: int) -> pd.DataFrame:
    """A score that is undefined for these labels has no row."""
    batch, cell_type = _codes(labels.batch), _codes(labels.cell_type)
    shuffled, rng = batch.copy(), np.random.default_rng(seed)
    for members in members_of(cross(cell_type, *map(_codes, labels.covariates))):
        shuffled[members] = rng.permutation(batch[members])
    mixing = {
        "before": _mixing(before, batch, cell_type),
        "after": _mixing(after, batch, cell_type),
        "mixed": _mixing(after, shuffled, cell_type),
    }
    biology = {"before": _biology(before, labels, seed), "after": _biology(after, labels, seed)}
    parts = pd.DataFrame(mixing).assign(better="lower"), pd.DataFrame(biology).assign(better="higher")
    return pd.concat(parts).dropna(subset=["before", "after"], how="all")


def _mixing(points: NDArray[Any], batch: NDArray[np.int64], cell_type: NDArray[np.int64]) -> dict[str, float]:
    within, group = " within types" if np.ptp(cell_type) else "", cross(batch, cell_type)
    scores = {"batch PCR": pcr(points, batch), f"batch PCR{within}": pcr(points, batch, cell_type)}
    if (large := np.bincount(group)[group] >= SMALLEST_GROUP).any():
        scores[f"batch ASW{within}"] = batch_asw(
            points[large], batch[large], cell_type[large], max_cells=len(points)
        )
    if len(points) > NEIGHBOURS:
        nearest = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(points).kneighbors(return_distance=False)
        scores["neighbours in the same batch"] = float(np.mean(batch[nearest] == batch[:, None]))
    return scores


def _codes(column: pd.Series) -> NDArray[np.int64]:
    return column.cat.codes.to_numpy(np.int64)


def _biology(points: NDArray[Any], labels: Labels, seed: int) -> dict[str, float]:
    all_cells = max(len(points), 2)
    return {
        "cell type ASW": asw(points, labels.cell_type, max_cells=all_cells),
        "cell type ARI": ari(points, labels.cell_type, max_cells=all_cells, rng=seed),
    } | {f"{c.name} PCR within types": pcr(points, c, labels.cell_type) for c in labels.covariates}


def cell_type_table(before: NDArray[Any], after: NDArray[Any], labels: Labels) -> pd.DataFrame:
    """Adjusted R², since with many batches and few cells the plain one is large by chance alone."""
    rows = {}
    for name, members in labels.cell_type.groupby(labels.cell_type, observed=True).indices.items():
        batch = labels.batch.iloc[members]
        n_cells, n_batches, shares = len(batch), batch.nunique(), np.full(2, np.nan)
        if 1 < n_batches < n_cells:
            unexplained = 1 - np.array([pcr(points[members], batch) for points in (before, after)])
            shares = np.maximum(1 - unexplained * (n_cells - 1) / (n_cells - n_batches), 0)
        rows[name] = (n_cells, n_batches, *shares)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["n_cells", "n_batches", "before", "after"])
    return table.rename_axis(labels.cell_type.name)
