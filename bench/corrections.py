"""COBRA and its peers behind one signature, for the benchmarks that compare results instead of times."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import cobra_gpu as cg


@dataclass(frozen=True)
class Task:
    """Log-normalised values, and what a method may be told about the cells."""

    values: np.ndarray
    batch: pd.Series
    cell_type: pd.Series
    covariates: pd.DataFrame

    @classmethod
    def of(cls, adata: ad.AnnData, covariates: tuple[str, ...] = ()) -> "Task":
        values = cg.pp.normalize(adata, "batch", method="log", inplace=False).toarray()
        return cls(values, adata.obs["batch"], adata.obs["cell_type"], adata.obs[list(covariates)])

    def biology(self, labels: bool) -> np.ndarray:
        """Indicator columns for what is to be kept, without an intercept."""
        kept = self.covariates.assign(cell_type=self.cell_type) if labels else self.covariates
        columns = [pd.get_dummies(kept[name], drop_first=True) for name in kept]
        return np.column_stack([np.empty((len(kept), 0)), *columns]).astype(float)


def limma(task: Task, *, labels: bool = True) -> np.ndarray:
    """As `removeBatchEffect`: fit ``~ biology + batch``, and subtract the batch part.

    The biology is fitted first, so a batch effect that it makes redundant is zero, as in limma's pivoting.
    """
    biology = np.column_stack([np.ones(len(task.batch)), task.biology(labels)])
    indicators = pd.get_dummies(task.batch).to_numpy(float)
    batch = indicators[:, :-1] - indicators[:, -1:]
    unexplained = batch - biology @ np.linalg.lstsq(biology, batch)[0]
    inverse = np.linalg.pinv(np.where(np.abs(unexplained) > 1e-9, unexplained, 0), rtol=1e-9)
    return task.values - (batch @ (inverse @ task.values)).astype(np.float32)


def combat(task: Task, *, labels: bool = True) -> np.ndarray:
    """scanpy's. Covariates go in as numbers, since its own coding of a factor is rank deficient."""
    import scanpy as sc

    kept = pd.DataFrame(task.biology(labels), index=task.batch.index).add_prefix("kept_")
    varies, result = task.values.std(axis=0) > 0, task.values.copy()
    adata = ad.AnnData(task.values[:, varies].astype(float), obs=kept.assign(batch=task.batch))
    with np.errstate(all="ignore"):
        sc.pp.combat(adata, "batch", covariates=list(kept) or None)
    result[:, varies] = adata.X
    return result


def cobra(task: Task, *, labels: bool = True, orthogonalize: bool = False) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the designs are confounded on purpose
        cell_type = task.cell_type if labels else None
        return cg.correct(task.values, task.batch, cell_type, task.covariates, orthogonalize=orthogonalize)


def log_counts(adata: ad.AnnData, batch_key: str = "batch", **design: Any) -> Any:
    """The log-normalised corrected counts, sparse."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        drawn = ad.AnnData(
            cg.pp.corrected_counts(adata, batch_key, inplace=False, **design), adata.obs[[batch_key]]
        )
    return cg.pp.normalize(drawn, batch_key, method="log", inplace=False)


def components(values: np.ndarray, count: int = 50) -> np.ndarray:
    return PCA(count, svd_solver="randomized", random_state=0).fit_transform(values)


def harmony(task: Task, count: int = 50, **options: float) -> np.ndarray:
    """Corrected principal components. Harmony gives no genes, so it has no part in the tests of genes."""
    import harmonypy

    batches = pd.DataFrame({"batch": task.batch})
    return np.asarray(
        harmonypy.run_harmony(
            components(task.values, count), batches, "batch", verbose=False, **options
        ).Z_corr
    )


PUBLISHED = "COBRA as published"
MATRICES = {
    "uncorrected": lambda task: task.values,
    "limma-style": limma,
    "ComBat": combat,
    "COBRA": cobra,
    PUBLISHED: partial(cobra, orthogonalize=True),
}


def markdown(table: pd.DataFrame, digits: int = 3) -> None:
    """Print a table as the documentation has it."""

    def line(cells: Any) -> str:
        texts = [
            f"{cell:.{digits}f}".replace("nan", "") if isinstance(cell, float) else str(cell)
            for cell in cells
        ]
        return f"| {' | '.join(texts)} |"

    labels = table.index.to_frame().astype(str)
    print(line([*(name or "" for name in table.index.names), *map(str, table.columns)]))
    print("|---" * (labels.shape[1] + table.shape[1]) + "|")
    for names, cells in zip(labels.itertuples(index=False), table.itertuples(index=False), strict=True):
        print(line([*names, *cells]))
    print(flush=True)
