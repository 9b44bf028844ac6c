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
import scanpy as sc
from scipy import sparse
from sklearn.metrics import roc_auc_score

import cobra_gpu as cg
from bench.corrections import markdown
from bench.false_positives import relabelled


def thinned(
    X: sparse.csr_matrix, groups: np.ndarray, kept: np.ndarray, rng: np.random.Generator
) -> sparse.csr_matrix:
    """Keep each count with the chance ``kept[group, gene]``."""
    X = X.copy()
    X.data[:] = rng.binomial(X.data.astype(int), kept[np.repeat(groups, np.diff(X.indptr)), X.indices])
    X.eliminate_zeros()
    return X


def with_effects(adata: ad.AnnData, share: float, seed: int, de_share: float = 0) -> ad.AnnData:
    """The commonest type's cells, in two random batches in which each gene keeps about half of its counts or all."""
    rng = np.random.default_rng([seed, 2])
    adata = adata[adata.obs["cell_type"] == adata.obs["cell_type"].mode()[0]].copy()
    adata.obs["batch"] = batch = rng.integers(2, size=adata.n_obs)
    is_case = (relabelled(adata, share, seed).obs["condition"] == "case").to_numpy()
    adata.var["is_de"] = rng.random(adata.n_vars) < de_share
    for groups, effect in (
        (batch, rng.normal(0, 0.7, adata.n_vars)),
        (is_case * 1, rng.choice([-0.7, 0.7], adata.n_vars) * adata.var["is_de"]),
    ):
        adata.X = thinned(adata.X, groups, np.exp(np.minimum([effect, -effect], 0)), rng)
    return adata


def wilcoxon(values: sparse.csr_matrix | np.ndarray, obs: pd.DataFrame) -> pd.DataFrame:
    adata = ad.AnnData(values, obs[["condition"]].astype("category"))
    sc.tl.rank_genes_groups(
        adata, "condition", groups=["case"], reference="control", method="wilcoxon", tie_correct=True
    )
    return sc.get.rank_genes_groups_df(adata, "case").set_index("names").loc[adata.var_names]


def logs(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    return sc.pp.log1p(sc.pp.normalize_total(ad.AnnData(counts), target_sum=1e4, inplace=False)["X"])


def results(adata: ad.AnnData, batch_key: str = "batch", **design: str) -> dict:
    return {
        "uncorrected": logs(adata.X),
        "projection": cg.pp.cobra(adata, batch_key, inplace=False, **design),
        "corrected counts": logs(cg.pp.corrected_counts(adata, batch_key, inplace=False, **design)),
    }


def null(adata: ad.AnnData, seeds: range) -> None:
    rows = []
    for seed, share, de_share in product(seeds, (0.5, 0.3, 0.1), (0, 0.1)):
        cells = with_effects(adata, share, seed, de_share)
        for name, values in results(cells, label_key="cell_type", covariates="condition").items():
            test = wilcoxon(values, cells.obs)
            score = (
                {"AUC": roc_auc_score(cells.var["is_de"], test["scores"].abs().fillna(0))}
                if de_share
                else {"false genes": np.sum(test["pvals_adj"] < 0.05)}
            )
            rows.append({"case share": share, "values": name} | score)
    print(f"Wilcoxon's test of {cells.n_obs:,} cells x {cells.n_vars:,} genes\n")
    markdown(pd.DataFrame(rows).groupby(["case share", "values"], sort=False).mean())


def biology(adata: ad.AnnData, batch_key: str, gene: str, cell_type: str) -> None:
    types, rows = adata.obs["cell_type"], {}
    chosen, halves = types.str.contains(cell_type).to_numpy(), adata.copy()
    halves.obs[batch_key] = np.random.default_rng(0).integers(2, size=adata.n_obs)
    for name, label_key in {"labelled": "cell_type", "label-free": None}.items():
        counts = cg.pp.corrected_counts(adata, batch_key, label_key=label_key, inplace=False)
        same = cg.pp.corrected_counts(halves, batch_key, label_key=label_key, inplace=False)
        values, called = logs(counts), 0
        for level in types.unique():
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
