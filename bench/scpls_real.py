"""scPLS on public data: ``python -m bench.scpls_real GRUN.h5ad BUETTNER.h5ad [OTHER.h5ad ...]``.

All hold counts, the first two with spike-ins named "ERCC-". Grün et al. 2014 needs ``obs["cell_type"]``
(cell or pool) and ``obs["condition"]`` (the medium). Buettner et al. 2015 needs ``obs["phase"]``,
``obs["size_factor"]`` and ``var["is_cell_cycle"]``. The others need ``obs["cell_type"]``.
"""

import argparse
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

import cobra_gpu as cg

PAPER = {"n_confounders": 1, "n_factors": 1}
NOTHING = {"n_confounders": 0, "n_factors": 0}
MODELS = {
    "defaults": {},
    "the paper's numbers": PAPER,
    "PCA of the controls": {"n_confounders": 1, "method": "pca"},
}


def corrected(adata: ad.AnnData, controls, **options) -> ad.AnnData:
    cg.pp.scpls(adata := adata.copy(), controls, **options)
    return adata


def numbers(adata: ad.AnnData) -> tuple[int, int]:
    return adata.uns["scpls"]["n_confounders"], adata.uns["scpls"]["n_factors"]


def targets(adata: ad.AnnData) -> np.ndarray:
    return (adata.var["scpls_role"] == "target").to_numpy()


def grun(every_gene: ad.AnnData) -> None:
    adata = every_gene[:, (every_gene.X.toarray() >= 5).mean(axis=0) > 1 / 3].copy()  # the paper's filter
    groups = adata.obs.groupby(["cell_type", "condition"], observed=True).ngroup()
    print("| Grün | Numbers | Silhouette | On all genes: numbers | Silhouette |\n|---|---|---|---|---|")
    for name, options in ({"uncorrected": NOTHING} | MODELS).items():
        row = [name]
        for genes in (adata, every_gene):
            result = corrected(genes, "ERCC-", normalize="log", **options)
            pcs = PCA(10, svd_solver="full").fit_transform(result.X[:, targets(result)])
            row += [str(numbers(result)), f"{silhouette_score(pcs, groups):.3f}"]
        print(f"| {' | '.join(row)} |")

    logs, rng = corrected(adata, "ERCC-", normalize="log", **NOTHING), np.random.default_rng(0)
    Y, X = logs.X[:, targets(logs)], logs.X[:, ~targets(logs)]
    for name, controls in {"pure noise": rng.normal(size=X.shape), "shuffled": rng.permutation(X)}.items():
        removed = (Y - cg.ScPLS().fit_transform(Y, controls)).var(axis=0).sum() / Y.var(axis=0).sum()
        print(f"Variance removed with {name} controls: {removed:.2%}")


def share_r2(first: ad.AnnData, second: ad.AnnData) -> float:
    """Between each target's inferred cell-cycle share and that of the sorted phases, after the first step."""
    values = pd.DataFrame(first.X[:, targets(second)])
    true = values.groupby(first.obs["phase"].to_numpy()).transform("mean").var() / values.var()
    return np.corrcoef(true, second.var["scpls_share_confounders"][targets(second)])[0, 1] ** 2


def held_out(first: ad.AnnData, options: dict) -> np.ndarray:
    """The median and 95% quantile of |r| between cycle genes that were controls and those that were not."""
    cycle, quantiles = np.flatnonzero(first.var["is_cell_cycle"]), []
    for seed in range(4):
        used, held = np.array_split(np.random.default_rng(seed).permutation(cycle), 2)
        X = corrected(first, first.var_names[used], **options).X
        between = np.corrcoef(first.X[:, used], X[:, held], rowvar=False)[: len(used), len(used) :]
        quantiles.append(np.quantile(np.abs(between), [0.5, 0.95]))
    return np.mean(quantiles, axis=0)


def buettner(adata: ad.AnnData) -> None:
    print("\n| Buettner | Numbers | r² | Held-out median | Held-out 95% |\n|---|---|---|---|---|")
    runs = [(name, options, "size_factor") for name, options in MODELS.items()]
    for name, options, size_factors in [*runs, ("the paper's numbers, no size factors", PAPER, None)]:
        first = corrected(adata, "ERCC-", size_factors=size_factors, **options)
        second = corrected(first, "is_cell_cycle", **options)
        pairs = zip(held_out(first, NOTHING), held_out(first, options), strict=True)
        changes = " | ".join(f"{before:.3f} to {after:.3f}" for before, after in pairs)
        print(f"| {name} | {numbers(first)}, {numbers(second)} | {share_r2(first, second):.3f} | {changes} |")


def between(X: np.ndarray, groups) -> float:
    return pd.DataFrame(X).groupby(np.asarray(groups)).transform("mean").var().sum()


def ordinary_controls(paths: list[Path]) -> None:
    """Random genes as controls: as they are, and with a cycle planted in them and in 2% of the other genes."""
    print(
        "\n| Data | Controls | Numbers | Variance between types kept | Between phases |\n|---|---|---|---|---|"
    )
    for path in paths:
        adata, rng = ad.read_h5ad(path), np.random.default_rng(7)
        adata = adata[rng.permutation(adata.n_obs)[:1500]]
        counts, cycling = adata.X.toarray(), rng.random(adata.n_obs) < 0.25
        controls = rng.permutation(adata.n_vars) < min(300, adata.n_vars // 10)
        rise = (controls | (rng.random(adata.n_vars) < 0.02)) * rng.uniform(0.5, 2, adata.n_vars)
        added = rng.poisson(np.outer(cycling * counts.sum(axis=1), rise * counts.sum(axis=0) / counts.sum()))
        rank = np.argsort(np.argsort(-counts.sum(axis=0)))
        well_expressed = (rank < min(500, adata.n_vars // 4)) & (rng.random(adata.n_vars) < 0.2)
        trials = (("random", counts, controls), ("with a cycle", counts + added, controls))
        for name, X, genes in (*trials, ("well expressed", counts, well_expressed)):
            before, after = (corrected(ad.AnnData(np.rint(X)), genes, **each) for each in (NOTHING, {}))
            types, phases = (
                between(after.X, by) / between(before.X, by) for by in (adata.obs["cell_type"], cycling)
            )
            print(
                f"| {path.stem} | {genes.sum()} {name} | {numbers(after)} | {types:.2f} | {phases:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grun", type=ad.read_h5ad)
    parser.add_argument("buettner", type=ad.read_h5ad)
    parser.add_argument("others", type=Path, nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    grun(arguments.grun)
    buettner(arguments.buettner)
    ordinary_controls(arguments.others)
