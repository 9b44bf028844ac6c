"""How well corrected counts mix the batches and keep the types, beside the projection and ComBat-seq.

python -m bench.counts_mixing FILE.h5ad[:BATCH_COLUMN] ... [--methods NAME ...]

A file holds counts, with obs["cell_type"] and by default obs["batch"]. ComBat-seq needs inmoose.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score, silhouette_samples
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

import cobra_gpu as cg
from bench.corrections import markdown

MOST_CELLS, MOST_GENES = 4000, 2000


def read(name: str) -> ad.AnnData:
    """A sample of the cells, without spike-ins, and with the genes to score in var["highly_variable"]."""
    path, _, key = name.partition(":")
    adata = ad.read_h5ad(path)
    cells = np.random.default_rng(0).choice(adata.n_obs, min(adata.n_obs, MOST_CELLS), replace=False)
    adata = adata[np.sort(cells), ~np.asarray(adata.var.get("is_ercc", np.zeros(adata.n_vars, bool)))].copy()
    adata.obs["batch"], adata.var["highly_variable"] = adata.obs[key or "batch"], True
    if adata.n_vars > MOST_GENES:
        logs = ad.AnnData(logarithms(adata.X), adata.obs)
        sc.pp.highly_variable_genes(logs, n_top_genes=MOST_GENES, batch_key="batch")
        adata.var["highly_variable"] = logs.var["highly_variable"].to_numpy()
    return adata


def logarithms(counts: sparse.spmatrix) -> sparse.csr_matrix:
    adata = ad.AnnData(sparse.csr_matrix(counts, dtype="float32", copy=True))
    sc.pp.normalize_total(adata, target_sum=1e4)
    return adata.X.log1p()


def uncorrected(adata: ad.AnnData) -> np.ndarray:
    return logarithms(adata.X)[:, adata.var["highly_variable"].to_numpy()].toarray()


def projection(adata: ad.AnnData, label_key: str | None = None) -> np.ndarray:
    return cg.correct(uncorrected(adata), adata.obs["batch"], label_key and adata.obs[label_key])


def counts(adata: ad.AnnData, label_key: str | None = None) -> np.ndarray:
    drawn = cg.pp.corrected_counts(adata, "batch", label_key=label_key, inplace=False)
    return uncorrected(ad.AnnData(drawn, var=adata.var))


def combat_seq(adata: ad.AnnData, label_key: str | None = None) -> np.ndarray:
    """It is slow, so the genes that are not scored go in as one, which keeps the library sizes."""
    from inmoose.pycombat import pycombat_seq

    scored, X = adata.var["highly_variable"].to_numpy(), np.rint(adata.X.toarray()).astype(int)
    table = np.column_stack([X[:, scored], X[:, ~scored].sum(axis=1)]).T
    kept = label_key and pd.DataFrame({"type": adata.obs[label_key].astype(str).to_numpy()})
    result = pycombat_seq(table, adata.obs["batch"].cat.codes.tolist(), covar_mod=kept)
    return logarithms(np.asarray(result).T)[:, :-1].toarray()


METHODS: dict[str, Callable[[ad.AnnData], np.ndarray]] = {"uncorrected": uncorrected}
for method in projection, counts, combat_seq:
    METHODS |= {
        method.__name__: method,
        f"labelled_{method.__name__}": partial(method, label_key="cell_type"),
    }


def score(values: np.ndarray, batch: np.ndarray, cell_type: np.ndarray) -> float:
    """scIB's weighting of 0.6 for biology and 0.4 for mixing within the types, on 30 principal components."""
    left, lengths, _ = randomized_svd(np.float32(values - values.mean(axis=0)), 30, n_iter=4, random_state=0)
    points, sizes, mixing = np.float64(left * lengths), np.bincount(cell_type), []
    clusterings = [KMeans(len(sizes), n_init=3, random_state=seed).fit_predict(points) for seed in range(3)]
    purity = np.bincount(cell_type, _share_alike(points, cell_type, 15)) / sizes
    biology = [
        np.mean([adjusted_rand_score(cell_type, each) for each in clusterings]),
        np.mean([normalized_mutual_info_score(cell_type, each) for each in clusterings]),
        (silhouette_samples(points, cell_type).mean() + 1) / 2,
        purity[sizes >= 15].mean(),
    ]
    for level in np.flatnonzero(sizes >= 20):
        own, batches = points[cell_type == level], batch[cell_type == level]
        if np.ptp(batches):
            expected = 1 - np.sum((np.bincount(batches) / len(batches)) ** 2)
            mixing.append(1 - np.abs(silhouette_samples(own, batches)).mean())
            mixing.append(min(1, (1 - _share_alike(own, batches, 10).mean()) / expected))
    return float(0.6 * np.mean(biology) + 0.4 * np.mean(mixing))


def _share_alike(points: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The share of each point's nearest neighbours that have its label."""
    nearest = NearestNeighbors(n_neighbors=count).fit(points).kneighbors(return_distance=False)
    return np.mean(labels[nearest] == labels[:, None], axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    arguments, rows = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for name in arguments.files:
        adata = read(name)
        labels = [pd.factorize(adata.obs[key])[0] for key in ("batch", "cell_type")]
        rows[Path(name).name] = {each: score(METHODS[each](adata), *labels) for each in arguments.methods}
    table = pd.DataFrame(rows)
    markdown(table.assign(mean=table.mean(axis=1)).T)
