"""Genes called at a false discovery rate of 0.05 where none differs, and the power where some do.

python -m bench.false_positives values           # tests of corrected values, as the condition gets more confounded
python -m bench.false_positives cost             # what the default loses to the published method with no batch effect
python -m bench.false_positives test [--file F]  # differential_expression, from a balanced design to a nested one
python -m bench.false_positives power --file F   # its test of donors against PyDESeq2's

A file holds counts, with the donors in obs["batch"], and obs["cell_type"].
"""

import argparse
import warnings
from functools import partial
from itertools import product
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

import cobra_gpu as cg
from bench.corrections import MATRICES, PUBLISHED, Task, log_counts, markdown
from bench.counts import deseq2


def relabelled(adata: ad.AnnData, share: float, seed: int) -> ad.AnnData:
    """Make up a condition: this share of cases in a random half of the batches, and of controls in the rest."""
    rng = np.random.default_rng([seed, 1])  # not the stream from which the correction draws its sample
    batch = pd.factorize(adata.obs["batch"], sort=True)[0]
    odds = np.where(rng.permutation(batch.max() + 1)[batch] % 2, 1 - share, share)
    adata.obs["condition"] = pd.Categorical(np.where(rng.random(adata.n_obs) < odds, "case", "control"))
    return adata


def thin(adata: ad.AnnData, side: np.ndarray, effects: np.ndarray, rng: np.random.Generator) -> None:
    """Give each gene a natural-log difference between the cells of a mask and the others, by dropping counts."""
    X, kept = sparse.csr_matrix(adata.X, copy=True), np.exp(np.minimum([-effects, effects], 0))
    X.data[:] = rng.binomial(X.data.astype(int), kept[np.repeat(side * 1, np.diff(X.indptr)), X.indices])
    X.eliminate_zeros()
    adata.X = X


def add_true_genes(adata: ad.AnnData, share: float, rng: np.random.Generator) -> None:
    """Make this share of the genes differ twofold between the conditions."""
    adata.var["is_de"] = is_de = rng.random(adata.n_vars) < share
    is_case = (adata.obs["condition"] == "case").to_numpy()
    thin(adata, is_case, rng.choice([-1, 1], adata.n_vars) * np.log(2) * is_de, rng)


def scanpy_test(values: Any, obs: pd.DataFrame, method: str) -> pd.DataFrame:
    """Cases against controls, in the order of the genes."""
    adata = ad.AnnData(values, obs[["condition"]])
    sc.tl.rank_genes_groups(
        adata, "condition", groups=["case"], reference="control", method=method, tie_correct=True
    )
    return sc.get.rank_genes_groups_df(adata, "case").set_index("names").loc[adata.var_names]


def disease_test(adata: ad.AnnData) -> pd.DataFrame:
    return cg.tl.differential_expression(
        adata, "condition", batch_key="batch", within="cell_type", reference="control"
    )


def values(seeds: range) -> None:
    """The paper's simulation 2 with no true gene: 2,000 cells and 1,000 genes."""
    rows = []
    for seed, share in product(seeds, (0.5, 0.3, 0.1)):
        adata = cg.datasets.case_control(2000, case_share=share, de_share=0, rng=seed)
        task, point = Task.of(adata, ("condition",)), {"case share": share}
        results = {name: MATRICES[name](task) for name in ("uncorrected", PUBLISHED, "COBRA")}
        results["corrected counts"] = log_counts(adata, label_key="cell_type", covariates="condition")
        for (name, result), method in product(results.items(), ("t-test", "wilcoxon")):
            called = np.sum(scanpy_test(result, adata.obs, method)["pvals_adj"] < 0.05)
            rows.append(point | {"test": f"{method}, {name}", "called": called})
        rows.append(
            point
            | {"test": "differential_expression", "called": np.sum(disease_test(adata)["pvals_adj"] < 0.05)}
        )
    markdown(pd.DataFrame(rows).pivot_table("called", "test", "case share", sort=False), digits=1)


def cost(seeds: range) -> None:
    """The case that favours the published estimator: a confounded design without any batch effect."""
    rows = []
    for seed, share in product(seeds, (0.3, 0.1, 0.01)):
        draw = partial(cg.datasets.case_control, case_share=share, batch_location=0, batch_scale=0, rng=seed)
        empty, full = draw(de_share=0), draw()
        is_case = full.obs["condition"] == "case"
        for name in (PUBLISHED, "COBRA"):
            null, test = (
                cg.metrics.t_test(MATRICES[name](Task.of(a, ("condition",))), is_case) for a in (empty, full)
            )
            auc = cg.metrics.de_scores(test, full.var["is_de"], full.var["log2_fold_change"]).auc
            rows.append(
                {
                    "case share": share,
                    "method": name,
                    "false genes": np.sum(null["q_value"] < 0.05),
                    "AUC": auc,
                }
            )
    markdown(pd.DataFrame(rows).groupby(["case share", "method"], sort=False).mean())


def test(adata: ad.AnnData | None, seeds: range) -> None:
    """Where no gene differs, the false discovery rate is the share of the comparisons that call any."""
    rows = []
    for seed in seeds:
        cells = adata or cg.datasets.atlas(4000, 1000, n_batches=12, n_types=3, density=0.2, rng=seed)
        for share in (0.5, 0.3, 0.1, 0.01, 0.0):
            table = disease_test(relabelled(cells, share, seed))
            for called in (table["pvals_adj"] < 0.05).groupby(table["cell_type"], observed=True).sum():
                point = {"case share": share, "replicate": table.attrs["replicate"]}
                rows.append(point | {"false discovery rate": called > 0, "false genes": called})
    grouped = pd.DataFrame(rows).groupby(["case share", "replicate"], sort=False)
    markdown(grouped.mean().assign(comparisons=grouped.size()))


def power(adata: ad.AnnData, seeds: range) -> None:
    rows = []
    for seed in seeds:
        cells = relabelled(adata.copy(), 0, seed)
        add_true_genes(cells, 0.1, np.random.default_rng(seed))
        for cell_type, ours in disease_test(cells).groupby("cell_type", observed=True):
            sums = sc.get.aggregate(cells[cells.obs["cell_type"] == cell_type], ["batch", "condition"], "sum")
            q_values = (
                ours.set_index("names")["pvals_adj"],
                deseq2(sums, "condition", "case", "control")["padj"],
            )
            for name, q in zip(("differential_expression", "PyDESeq2"), q_values, strict=True):
                called = cells.var["is_de"][q[cells.var_names] < 0.05]
                rate = (~called).sum() / max(len(called), 1)
                rows.append({"test": name, "true genes called": called.sum(), "false discovery rate": rate})
    markdown(pd.DataFrame(rows).groupby("test", sort=False).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["values", "cost", "test", "power"])
    parser.add_argument("--file", type=ad.read_h5ad)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "values": values,
        "cost": cost,
        "test": partial(test, arguments.file),
        "power": partial(power, arguments.file),
    }
    parts[arguments.part](range(arguments.seeds))
