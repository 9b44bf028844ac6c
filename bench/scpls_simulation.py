"""The scPLS paper's simulation: ``python -m bench.scpls_simulation [SCENARIO ...]``.

Each cell of the table is the power (%) of a t-test at a permutation FDR of 0.05, and in brackets the false
discoveries per data set. Both are means over ten seeds, as is the correlation with the true confounding effect.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd

import cobra_gpu as cg

SEEDS, PERMUTATIONS, FDR = range(10), 50, 0.05
MODELS = {
    "PCA of the controls (6)": {"n_confounders": 6, "method": "pca"},
    "reduced model (6, 0)": {"n_confounders": 6, "n_factors": 0, "tol": 1e-3},
    "scPLS (6, 10)": {"n_confounders": 6, "n_factors": 10},
    "scPLS, defaults": {},
}


def discoveries(values: np.ndarray, is_case: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The longest list of genes, by |t|, of which the permutations say that at most `FDR` are false."""
    labels = np.array([is_case, *(rng.permutation(is_case) for _ in range(PERMUTATIONS))]) - is_case.mean()
    strength = np.abs(labels @ (values - values.mean(axis=0))) / values.std(axis=0)  # ranks as |t| does
    observed, null = np.sort(strength[0])[::-1], np.sort(strength[1:], axis=None)
    expected_false = (len(null) - np.searchsorted(null, observed)) / PERMUTATIONS
    passing = observed[expected_false <= FDR * np.arange(1, len(observed) + 1)]
    return strength[0] >= passing.min(initial=np.inf)


def trial(scenario: int, n_controls: int, pve: float, seed: int) -> list[dict]:
    adata = cg.datasets.hidden_confounders(n_controls=n_controls, pve=pve, scenario=scenario, rng=seed)
    targets, controls = adata[:, ~adata.var["is_control"]], adata[:, adata.var["is_control"]]
    Y, X = np.array(targets.X, float), np.array(controls.X, float)
    truth = adata.obsm["confounders"] @ np.array(targets.varm["confounder_loadings"]).T
    truth -= truth.mean(axis=0)
    results = {"uncorrected": Y}
    results |= {name: cg.ScPLS(**options).fit_transform(Y, X) for name, options in MODELS.items()}
    results["the true effect removed"] = Y - truth
    is_case, is_de = (adata.obs["condition"] == "case").to_numpy(), targets.var["is_de"].to_numpy()
    rows = []
    for name, values in results.items():
        found = discoveries(values, is_case, np.random.default_rng(seed))
        rows.append(
            {
                "method": name,
                "setting": f"{n_controls} controls" + f", PVE {pve:.0%}" * (scenario != 3),
                "power": 100 * found[is_de].mean() if is_de.any() else np.nan,
                "false": found[~is_de].sum(),
                "r": np.nan if values is Y else np.corrcoef((Y - values).ravel(), truth.ravel())[0, 1],
            }
        )
    return rows


def show(scenario: int) -> None:
    settings = product((50, 10), (0.1,) if scenario == 3 else (0.1, 0.2), SEEDS)
    rows = pd.DataFrame([row for setting in settings for row in trial(scenario, *setting)])
    means = rows.groupby(["method", "setting"], sort=False).mean()
    columns = list(rows["setting"].unique())
    print(f"\n| Scenario {scenario} | {' | '.join(columns)} | r, 50 / 10 controls |")
    print("|---" * (len(columns) + 2) + "|")
    for method, part in means.groupby("method", sort=False):
        cells = [f"{row.power:.1f} ({row.false:.1f})".removeprefix("nan ") for row in part.itertuples()]
        correlations = f"{part['r'].iloc[0]:.3f} / {part['r'].iloc[len(part) // 2]:.3f}"
        print(f"| {method} | {' | '.join(cells)} | {correlations.replace('nan / nan', '')} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for argument in sys.argv[1:] or "123":
        show(int(argument))
