"""What a user waits for before any work: imports, help, and the first calls of a fresh installation."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from bench.harness import Row, best_of, show

THIRD_PARTY = "import anndata, numba, pandas, scipy.special, sklearn.cluster"
CALLS = {
    "`pp.cobra`, labelled": "cg.pp.cobra(adata, 'batch', label_key='cell_type')",
    "`pp.cobra`, label-free": "cg.pp.cobra(adata, 'batch')",
    "`pp.corrected_pca`": "cg.pp.corrected_pca(adata, 'batch', label_key='cell_type')",
    "`pp.scpls`": "cg.pp.scpls(adata, list(adata.var_names[:30]))",
}


def seconds_of(statement: str, after: str, **environment: str) -> float:
    program = (
        f"import time; {after}; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    )
    return float(
        subprocess.check_output([sys.executable, "-Wignore", "-c", program], env=os.environ | environment)
    )


def rows() -> Iterator[Row]:
    everything = "import cobra_gpu as cg; cg.pp, cg.correct, cg.ScPLS"
    for name, statement in [
        ("`import cobra_gpu`", "import cobra_gpu"),
        ("the same, and `cg.pp`", everything),
    ]:
        seconds = min(seconds_of(statement, "import anndata") for _ in range(3))
        yield Row(f"{name}, after anndata", seconds, "0.3 s", 0.3, 1)
    help_, python = (
        best_of(lambda words=words: subprocess.check_output([sys.executable, *words]))
        for words in (["-m", "cobra_gpu", "--help"], ["-c", ""])
    )
    yield Row("`cobra-gpu --help`", help_, "starting Python", python)
    data = f"{THIRD_PARTY}; import cobra_gpu as cg; adata = cg.datasets.atlas(1000, 500)"
    for name, call in CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            yield Row(f"{name}: first call ever", seconds_of(call, data, NUMBA_CACHE_DIR=cache), "5 s", 5, 1)
            yield Row(
                f"{name}: in a second process", seconds_of(call, data, NUMBA_CACHE_DIR=cache), "1 s", 1, 1
            )


if __name__ == "__main__":
    show(rows())
