"""COBRA without labels against PCA and Harmony, and as the batches, cells and genes grow.

python -m bench.label_free [peer] [batches] [cells] [genes]
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import anndata as ad
import numpy as np
import scipy.sparse as sp

import cobra_gpu as cg
from bench.harness import Row, best_of, counts, on_card, peak_bytes, show


def peer() -> Iterator[Row]:
    import harmonypy
    import scanpy as sc

    adata = counts(100_000, 2_000)
    logs = adata.copy()
    sc.pp.normalize_total(logs, target_sum=1e4)
    sc.pp.log1p(logs)

    def harmony() -> None:
        harmonypy.run_harmony(sc.pp.pca(logs.X), logs.obs, "batch", verbose=False)

    against = "`sc.pp.pca` and Harmony", best_of(harmony, 2, warm_up=False)
    yield Row(
        "`correct`, 100,000 x 2,000", best_of(lambda: cg.correct(logs.X, logs.obs["batch"])), *against, 0.1
    )
    yield Row(
        "`pp.cobra`, from counts", best_of(lambda: cg.pp.cobra(adata, "batch", inplace=False)), *against, 0.1
    )
    yield Row('The labels alone, `flavor="paper"`', _labels(adata, 1, flavor="paper"))


def batches() -> Iterator[Row]:
    seconds, peaks = {}, {}
    for count in (8, 500):
        adata = counts(100_000, 2_000, n_batches=count)
        call = partial(cg.correct, adata.X.log1p(), adata.obs["batch"])
        seconds[count], peaks[count] = best_of(call), round(peak_bytes(call) / (4 * np.prod(adata.shape)), 2)
    yield Row("`correct`, 500 batches", seconds[500], "8 batches", seconds[8], 2)
    print(f"Peak memory above the input by the number of batches, in results (goal 1.25): {peaks}")


def cells() -> Iterator[Row]:
    """The labels alone: the dense result of a million cells would time the allocator."""
    small = counts(100_000, 2_000)
    large = ad.AnnData(sp.vstack([small.X] * 10, "csr"))
    large.obs["batch"] = np.tile(small.obs["batch"].cat.codes, 10)
    yield Row("The labels, 1M x 2,000", _labels(large, 1), "100,000 cells", _labels(small), 10)


def genes() -> Iterator[Row]:
    wide, narrow = counts(50_000, 30_000, density=0.03), counts(50_000, 2_000)
    yield Row("The labels, 50,000 x 30,000, 3% non-zero", _labels(wide), "2,000 genes, 10%", _labels(narrow))


def card(backend: Any, scale: float) -> Iterator[Row]:
    """1M x 5,000 float32 on the card, made there by repeating 20,000 simulated cells."""
    repeats = max(1, round(50 * scale))
    seed = counts(min(20_000, round(1e6 * scale)), 5_000 if scale > 0.1 else 200)
    logs, batch = seed.X.log1p(), np.tile(seed.obs["batch"].cat.codes, repeats)
    inputs = {"dense": backend.xp.concat([backend.asarray(logs.toarray())] * repeats)}
    if backend.name == "cuda" and scale > 0.1:
        import cupyx.scipy.sparse

        inputs["CSR"] = cupyx.scipy.sparse.vstack(
            [cupyx.scipy.sparse.csr_matrix(logs)] * repeats, format="csr"
        )
    for name, X in inputs.items():
        seconds = on_card(backend, lambda X=X: cg.correct(X, batch, device=backend), 2)
        yield Row(f"`correct` without labels, {name}", seconds, "2 s", 2.0, 1)


def _labels(adata: ad.AnnData, repeats: int = 3, **options: Any) -> float:
    def run() -> Any:
        return cg.pp.pseudo_cell_types(adata, "batch", inplace=False, **options)

    return best_of(run, repeats, warm_up=False)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peer, batches, cells, genes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    warnings.simplefilter("ignore")
    show(row for name in parser.parse_args().parts for row in parts[name]())
