"""scPLS on the paper's public data: ``python -m bench.scpls_real GRUN.h5ad BUETTNER.h5ad``.

Both hold counts, with spike-ins named "ERCC-". Grün et al. 2014 needs ``obs["cell_type"]`` (cell or pool) and
``obs["condition"]`` (the medium). Buettner et al. 2015 needs ``obs["phase"]``, ``obs["size_factor"]`` and
``var["is_cell_cycle"]``.
"""

import argparse
import warnings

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


def grun(adata: ad.AnnData) -> None:
    adata = adata[:, (adata.X.toarray() >= 5).mean(axis=0) > 1 / 3].copy()  # the paper's filter
    groups = adata.obs.groupby(["cell_type", "condition"], observed=True).ngroup()
    pairs = [(1, ku) for ku in (2, 3, 4, 6, 7)] + [(2, 6), (3, 5)]
    forced = {f"given {pair}": dict(zip(PAPER, pair, strict=True)) for pair in pairs}
    print("| Grün | Numbers | Silhouette | Support | BIC |\n|---|---|---|---|---|")
    for name, options in ({"uncorrected": NOTHING} | MODELS | forced).items():
        result = corrected(adata, "ERCC-", normalize="log", **options)
        score = silhouette_score(
            PCA(10, svd_solver="full").fit_transform(result.X[:, targets(result)]), groups
        )
        row = result.uns["scpls"]["bic"].query("chosen").iloc[0]
        print(f"| {name} | {numbers(result)} | {score:.3f} | {row['support']:.2f} | {row['bic']:,.0f} |")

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
        between = np.corrcoef(X[:, used], X[:, held], rowvar=False)[: len(used), len(used) :]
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grun", type=ad.read_h5ad)
    parser.add_argument("buettner", type=ad.read_h5ad)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    grun(arguments.grun)
    buettner(arguments.buettner)
