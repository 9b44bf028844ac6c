"""The verdicts of `metrics.compare` on real data, for corrections that are known to be good or bad.

python -m bench.verdicts FILE.h5ad[:BATCH_COLUMN] ...

Each file has counts or logarithms in X, and obs "batch" and "cell_type". Each entry is the outcome with the labels,
and after a slash without them, where that differs. Needs scanpy.
"""

import argparse
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

import cobra_gpu as cg
from bench.corrections import Task, cobra, combat, markdown

MOST_CELLS, MOST_GENES = 3000, 2000


def read(name: str) -> Task:
    path, _, batch_key = name.partition(":")
    adata = ad.read_h5ad(path)
    adata = adata[np.sort(np.random.default_rng(0).permutation(adata.n_obs)[:MOST_CELLS])]
    if "is_ercc" in adata.var:
        adata = adata[:, ~adata.var["is_ercc"]]
    logs = adata.X if adata.X.max() <= 20 else cg.pp.normalize(adata, "batch", method="log", inplace=False)
    values = logs.toarray()
    values = values[:, np.argsort(-values.var(axis=0))[:MOST_GENES]]
    return Task(values, adata.obs[batch_key or "batch"], adata.obs["cell_type"], adata.obs[[]])


def part(task: Task, cells: pd.Series, batch: pd.Series) -> Task:
    batch = batch[cells].astype(str).astype("category").rename("batch")
    return Task(task.values[cells], batch, task.cell_type[cells], task.covariates[cells])


def outcome(task: Task, after: np.ndarray) -> str:
    obs = pd.DataFrame({"batch": task.batch, "cell_type": task.cell_type})
    adata = ad.AnnData(task.values, obs, layers={"after": after})
    found = [
        cg.metrics.compare(adata, "batch", label_key=key, after="after", normalize="none").verdict.outcome
        for key in ("cell_type", None)
    ]
    return " / ".join(dict.fromkeys(found))


def outcomes(task: Task) -> dict[str, str]:
    rng, types = np.random.default_rng(0), task.cell_type.value_counts().index
    in_largest = task.batch == task.batch.value_counts().index[0]
    unshared = part(task, (task.cell_type != types[1]) | in_largest, task.batch)
    first_half = (
        rng.random(len(task.batch)) < rng.uniform(0.1, 0.9, len(types))[types.get_indexer(task.cell_type)]
    )
    halves = part(task, in_largest, pd.Series(first_half, task.batch.index))
    by_type = part(task, in_largest & task.cell_type.isin(types[:4]), task.cell_type)
    return {
        "uncorrected": outcome(task, task.values),
        "COBRA, labelled": outcome(task, cobra(task)),
        "COBRA, label-free": outcome(task, cobra(task, labels=False)),
        "labelled, a type in one batch": outcome(unshared, cobra(unshared)),
        "no effect, uncorrected": outcome(halves, halves.values),
        "sorted types, ComBat": outcome(by_type, np.nan_to_num(combat(by_type, labels=False))),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+")
    warnings.simplefilter("ignore")
    markdown(pd.DataFrame({Path(name).name: outcomes(read(name)) for name in parser.parse_args().files}).T)
