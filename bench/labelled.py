"""COBRA with known cell types, against a copy of its result and against ComBat."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import anndata as ad
import numpy as np

import cobra_gpu as cg
from bench.harness import Row, best_of, counts, on_card, peak_bytes, show
from cobra_gpu.backend import cpu
from cobra_gpu.matrices import open_matrix


def host(combat: bool) -> Iterator[Row]:
    adata = counts(100_000, 2_000)
    labels = adata.obs["batch"], adata.obs["cell_type"]
    sparse = cg.pp.normalize(adata, "batch", method="log", inplace=False)
    dense = sparse.toarray()
    copy = best_of(dense.copy, 7)
    seconds = best_of(lambda: cg.correct(dense, *labels), 7)
    yield Row("`correct`, dense", seconds, "copy", copy, 1.5)
    yield Row("`correct`, CSR", best_of(lambda: cg.correct(sparse, *labels), 7), "copy", copy, 1.5)

    def from_counts() -> Any:
        cg.pp.cobra(fresh := ad.AnnData(adata.X, adata.obs, adata.var), "batch", label_key="cell_type")
        return fresh

    yield Row("`pp.cobra`, CSR counts, with `raw`", best_of(from_counts, 7), "copy", copy, 3)
    rng = np.random.default_rng(0)
    keys = {"donor": rng.integers(100, size=len(dense)), "chemistry": rng.integers(5, size=len(dense))}
    several = best_of(lambda: cg.correct(sparse, keys, labels[1]), 5)
    yield Row("`correct`, CSR, 100 donors x 5 chemistries", several, "copy", copy, 3)
    if combat:
        import scanpy as sc

        peer = best_of(
            lambda: sc.pp.combat(ad.AnnData(dense, adata.obs), "batch", out=True), 1, warm_up=False
        )
        yield Row("`correct`, dense", seconds, "`sc.pp.combat`", peer, 0.01)
    calls = {
        "dense": lambda: cg.correct(dense, *labels),
        "CSR": lambda: cg.correct(sparse, *labels),
        "counts": from_counts,
    }
    peaks = {name: round(peak_bytes(call) / dense.nbytes, 3) for name, call in calls.items()}
    print(f"\nPeak memory above the input, in results (goal 1.1, or 1.25 with raw): {peaks}")


def card(backend: Any, scale: float) -> Iterator[Row]:
    """1M x 5,000 float32 on the card, made there by repeating 20,000 simulated cells."""
    xp, repeats = backend.xp, max(1, round(50 * scale))
    seed = counts(min(20_000, round(1e6 * scale)), 5_000 if scale > 0.1 else 200)
    X = xp.concat([backend.asarray(seed.X.toarray())] * repeats)
    obs = seed.obs.iloc[np.tile(np.arange(seed.n_obs), repeats)]
    obs.index = np.arange(len(obs)).astype(str)
    labels = obs["batch"], obs["cell_type"]
    groups = backend.asarray(
        obs["batch"].cat.codes.to_numpy() * 12 + obs["cell_type"].cat.codes.to_numpy(), "int64"
    )

    copy = on_card(backend, lambda: xp.asarray(X, copy=True))
    with open_matrix(X, backend) as matrix:
        table = matrix.group_sums(groups, 96)
        # A copy reads and writes, so a pass that only reads moves half its bytes.
        yield Row(
            "sum kernel",
            on_card(backend, lambda: matrix.group_sums(groups, 96)),
            "half a copy",
            copy / 2,
            1 / 0.7,
        )
        yield Row(
            "subtract kernel", on_card(backend, matrix.minus(table, groups).collect), "copy", copy, 1 / 0.7
        )
        yield Row("survey kernel", on_card(backend, matrix.survey), "half a copy", copy / 2, 1 / 0.7)
    seconds = on_card(backend, lambda: cg.correct(X, *labels, device=backend))
    yield Row("`correct`, dense", seconds, "copy", copy)
    plain = on_card(backend, lambda: dense_design(backend, X, groups), 1)
    yield Row("`correct`, dense", seconds, "dense design and least squares", plain, 0.1)

    def from_counts(values: Any, device: Any = backend) -> float:
        adata = ad.AnnData(values, obs[: values.shape[0]])
        return on_card(
            backend, lambda: cg.pp.cobra(adata, "batch", label_key="cell_type", device=device, inplace=False)
        )

    import cupyx.scipy.sparse

    yield Row("`pp.cobra`, dense counts", from_counts(X), "100 ms", 0.1, 1)
    sparse = cupyx.scipy.sparse.vstack([cupyx.scipy.sparse.csr_matrix(seed.X)] * repeats, format="csr")
    yield Row("`pp.cobra`, CSR counts", from_counts(sparse), "100 ms", 0.1, 1)
    for n_cells in sorted({min(n, X.shape[0]) for n in (2_000, 20_000, 200_000)}):
        values = backend.to_host(X[:n_cells, :])
        yield Row(
            f"`pp.cobra`, {n_cells:,} host cells through the card",
            from_counts(values),
            "CPU",
            from_counts(values, cpu()),
        )


def dense_design(backend: Any, X: Any, groups: Any) -> Any:
    """The same correction as one would write it in plain CuPy, in float32."""
    xp = backend.xp
    full, biology = (
        xp.astype(codes[:, None] == xp.arange(n, device=X.device), X.dtype)
        for codes, n in [(groups, 96), (groups % 12, 12)]
    )

    def solve(design: Any) -> Any:
        return xp.linalg.lstsq(design, X, rcond=None)[0]

    result = full @ -solve(full)
    result += X
    result += biology @ solve(biology)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-combat", action="store_true", help="leave out the slow peer")
    warnings.simplefilter("ignore")
    show(host(combat=not parser.parse_args().no_combat))
