"""Every public function and command beside its floor or its fastest peer, and again on ten times the cells."""

import argparse
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import anndata as ad
import dask.array
import numpy as np
import scanpy as sc
import scipy.stats
import sklearn.metrics

import cobra_gpu as cg
from bench.harness import Row, best_of, counts, show
from cobra_gpu.cli import main

Call = Callable[[], Any]
CELLS, GENES = (6_000, 60_000), 3_000


def features(n_cells: int, folder: Path) -> dict[str, tuple[Call, str, Call | None]]:
    """Each feature's call, and the name and call of what it is measured against."""
    adata = counts(n_cells, GENES, 0.06, n_batches=5, n_types=9)
    adata.write_h5ad(source := folder / "in.h5ad")
    batch, cell_type, is_case = adata.obs["batch"], adata.obs["cell_type"], adata.obs["condition"] == "case"
    logs = cg.pp.normalize(adata, "batch", method="log", inplace=False)
    dense, chunked = logs.toarray(), dask.array.from_array(logs, (5_000, -1))
    model, labelled = cg.Cobra().fit(logs, batch, cell_type), {"label_key": "cell_type", "inplace": False}
    new_batch, controls = batch.cat.rename_categories("new {}".format), list(adata.var_names[:60])
    done = adata.copy()
    cg.pp.cobra(done, "batch", label_key="cell_type")
    pcs = cg.pp.corrected_pca(adata, "batch", **labelled)
    vectors = np.ones((GENES, 50), np.float32)

    def command(*words: str) -> Call:
        def run() -> None:
            (folder / "out.h5ad").unlink(missing_ok=True)  # replacing a file would wait for the disk
            with redirect_stdout(io.StringIO()):
                assert main([words[0], str(source), str(folder / "out.h5ad"), *words[1:], "-q"]) == 0

        return run

    def scanpy_log() -> None:
        sc.pp.normalize_total(copy := adata.copy(), target_sum=1e4)
        sc.pp.log1p(copy)

    def read_and_write() -> None:
        ad.AnnData(dense, layers={"counts": ad.read_h5ad(source).X}).write_h5ad(folder / "floor.h5ad")

    copy, files = ("copy", dense.copy), ("read and write", read_and_write)
    product = "dense product with 50 columns", lambda: dense @ vectors
    return {
        "`correct`": (lambda: cg.correct(logs, batch, cell_type), *copy),
        "`correct`, `orthogonalize=False`": (
            lambda: cg.correct(logs, batch, cell_type, {"case": is_case}, orthogonalize=False),
            *copy,
        ),
        "`correct`, Dask, computed": (lambda: cg.correct(chunked, batch, cell_type).compute(), *copy),
        "`correct`, label-free": (lambda: cg.correct(logs, batch), *product),
        "`correct`, label-free, dense": (lambda: cg.correct(dense, batch), *product),
        "`Cobra.fit`": (lambda: cg.Cobra().fit(logs, batch, cell_type), *copy),
        "`Cobra.transform`": (lambda: model.transform(logs, batch, cell_type), *copy),
        "`Cobra.map_batches`": (lambda: model.map_batches(logs, new_batch, cell_type), *copy),
        "`Cobra.save` and `load`": (
            lambda: (model.save(folder / "model"), cg.Cobra.load(folder / "model")),
            "",
            None,
        ),
        "`pp.normalize`, log": (
            lambda: cg.pp.normalize(adata, "batch", method="log", inplace=False),
            "scanpy",
            scanpy_log,
        ),
        "`pp.normalize`, paper": (
            lambda: cg.pp.normalize(adata, "batch", inplace=False),
            "scanpy's log",
            scanpy_log,
        ),
        "`pp.cobra`": (lambda: cg.pp.cobra(adata, "batch", **labelled), *copy),
        "`pp.pseudo_cell_types`": (lambda: cg.pp.pseudo_cell_types(adata, "batch", inplace=False), *product),
        "`pp.corrected_pca`": (lambda: cg.pp.corrected_pca(adata, "batch", **labelled), *product),
        "`pp.scpls`, (1, 5)": (
            lambda: cg.pp.scpls(adata, controls, n_confounders=1, n_factors=5, inplace=False),
            *product,
        ),
        "`pp.scpls`, by BIC": (lambda: cg.pp.scpls(adata, controls, inplace=False), *product),
        "`metrics.t_test`": (
            lambda: cg.metrics.t_test(dense, is_case),
            "SciPy",
            lambda: scipy.stats.ttest_ind(dense[is_case], dense[~is_case]),
        ),
        "`metrics.asw`": (
            lambda: cg.metrics.asw(pcs, cell_type),
            "scikit-learn",
            lambda: sklearn.metrics.silhouette_score(pcs, cell_type, sample_size=5_000),
        ),
        "`metrics.batch_asw`": (lambda: cg.metrics.batch_asw(pcs, batch, cell_type), "", None),
        "`metrics.ari`": (lambda: cg.metrics.ari(pcs, cell_type), "", None),
        "`metrics.pcr`": (lambda: cg.metrics.pcr(pcs, batch), "", None),
        "`metrics.compare`": (lambda: cg.metrics.compare(done), "", None),
        "`report.html`, with its plots": (lambda: cg.report.html(done), "", None),
        "`datasets.atlas`": (lambda: cg.datasets.atlas(n_cells, GENES, density=0.06), "", None),
        "`cobra-gpu correct`": (command("correct", "--batch", "batch", "--label", "cell_type"), *files),
        "`cobra-gpu correct`, label-free": (command("correct", "--batch", "batch"), *files),
        "`cobra-gpu pca`": (command("pca", "--batch", "batch", "--label", "cell_type"), *files),
        "`cobra-gpu scpls`, (1, 5)": (
            command("scpls", "--controls", *controls, "--n-confounders", "1", "--n-factors", "5"),
            *files,
        ),
    }


def rows(words: list[str], folder: Path) -> Iterator[Row]:
    def timed(call: Call) -> float:
        first = best_of(call, 1, warm_up=False)
        return min(first, best_of(call, 1 if first > 1 else 3, warm_up=False))

    def chosen(n_cells: int) -> dict[str, Any]:
        return {
            name: f for name, f in features(n_cells, folder).items() if any(word in name for word in words)
        }

    small = {name: timed(call) for name, (call, *_) in chosen(CELLS[0]).items()}
    for name, (call, against, other) in chosen(CELLS[1]).items():
        seconds = timed(call)
        yield Row(
            f"{name} ({seconds / small[name]:.1f}x a tenth of the cells)",
            seconds,
            against,
            other and timed(other),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the features whose name has one of these")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        show(rows(parser.parse_args().words or [""], Path(scratch)))
