"""The COBRA paper's simulations, against no correction, a limma-style fit, ComBat and Harmony.

python -m bench.simulations {cell-types,case-control,case-control-mixing,trajectory} [--seeds N]
"""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse.csgraph import dijkstra
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import cobra_gpu as cg
from bench.corrections import MATRICES, PUBLISHED, Task, cobra, components, harmony, log_counts, markdown

CASE_SHARES = (0.1, 0.3, 0.5)
BATCH_LOCATIONS = (0.1, 0.5, 1.5)
AS_T_TEST = {"scores": "t", "logfoldchanges": "log2_fold_change", "pvals_adj": "q_value"}
LABEL_FREE = {"COBRA, pseudo-cell types": partial(cobra, labels=False)}


def embeddings(task: Task, methods: dict) -> Iterator[tuple[str, np.ndarray]]:
    for name, correct in methods.items():
        yield name, components(correct(task))
    yield "Harmony", harmony(task)
    # Simulated batches lie so far apart that Harmony's default clusters never span two of them.
    yield "Harmony, sigma=0.3", harmony(task, sigma=0.3)


def means(rows: list[dict], *keys: str) -> pd.DataFrame:
    return pd.DataFrame(rows).groupby(list(keys), sort=False).mean()


def cell_types(seeds: range) -> None:
    """Simulation 1: a slight batch effect in one type, a strong one in another, and a type in one batch."""
    rows, agreement = [], []
    for seed in seeds:
        adata = cg.datasets.cell_types(rng=seed)
        task = Task.of(adata)
        cg.pp.pseudo_cell_types(adata, "batch")
        agreement.append(adjusted_rand_score(task.cell_type, adata.obs["pseudo_cell_type"]))
        rows += [
            {
                "method": name,
                "PCR": cg.metrics.pcr(scores, task.batch),
                "PCR within types": cg.metrics.pcr(scores, task.batch, task.cell_type),
                "batch ASW": cg.metrics.batch_asw(scores, task.batch, task.cell_type),
                "type ASW": cg.metrics.asw(scores, task.cell_type),
                "ARI": cg.metrics.ari(scores, task.cell_type),
            }
            for name, scores in embeddings(task, MATRICES | LABEL_FREE)
        ]
    markdown(means(rows, "method"))
    print(f"ARI of the pseudo-cell types with the true ones, by seed (goal 1): {np.round(agreement, 4)}")


def case_control(seeds: range) -> None:
    """Simulation 2: whether the true genes are found, where the condition is confounded with the batch."""
    rows = []
    for seed, location, share in product(seeds, BATCH_LOCATIONS, CASE_SHARES):
        adata = cg.datasets.case_control(case_share=share, batch_location=location, rng=seed)
        task, is_case = Task.of(adata, ("condition",)), adata.obs["condition"] == "case"
        tests = {name: cg.metrics.t_test(correct(task), is_case) for name, correct in MATRICES.items()}
        tests["corrected counts"] = cg.metrics.t_test(
            log_counts(adata, label_key="cell_type", covariates="condition"), is_case
        )
        table = cg.tl.differential_expression(adata, "condition", batch_key="batch", reference="control")
        tests["differential_expression"] = (
            table.set_index("names").loc[adata.var_names].rename(columns=AS_T_TEST)
        )
        for name, test in tests.items():
            scores = cg.metrics.de_scores(test, adata.var["is_de"], adata.var["log2_fold_change"])
            large = cg.metrics.de_scores(
                test, adata.var["is_de"], adata.var["log2_fold_change"], min_log2_fold_change=1.5
            )
            point = {"batch location": location, "case share": share, "seed": seed, "method": name}
            rows.append(point | asdict(scores) | {"precision above 1.5": large.precision})
    table = pd.DataFrame(rows)
    for score in ("auc", "precision", "precision above 1.5", "lfc_correlation"):
        print(f"{score}\n")
        markdown(table.pivot_table(score, ["batch location", "case share"], "method", sort=False))
    auc = table.pivot_table("auc", ["batch location", "case share", "seed"], "method")
    gap = (auc["limma-style"] - auc["COBRA"]).max()
    print(f"Largest AUC shortfall of COBRA against limma, on any seed (goal 0.01): {gap:.2g}")


def case_control_mixing(seeds: range) -> None:
    """Simulation 2's silhouettes, on the corners and the middle of the grid."""
    rows = []
    for seed, location, share in product(seeds, (0.1, 1.5), CASE_SHARES):
        adata = cg.datasets.case_control(case_share=share, batch_location=location, rng=seed)
        task, condition = Task.of(adata, ("condition",)), adata.obs["condition"]
        rows += [
            {
                "batch location": location,
                "case share": share,
                "method": name,
                "batch ASW": cg.metrics.batch_asw(scores, task.batch, condition, max_cells=2000),
                "condition ASW": cg.metrics.asw(scores, condition, max_cells=2000),
            }
            for name, scores in embeddings(task, MATRICES)
        ]
    for score in ("batch ASW", "condition ASW"):
        print(f"{score}\n")
        markdown(
            pd.DataFrame(rows).pivot_table(score, ["batch location", "case share"], "method", sort=False)
        )


def trajectory(seeds: range) -> None:
    """The Y-shaped trajectory: with batches that cover it evenly, and with an early batch and a late one."""
    rows = []
    for seed, coverage in product(seeds, ("even", "early and late")):
        adata = cg.datasets.trajectory(3000 if coverage == "even" else 6000, rng=seed)
        if coverage != "even":
            rng = np.random.default_rng([seed, 1])  # not the simulator's stream, which gave the pseudotime
            late = rng.random(adata.n_obs) < adata.obs["pseudotime"] / 2
            adata = adata[late == (adata.obs["batch"] == "batch_2")].copy()
        task = Task.of(adata)
        methods = {name: MATRICES[name] for name in MATRICES if name != PUBLISHED} | LABEL_FREE
        rows += [
            {
                "coverage": coverage,
                "method": name,
                "PCR within branches": cg.metrics.pcr(scores, task.batch, task.cell_type),
                "batch ASW": cg.metrics.batch_asw(scores, task.batch, task.cell_type),
                "pseudotime": _order_recovered(scores, adata.obs["pseudotime"].to_numpy()),
            }
            for name, scores in embeddings(task, methods)
        ]
    markdown(means(rows, "coverage", "method"))


def _order_recovered(scores: np.ndarray, pseudotime: np.ndarray) -> float:
    """Spearman's correlation of the truth with the distance from the first cell, along a graph of neighbours."""
    graph = kneighbors_graph(scores[:, :5], 15, mode="distance")
    return stats.spearmanr(dijkstra(graph, directed=False, indices=pseudotime.argmin()), pseudotime).statistic


if __name__ == "__main__":
    parts = {
        f.__name__.replace("_", "-"): f for f in (cell_types, case_control, case_control_mixing, trajectory)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    parts[arguments.part](range(arguments.seeds))
