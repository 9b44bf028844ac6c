"""scib-metrics' scores on real data, for methods that are given the cell types and for those that are not.

python -m bench.integration FILE.h5ad[:BATCH_COLUMN] ...

Each file has counts or logarithms in X, and obs "batch" and "cell_type". Needs `pip install scib-metrics`.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import scib_metrics
from scib_metrics.nearest_neighbors import NeighborsResults
from sklearn.neighbors import NearestNeighbors

from bench.corrections import Task, cobra, combat, components, harmony, limma, markdown

N_COMPONENTS = 30
LABEL_FREE = {
    "uncorrected": lambda task: task.values,
    "ComBat": partial(combat, labels=False),
    "COBRA": partial(cobra, labels=False),
}
LABELLED = {"limma-style": limma, "ComBat": combat, "COBRA": cobra}


def prepare(path: str, batch_key: str = "batch") -> Task:
    """Log-normalise, and keep 2,000 variable genes."""
    adata = ad.read_h5ad(path)
    if "is_ercc" in adata.var:
        adata = adata[:, ~adata.var["is_ercc"]].copy()
    if adata.X.max() > 20:
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    if adata.n_vars > 2000:
        sc.pp.highly_variable_genes(adata, n_top_genes=2000, batch_key=batch_key, subset=True)
    return Task(adata.X.toarray(), adata.obs[batch_key], adata.obs["cell_type"], adata.obs[[]])


def neighbours(scores: np.ndarray, count: int) -> NeighborsResults:
    distances, indices = NearestNeighbors(n_neighbors=count).fit(scores).kneighbors(scores)
    return NeighborsResults(indices=indices, distances=distances)


def score(scores: np.ndarray, uncorrected: np.ndarray, task: Task) -> dict[str, float]:
    """The scores of scib-metrics' Benchmarker, weighted as there, less kBET and isolated labels."""
    batch, labels = pd.factorize(task.batch)[0], pd.factorize(task.cell_type)[0]
    wide = neighbours(scores, 90)
    clusters = scib_metrics.nmi_ari_cluster_labels_kmeans(scores, labels)
    biology = {
        "K-means NMI": clusters["nmi"],
        "K-means ARI": clusters["ari"],
        "label silhouette": scib_metrics.silhouette_label(scores, labels),
        "cLISI": scib_metrics.clisi_knn(wide, labels),
    }
    mixing = {
        "BRAS": scib_metrics.bras(scores, labels, batch),
        "iLISI": scib_metrics.ilisi_knn(wide, batch),
        "graph connectivity": scib_metrics.graph_connectivity(neighbours(scores, 15), labels),
        "PCR comparison": scib_metrics.pcr_comparison(uncorrected, scores, batch, categorical=True),
    }
    total = 0.6 * np.mean(list(biology.values())) + 0.4 * np.mean(list(mixing.values()))
    return {name: float(value) for name, value in ({"total": total} | biology | mixing).items()}


def evaluate(source: str) -> pd.DataFrame:
    path, _, batch_key = source.partition(".h5ad:")
    task = prepare(f"{path}.h5ad", batch_key) if batch_key else prepare(path)
    embeddings = {("label-free", name): components(f(task), N_COMPONENTS) for name, f in LABEL_FREE.items()}
    embeddings["label-free", "Harmony"] = harmony(task, N_COMPONENTS)
    embeddings |= {("labelled", name): components(f(task), N_COMPONENTS) for name, f in LABELLED.items()}
    data = Path(path).stem + (f" by {batch_key}" if batch_key else "")
    return pd.DataFrame(
        {"data": data, "given": given, "method": name}
        | score(scores, embeddings["label-free", "uncorrected"], task)
        for (given, name), scores in embeddings.items()
    )


def show(table: pd.DataFrame) -> None:
    for given, rows in table.groupby("given", sort=False):
        totals = rows.pivot_table("total", "data", "method", sort=False)
        means = rows.groupby("method", sort=False).mean(numeric_only=True).T
        print(f"{given}\n")
        markdown(pd.concat([totals, means.rename(index="mean {}".format)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+")
    warnings.simplefilter("ignore")
    show(pd.concat(map(evaluate, parser.parse_args().files)))
