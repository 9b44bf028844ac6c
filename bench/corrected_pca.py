"""`pp.corrected_pca` against correcting and then calling scanpy's PCA."""

import warnings
from collections.abc import Iterator
from typing import Any

import cobra_gpu as cg
from bench.harness import Row, best_of, counts, on_card, show


def host() -> Iterator[Row]:
    import scanpy as sc

    for n_cells, n_genes in [(100_000, 2_000), (10_000, 12_000)]:
        adata, name = counts(n_cells, n_genes), f"`pp.corrected_pca`, {n_cells:,} x {n_genes:,}"

        def two_steps(solver: str | None, adata: Any = adata) -> None:
            corrected = adata.copy()
            cg.pp.cobra(corrected, "batch", label_key="cell_type")
            sc.pp.pca(corrected, 50, svd_solver=solver)

        seconds = best_of(lambda adata=adata: cg.pp.corrected_pca(adata, "batch", label_key="cell_type"), 1)
        for solver in [None, "covariance_eigh"] if n_genes <= 2_000 else [None]:
            peer = best_of(lambda solver=solver: two_steps(solver), 1, warm_up=False)
            yield Row(
                name,
                seconds,
                f"`pp.cobra`, `sc.pp.pca` ({solver or 'default'})",
                peer,
                0.2 if solver else 0.5,
            )


def card(backend: Any, scale: float) -> Iterator[Row]:
    """Host counts through the card, against the CPU: where the ratio crosses 1 is `WORTH_SENDING`."""
    for n_cells in (5_000, 25_000, 200_000):
        adata = counts(max(50, round(n_cells * scale)), 2_000 if scale > 0.1 else 100)

        def run(device: Any, adata: Any = adata) -> float:
            return on_card(
                backend, lambda: cg.pp.corrected_pca(adata, "batch", label_key="cell_type", device=device), 1
            )

        yield Row(
            f"`pp.corrected_pca`, {adata.n_obs * adata.n_vars:,} host values", run(backend), "CPU", run("cpu")
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    show(host())
