"""Query mapping against symphonypy: ``python -m bench.mapping FOLDER`` for accuracy, and without it for speed.

FOLDER holds the public data sets. Each batch is left out in turn. For the flags, each of its types with ten cells
or more is also left out of the reference.
"""

import logging
import sys
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import symphonypy
from sklearn.metrics import roc_auc_score

import cobra_gpu as cg
from bench.harness import Row, best_of, counts, show

TASKS = {  # all but mixology were seen while the method was developed
    "pancreas": ("pancreas_5tech", "batch"),
    "kang_donors": ("kang_ifnb", "batch"),
    "pbmc": ("pbmc_10x_chemistries", "batch"),
    "lung_tumour": ("lung_tumour_dc", "batch"),
    "kang_runs": ("kang_ifnb", "condition"),
    "two_species": ("pancreas_two_species", "batch"),
    "mixology": ("mixology_3protocols", "batch"),
}


def logarithms(adata: ad.AnnData) -> ad.AnnData:
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def symphony_reference(adata: ad.AnnData, key: str) -> ad.AnnData:
    """As in symphonypy's tutorial. Harmony also runs on one batch, for its clusters."""
    adata = logarithms(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars), batch_key=key, subset=True)
    adata.var["highly_variable"] = True
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, n_comps=30, zero_center=False)
    symphonypy.pp.harmony_integrate(adata, key=key)
    return adata


def symphony_labels(query: ad.AnnData, reference: ad.AnnData, key: str) -> pd.Series:
    query = logarithms(query)
    symphonypy.tl.map_embedding(query, reference, key=key)
    symphonypy.tl.transfer_labels_kNN(query, reference, "cell_type", query_labels="found", n_neighbors=10)
    return query.obs["found"].astype(str)


def mapped(query: ad.AnnData, reference: ad.AnnData, key: str) -> pd.DataFrame:
    model = cg.pp.fit_reference(reference, key, label_key="cell_type", normalize="log")
    return cg.pp.map_query(query, model, key, inplace=False).obs


def accuracy(path: Path, key: str) -> dict[str, float]:
    adata, rows = ad.read_h5ad(path), []
    for batch in adata.obs[key].unique():
        query, reference = (adata[(adata.obs[key] == batch) == side].copy() for side in (True, False))
        truth, found = query.obs["cell_type"].astype(str), mapped(query, reference, key)
        peer = symphony_labels(query, symphony_reference(reference, key), key)
        rows.append(
            {
                "accuracy": np.mean(found["predicted_cell_type"].astype(str) == truth),
                "symphonypy": np.mean(peer == truth),
                "known flagged": np.mean(found["novelty"] > 1),
            }
        )
        sizes = truth.value_counts()
        for name in sizes.index[sizes.between(10, len(truth) - 1)]:
            found, is_new = mapped(query, reference[reference.obs["cell_type"] != name], key), truth == name
            rows.append(
                {
                    "new flagged": np.mean(found["novelty"][is_new] > 1),
                    "AUC of novelty": roc_auc_score(is_new, found["novelty"]),
                    "AUC of confidence": roc_auc_score(is_new, -found["prediction_confidence"]),
                }
            )
    return dict(pd.DataFrame(rows).mean())


def speed() -> Row:
    adata = counts(120_000, 2000)
    reference, query = adata[:20_000].copy(), adata[20_000:].copy()
    model, peer = (
        cg.pp.fit_reference(reference, "batch", label_key="cell_type"),
        symphony_reference(reference, "batch"),
    )
    ours = best_of(lambda: cg.pp.map_query(ad.AnnData(query.X, query.obs, query.var), model, "batch"), 2)
    theirs = best_of(lambda: symphony_labels(query, peer, "batch"), 1, warm_up=False)
    return Row("`pp.map_query`, 100,000 x 2,000", ours, "symphonypy", theirs, 0.5)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if len(sys.argv) == 1:
        show([speed()])
    for task in sys.argv[2:] or TASKS if len(sys.argv) > 1 else ():
        scores = accuracy(Path(sys.argv[1], f"{TASKS[task][0]}.h5ad"), TASKS[task][1])
        print(task, *(f"{name} {value:.3f}" for name, value in scores.items()), sep=" | ", flush=True)
