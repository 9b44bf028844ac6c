"""Genes called at a false discovery rate of 0.05 where none differs, as the condition gets more confounded.

python -m bench.false_positives null             # simulated: three types, two batches
python -m bench.false_positives null --file F    # real counts with obs "batch" and "cell_type"
python -m bench.false_positives warning          # where the damage starts, and where the warning does
python -m bench.false_positives cost             # what orthogonalize=False loses where batches have no effect
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product

import anndata as ad
import numpy as np
import pandas as pd
from scipy import stats

import cobra_gpu as cg
from bench.corrections import Task, cobra, limma, markdown

CASE_SHARES = (0.5, 0.45, 0.3, 0.1, 0.01, 0.001, 0.0)
METHODS = {
    "uncorrected": lambda task: task.values,
    "limma-style": limma,
    "COBRA": cobra,
    "COBRA, pseudo": partial(cobra, labels=False),
    "within": partial(cobra, orthogonalize=False),
    "within, pseudo": partial(cobra, labels=False, orthogonalize=False),
}


def by_t_test(values: np.ndarray, is_case: np.ndarray, batch: np.ndarray | None = None) -> int:
    return np.sum(cg.metrics.t_test(values, is_case, batch)["q_value"] < 0.05)


def by_wilcoxon(values: np.ndarray, is_case: np.ndarray, batch: np.ndarray) -> int:
    values = values[:, np.ptp(values, axis=0) > 0].astype(
        float
    )  # SciPy sums the ranks in the input's precision
    p_values = stats.mannwhitneyu(values[is_case], values[~is_case], method="asymptotic").pvalue
    return np.sum(stats.false_discovery_control(p_values) < 0.05)


def by_t_test_within_batches(values: np.ndarray, is_case: np.ndarray, batch: np.ndarray) -> float:
    comparable = pd.Series(is_case).groupby(batch).nunique().max() == 2
    return by_t_test(values, is_case, batch) if comparable else np.nan


TESTS = {
    "t-test": lambda values, is_case, batch: by_t_test(values, is_case),
    "Wilcoxon": by_wilcoxon,
    "t-test with the batch in the model": by_t_test_within_batches,
}


def simulated(share: float, seed: int) -> ad.AnnData:
    return cg.datasets.case_control(6000, case_share=share, de_share=0, n_types=3, rng=seed)


def relabelled(adata: ad.AnnData, share: float, seed: int) -> ad.AnnData:
    """Real cells with a made-up condition: this share of cases in every other batch, and of controls in the rest."""
    rng = np.random.default_rng([seed, 1])  # not the stream from which the correction draws its sample
    odds = np.where(pd.factorize(adata.obs["batch"], sort=True)[0] % 2, 1 - share, share)
    adata.obs["condition"] = np.where(rng.random(adata.n_obs) < odds, "case", "control")
    return adata


def null(draw: Callable[[float, int], ad.AnnData], shares: tuple[float, ...], seeds: range) -> None:
    """The mean count over the seeds and the true cell types, each of which is tested alone."""
    rows = []
    for seed, share in product(seeds, shares):
        task = Task.of(draw(share, seed), ("condition",))
        is_case, batch = (task.covariates["condition"] == "case").to_numpy(), task.batch.to_numpy()
        for name, correct in METHODS.items():
            values = correct(task)
            for cells in task.cell_type.groupby(task.cell_type, observed=True).indices.values():
                counts = {test: TESTS[test](values[cells], is_case[cells], batch[cells]) for test in TESTS}
                rows.append({"case share": share, "method": name} | counts)
    for test in TESTS:
        print(f"{test}, of {task.values.shape[1]:,} genes\n")
        markdown(pd.DataFrame(rows).pivot_table(test, "case share", "method", sort=False), digits=0)


def warning(seeds: range) -> None:
    """False genes by t-test after the default correction, with a weak batch effect and with a strong one."""
    rows = []
    for seed, n_cells, share, location in product(
        seeds, (500, 5000), (0.5, 0.49, 0.48, 0.47, 0.46, 0.44, 0.42, 0.4), (0.1, 0.5)
    ):
        adata = cg.datasets.case_control(
            n_cells, case_share=share, batch_location=location, de_share=0, rng=seed
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            cg.pp.cobra(adata, "batch", label_key="cell_type", covariates="condition")
        false, warned = (
            by_t_test(adata.X, adata.obs["condition"] == "case"),
            bool(adata.uns["cobra"]["warnings"]),
        )
        rows.append({"cells": n_cells, "case share": share, f"location {location}": false, "warned": warned})
    table = pd.DataFrame(rows).groupby(["cells", "case share"], sort=False).mean()
    markdown(table.assign(warned=table.pop("warned").map({0: "no", 1: "yes"})), digits=0)


def cost(seeds: range) -> None:
    """The case that favours the published estimator: a confounded design without any batch effect."""
    rows = []
    for seed, share in product(seeds, (0.3, 0.1, 0.01)):
        draw = partial(cg.datasets.case_control, case_share=share, batch_location=0, batch_scale=0, rng=seed)
        empty, full = draw(de_share=0), draw()
        is_case = full.obs["condition"] == "case"
        for name in ("COBRA", "within"):
            false = by_t_test(METHODS[name](Task.of(empty, ("condition",))), is_case)
            test = cg.metrics.t_test(METHODS[name](Task.of(full, ("condition",))), is_case)
            auc = cg.metrics.de_scores(test, full.var["is_de"], full.var["log2_fold_change"]).auc
            rows.append({"case share": share, "method": name, "false genes": false, "AUC": auc})
    markdown(pd.DataFrame(rows).groupby(["case share", "method"], sort=False).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["null", "warning", "cost"])
    parser.add_argument("--file")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.part != "null":
        {"warning": warning, "cost": cost}[arguments.part](range(arguments.seeds))
    elif arguments.file:
        null(partial(relabelled, ad.read_h5ad(arguments.file)), CASE_SHARES[:4], range(arguments.seeds))
    else:
        null(simulated, CASE_SHARES, range(arguments.seeds))
