"""Labelled correction on shapes, layouts and designs that nothing was tuned on, each against a copy of its result."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse

import cobra_gpu as cg
from bench.harness import Row, best_of, show

GOAL = 3.0  # copies, and one more from counts


def dense(X: Any) -> Any:
    return X.toarray()


@dataclass(frozen=True)
class Case:
    n_cells: int = 70_000
    n_genes: int = 3_000
    density: float = 0.07
    layout: Callable[[Any], Any] = lambda X: X
    n_batches: int = 6
    n_types: int = 15
    covariates: dict[str, int] = field(default_factory=dict)
    """Each covariate's number of levels, or 0 for a numeric one."""
    edit: Callable[[pd.DataFrame], pd.DataFrame] = lambda obs: obs
    goal: float | None = GOAL

    def build(self) -> ad.AnnData:
        rng, n = np.random.default_rng(1), self.n_cells
        tile = scipy.sparse.random_array(
            (min(n, 2_000), self.n_genes), density=self.density, format="csr", rng=rng
        )
        tile.data = rng.geometric(0.4, tile.nnz).astype(np.float32)
        columns = {"batch": self.n_batches, "cell_type": self.n_types, **self.covariates}
        obs = {
            name: pd.Categorical(rng.integers(levels, size=n)) if levels else rng.normal(size=n)
            for name, levels in columns.items()
        }
        X = self.layout(tile[rng.integers(tile.shape[0], size=n)])
        return ad.AnnData(X, self.edit(pd.DataFrame(obs)).set_axis(np.arange(n).astype(str)))


def one_huge_group(obs: pd.DataFrame) -> pd.DataFrame:
    obs.iloc[len(obs) // 20 :] = 0
    return obs


def unsorted_entries(X: Any) -> Any:
    return scipy.sparse.csr_array((X.data, X.shape[1] - 1 - X.indices, X.indptr), X.shape)


CASES = {
    "CSR": Case(),
    "dense": Case(layout=dense),
    "300 cells": Case(n_cells=300, n_batches=2, n_types=3, goal=None),
    "7,000 cells": Case(n_cells=7_000),
    "700,000 cells": Case(n_cells=700_000),
    "2M cells x 200 genes, CSR": Case(2_000_000, 200),
    "2M cells x 200 genes, dense": Case(2_000_000, 200, layout=dense),
    "35,000 genes, CSR": Case(10_000, 35_000),
    "35,000 genes, dense": Case(10_000, 35_000, layout=dense),
    "1% non-zero": Case(density=0.01),
    "60% non-zero": Case(density=0.6),
    "CSC": Case(layout=lambda X: X.tocsc()),
    "CSC, 60% non-zero": Case(density=0.6, layout=lambda X: X.tocsc()),
    "CSR, unsorted entries": Case(layout=unsorted_entries),
    "CSR of int64": Case(layout=lambda X: X.astype(np.int64)),
    "Fortran order": Case(layout=lambda X: X.toarray(order="F")),
    "float64": Case(layout=lambda X: X.astype(np.float64).toarray()),
    "dense int32": Case(layout=lambda X: X.astype(np.int32).toarray()),
    "dense int64": Case(layout=lambda X: X.astype(np.int64).toarray()),
    "2 batches": Case(n_batches=2),
    "500 batches": Case(300_000, 1_000, n_batches=500, n_types=12),
    "one huge group among tiny ones": Case(n_batches=70, edit=one_huge_group, layout=dense),
    "string labels": Case(edit=lambda obs: "label " + obs.astype(str).astype(object)),
    "sorted cells": Case(edit=lambda obs: obs.sort_values(["batch", "cell_type"])),
    "a factor and two slopes": Case(covariates={"sex": 2, "age": 0, "dose": 0}),
    "the same, dense": Case(covariates={"sex": 2, "age": 0, "dose": 0}, layout=dense),
    "100 levels, a factor and a slope": Case(
        500_000, 500, n_batches=3, n_types=8, covariates={"site": 100, "sex": 2, "age": 0}
    ),
    "the same with a table as large as the result": Case(
        covariates={"site": 100, "sex": 2, "age": 0}, goal=None
    ),
}


def measure(name: str, case: Case) -> Iterator[Row]:
    adata, covariates = case.build(), list(case.covariates)
    arguments = adata.X, adata.obs["batch"], adata.obs["cell_type"], adata.obs[covariates]
    copy = best_of(cg.correct(*arguments).copy)
    yield Row(f"{name}: `correct`", best_of(lambda: cg.correct(*arguments)), "copy", copy, case.goal)
    options = {"label_key": "cell_type", "covariates": covariates, "inplace": False}
    yield Row(
        f"{name}: `pp.cobra` from counts",
        best_of(lambda: cg.pp.cobra(adata, "batch", **options)),
        "copy",
        copy,
        case.goal and case.goal + 1,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose name has one of these")
    words = parser.parse_args().words or [""]
    warnings.simplefilter("ignore")
    show(
        row
        for name, case in CASES.items()
        if any(word in name for word in words)
        for row in measure(name, case)
    )
