"""Whether corrected counts remove false genes and keep the biology, on real counts with "batch" and "cell_type".

python -m bench.counts_quality null FILE       # a made-up condition, and a batch effect added by thinning
python -m bench.counts_quality biology FILE [--batch KEY] [--gene CD3D] [--type Mono]
"""

import argparse
import warnings
from itertools import product

import anndata as ad
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import cobra_gpu as cg
from bench.corrections import log_counts, markdown
from bench.false_positives import add_true_genes, relabelled, scanpy_test, thin

FEWEST_CELLS = 20  # in fewer, one side can be a single cell, and Student's test then calls a single count


def with_effects(adata: ad.AnnData, share: float, seed: int, de_share: float) -> ad.AnnData:
    """The commonest type's cells, in two random batches between which a typical gene differs twofold."""
    rng = np.random.default_rng([seed, 2])
    adata = adata[adata.obs["cell_type"] == adata.obs["cell_type"].mode()[0]].copy()
    adata.obs["batch"] = second = rng.random(adata.n_obs) < 0.5
    thin(adata, second, rng.normal(0, 0.7, adata.n_vars), rng)
    add_true_genes(relabelled(adata, share, seed), de_share, rng)
    return adata


def null(adata: ad.AnnData, seeds: range) -> None:
    rows, design = [], {"label_key": "cell_type", "covariates": "condition"}
    for seed, share, de_share in product(seeds, (0.5, 0.3, 0.1), (0, 0.1)):
        cells = with_effects(adata, share, seed, de_share)
        results = {
            "uncorrected": cg.pp.normalize(cells, "batch", inplace=False),
            "projection": cg.pp.cobra(cells, "batch", inplace=False, **design),
            "corrected counts": log_counts(cells, **design),
        }
        for name, values in results.items():
            test, point = scanpy_test(values, cells.obs, "wilcoxon"), {"case share": share, "values": name}
            if de_share:
                rows.append(point | {"AUC": roc_auc_score(cells.var["is_de"], test["scores"].abs())})
            else:
                rows.append(point | {"false genes": np.sum(test["pvals_adj"] < 0.05)})
    print(f"Wilcoxon's test of {cells.n_obs:,} cells x {cells.n_vars:,} genes\n")
    markdown(pd.DataFrame(rows).groupby(["case share", "values"], sort=False).mean())


def biology(adata: ad.AnnData, batch_key: str, gene: str, cell_type: str) -> None:
    types, rows = adata.obs["cell_type"], {}
    chosen, halves = types.str.contains(cell_type).to_numpy(), adata.copy()
    halves.obs[batch_key] = np.random.default_rng(0).integers(2, size=adata.n_obs)
    for name, label_key in {"labelled": "cell_type", "label-free": None}.items():
        counts = cg.pp.corrected_counts(adata, batch_key, label_key=label_key, inplace=False)
        same = cg.pp.corrected_counts(halves, batch_key, label_key=label_key, inplace=False)
        values, called = log_counts(adata, batch_key, label_key=label_key), 0
        for level in types.value_counts().loc[lambda sizes: sizes >= FEWEST_CELLS].index:
            cells = (types == level).to_numpy()
            test = cg.metrics.t_test(values[cells], adata.obs[batch_key].cat.codes[cells] % 2)
            called += np.sum((test["q_value"] < 0.05) & (adata.X[cells].getnnz(axis=0) == 0))
        rows[name] = {
            "genes called in a type with no counts of them": int(called),
            f"% of {cell_type} with {gene}": 100
            * counts[chosen, adata.var_names.get_loc(gene)].nnz
            / chosen.sum(),
            "stored values, times the input's": counts.nnz / adata.X.nnz,
            "% of counts unchanged in two random batches": 100
            * np.mean(same[adata.X.nonzero()] == adata.X.data),
        }
    print(f"Measured: {gene} in {100 * adata[chosen, gene].X.nnz / chosen.sum():.1f}% of {cell_type}\n")
    markdown(pd.DataFrame(rows), digits=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["null", "biology"])
    parser.add_argument("file")
    parser.add_argument("--batch", default="batch")
    parser.add_argument("--gene", default="CD3D")
    parser.add_argument("--type", default="Mono")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.part == "null":
        null(ad.read_h5ad(arguments.file), range(arguments.seeds))
    else:
        biology(ad.read_h5ad(arguments.file), arguments.batch, arguments.gene, arguments.type)
