"""scPLS's speed and memory: ``python -m bench.scpls_speed [PART ...]``, where each part is a function here."""

import sys
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.decomposition import FactorAnalysis

import cobra_gpu as cg
from bench.harness import Row, best_of, counts, on_card, show

CITRUS_SECONDS = 134  # the R package on one thread; not measured in this run


def simulate(n_cells: int, n_targets: int, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    X = cg.datasets.hidden_confounders(n_cells, n_targets, **options).X
    return X[:, :n_targets].astype(float), X[:, n_targets:].astype(float)


def log_likelihood(centred: np.ndarray, loadings: np.ndarray, noise: np.ndarray) -> float:
    """One formula for both fits, so that neither's own rounding decides."""
    scaled = loadings / noise[:, None]
    precision, product = np.eye(loadings.shape[1]) + loadings.T @ scaled, centred @ scaled
    quadratic = np.einsum("ij,ij->j", centred, centred) @ (1 / noise)
    quadratic -= np.sum(product.T * np.linalg.solve(precision, product.T))
    return (
        -(len(centred) * (np.log(2 * np.pi * noise).sum() + np.linalg.slogdet(precision)[1]) + quadratic) / 2
    )


def small() -> Iterator[Row]:
    Y, X = simulate(200, 1000)
    seconds = best_of(lambda: cg.ScPLS(6, 10).fit_transform(Y, X), 10)
    yield Row("200 x 1,050 at (6, 10)", seconds, "Citrus, recorded", CITRUS_SECONDS, 0.05 / CITRUS_SECONDS)
    yield Row(
        "the same with the search", best_of(lambda: cg.ScPLS().fit_transform(Y, X)), "one fit", seconds, 20
    )


def against_factor_analysis(n_factors: int, max_iter: int) -> Row:
    Y, X = simulate(20_000, 2000, n_factors=n_factors)
    both, ours, theirs = np.hstack([X, Y]), cg.ScPLS(6, 0), FactorAnalysis(6, max_iter=max_iter)
    seconds = best_of(lambda: ours.fit(Y, X), 2)
    against = best_of(lambda: theirs.fit(both), 1, warm_up=False)
    both -= both.mean(axis=0)
    loadings = np.vstack([ours.control_loadings_, ours.confounder_loadings_])
    lead = log_likelihood(both, loadings, np.r_[ours.control_noise_, ours.noise_])
    lead -= log_likelihood(both, theirs.components_.T, theirs.noise_variance_)
    name = f"20,000 x 2,050 at (6, 0), {n_factors} true biological factors; log-likelihood {lead:+.1g}"
    return Row(name, seconds, f"FactorAnalysis, {theirs.n_iter_} iterations", against, 0.5)


def peer() -> Iterator[Row]:
    yield against_factor_analysis(0, max_iter=1000)


def gapless() -> Iterator[Row]:
    """Too few factors are fitted, which is the slowest case for both. FactorAnalysis is cut short."""
    yield against_factor_analysis(10, max_iter=10)


def search() -> Iterator[Row]:
    Y, X = simulate(20_000, 2000)
    model = cg.ScPLS()
    seconds = best_of(lambda: model.fit(Y, X), 1)
    numbers = model.n_confounders_, model.n_factors_
    one_fit = best_of(lambda: cg.ScPLS(*numbers).fit(Y, X), 2)
    yield Row(f"20,000 x 2,050 with the search, to {numbers}", seconds, "one fit", one_fit, 20)


def on_counts(n_cells: int, **options: Any) -> Row:
    """Sparse counts that do not follow the model, with the 50 most expressed genes for controls."""
    adata = counts(n_cells, 2000)
    controls = adata.var_names[np.argsort(np.ravel(adata.X.sum(axis=0)))[-50:]]
    cg.pp.scpls(adata[:1000].copy(), controls, max_iter=2)  # compiles the kernels
    tracemalloc.start()
    start = time.perf_counter()
    cg.pp.scpls(adata, controls, **options)
    seconds, extra = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] - adata.X.nbytes
    tracemalloc.stop()
    record = adata.uns["scpls"]
    fit = f"({record['n_confounders']}, {record['n_factors']}), {len(record['log_likelihood'])} final passes"
    return Row(f"{n_cells:,} x 2,000 CSR, search to {fit}; {extra / 1e9:.2f} GB beyond the result", seconds)


def growth() -> Iterator[Row]:
    """The search on counts, against a dense product with 50 columns and against a tenth of the cells."""
    small, large = (counts(n_cells, 3000, 0.06, n_batches=5, n_types=9) for n_cells in (6000, 60_000))
    tenth, seconds = (
        best_of(lambda adata=adata: cg.pp.scpls(adata, adata.var_names[:60], inplace=False), 2)
        for adata in (small, large)
    )
    dense, vectors = large.X.toarray(), np.ones((3000, 50), np.float32)
    yield Row("60,000 x 3,000 CSR with the search", seconds, "product", best_of(lambda: dense @ vectors), 20)
    yield Row("the same", seconds, "a tenth of the cells", tenth, 10)


def sparse() -> Iterator[Row]:
    yield on_counts(40_000)


def memory() -> Iterator[Row]:
    """The goal is at most 1 GB beyond the result."""
    yield on_counts(200_000, max_factors=10)


def card(backend: Any, scale: float) -> list[Row]:
    n_cells, n_targets = max(200, int(100_000 * scale)), max(200, int(2000 * scale))
    on_host = simulate(n_cells, n_targets)
    resident = [backend.asarray(part) for part in on_host]

    def compare(name: str, *numbers: int) -> Row:
        seconds = on_card(backend, lambda: cg.ScPLS(*numbers, device=backend).fit_transform(*resident), 2)
        on_cpu = best_of(lambda: cg.ScPLS(*numbers, device="cpu").fit_transform(*on_host), 1, warm_up=False)
        return Row(f"scPLS, {n_cells:,} x {n_targets + 50:,}, {name}", seconds, "the CPU", on_cpu)

    cg.ScPLS(6, 10, device="cpu").fit_transform(
        *(part[:200] for part in on_host)
    )  # compiles the CPU's kernels
    return [compare("at (6, 10)", 6, 10), compare("with the search")]


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    parts = {part.__name__: part for part in (small, peer, gapless, search, growth, sparse, memory)}
    show(row for name in sys.argv[1:] or parts for row in parts[name]())
