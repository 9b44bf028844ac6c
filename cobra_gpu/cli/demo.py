"""Simulate batches, correct them, and print how much variance they explain before and after."""

import time
from argparse import ArgumentParser, Namespace
from typing import Any

from cobra_gpu.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--cells", type=options.positive, default=10_000, help="default: 10000")
    parser.add_argument("--genes", type=options.positive, default=1_000, help="default: 1000")
    options.add_seed(parser)
    options.add_device(parser)
    parser.set_defaults(quiet=True, rng=0, device="auto")


def run(arguments: Namespace) -> None:
    import numpy as np

    import cobra_gpu as cg

    adata = cg.datasets.atlas(
        arguments.cells, arguments.genes, n_batches=4, n_types=5, density=0.5, rng=arguments.rng
    )
    print(f"Simulated counts: {adata.n_obs:,} cells x {adata.n_vars:,} genes, 4 batches, 5 cell types.")
    before = cg.pp.normalize(adata, "batch", method="log", device=arguments.device, inplace=False)
    started = time.perf_counter()
    cg.pp.cobra(adata, "batch", label_key="cell_type", device=arguments.device)
    seconds = time.perf_counter() - started
    print(f"Corrected on {adata.uns['cobra']['device']} in {seconds:.2f} s (a first run also compiles).\n")
    print(f"{'Variance explained by':<28}{'before':>8}{'after':>8}")
    shares = np.array([_shares(values, adata.obs) for values in (before.toarray(), adata.X)])
    for name, (first, second) in zip(("batch, within cell types", "cell type"), shares.T, strict=True):
        print(f"  {name:<26}{first:>8.2%}{second:>8.2%}")
    print("\nOn your own data: cobra-gpu correct IN.h5ad OUT.h5ad --batch COLUMN --label COLUMN")


def _shares(values: Any, obs: Any) -> tuple[float, float]:
    """By pandas' group means, so that the check owes nothing to the code that it checks."""
    import pandas as pd

    table = pd.DataFrame(values, index=obs.index, dtype="float64")

    def unexplained(*keys: str) -> float:
        means = table.groupby([obs[key] for key in keys], observed=True).transform("mean")
        return float(((table - means) ** 2).to_numpy().sum())

    total, within_types = ((table - table.mean()) ** 2).to_numpy().sum(), unexplained("cell_type")
    return max(0.0, within_types - unexplained("cell_type", "batch")) / total, 1 - within_types / total
