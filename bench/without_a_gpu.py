"""What can be counted about the GPU path without a GPU: waits, launches, uploads, parity and registers.

    python -m tests.tiers.software bench.without_a_gpu [WORD ...]

With words, only the calls whose names hold one of them are counted. A call into cuBLAS, cuSOLVER or Thrust counts
as one launch, and any wait inside it is not seen.
"""

import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import anndata as ad
import cupy
import cupyx.scipy.sparse
import dask.array
import numpy as np

import cobra_gpu as cg
from bench.harness import counts
from tests.tiers import software
from tests.tiers.nvrtc import compile_for


def compiler_report() -> None:
    print("\n| Kernel (sm_90, float32) | Registers | Spilled bytes | Shared bytes |\n|---|---|---|---|")
    for entry in compile_for(90, "float").split("entry function '")[1:]:
        found = (
            re.search(pattern, entry)
            for pattern in (r"(\d+) registers", r"(\d+) bytes spill", r"(\d+) bytes smem")
        )
        name = entry.partition("'")[0]
        print(f"| `{name}` |", " | ".join(match[1] if match else "0" for match in found), "|")


def calls(obs: Any) -> dict[str, Callable[[Any], Any]]:
    """Each takes counts, on the host or on the GPU."""
    batch, cell_type = obs["batch"], obs["cell_type"]
    covariates = {"condition": obs["condition"], "age": np.arange(len(obs), dtype=float)}
    on_gpu = {"device": "cuda"}
    return {
        "`correct`, labelled": lambda X: cg.correct(X, batch, cell_type, **on_gpu),
        "`correct`, labelled, a factor and a slope": lambda X: cg.correct(
            X, batch, cell_type, covariates, **on_gpu
        ),
        "`correct`, label-free": lambda X: cg.correct(X, batch, **on_gpu),
        "`pp.cobra`, labelled": lambda X: cg.pp.cobra(
            ad.AnnData(X, obs), "batch", label_key="cell_type", **on_gpu
        ),
        "`pp.cobra`, label-free": lambda X: cg.pp.cobra(ad.AnnData(X, obs), "batch", **on_gpu),
        "`pp.corrected_pca`, labelled": lambda X: cg.pp.corrected_pca(
            ad.AnnData(X, obs), "batch", label_key="cell_type", **on_gpu
        ),
        "`ScPLS(1, 2).fit_transform`": lambda X: cg.ScPLS(1, 2, **on_gpu).fit_transform(X[:, 20:], X[:, :20]),
    }


def traffic(words: list[str]) -> None:
    adata = counts(600, 400, n_batches=3, n_types=4)
    dense = adata.X.toarray()
    print(
        "| Call, 600 x 400 | Waits, dense on the GPU | Launches | Waits, CSR on the GPU | Uploads of dense host data |"
    )
    print("|---|---|---|---|---|")
    cg.correct(dense, adata.obs["batch"], adata.obs["cell_type"], device="cuda")  # the probe runs only once
    for name, call in calls(adata.obs).items():
        if words and not any(word in name for word in words):
            continue
        sparse = dense if "ScPLS" in name else cupyx.scipy.sparse.csr_matrix(adata.X)  # it is sliced by gene
        tallies = []
        for X in (cupy.asarray(dense), sparse, dense):
            with software.counting() as tally:
                call(X)
            tallies.append(tally)
        resident, csr, host = tallies
        uploads = (host["uploaded"] - resident["uploaded"]) / dense.nbytes  # both send the same tables
        csr_waits = "" if sparse is dense else csr["waits"]
        print(
            f"| {name} | {resident['waits']:,} | {resident['launches']:,} | {csr_waits} | {uploads:.2f} |",
            flush=True,
        )


def parity() -> None:
    print(
        "\n| Against dense input on the CPU | float32: same bits | float64: largest difference / s |\n|---|---|---|"
    )
    adata = counts(3_000, 300)
    routes = {
        "CSR": (lambda X: X, "cpu"),
        "Dask": (lambda X: dask.array.from_array(X, (700, -1)), "cpu"),
        "software driver, dense": (lambda X: X.toarray(), "cuda"),
        "software driver, CSR": (lambda X: X, "cuda"),
    }

    def corrected(dtype: Any, container: Any, device: Any) -> Any:
        data = adata.copy()
        data.X = container(data.X.astype(dtype))
        return np.asarray(
            cg.pp.cobra(
                data, "batch", label_key="cell_type", covariates="condition", device=device, inplace=False
            )
        )

    single, double = (corrected(dtype, lambda X: X.toarray(), "cpu") for dtype in (np.float32, np.float64))
    scale = cg.pp.normalize(adata, "batch", method="log", inplace=False).max()
    for name, route in routes.items():
        same, difference = (
            np.mean(corrected(np.float32, *route) == single),
            np.abs(corrected(np.float64, *route) - double).max(),
        )
        print(f"| {name} | {same:.4%} | {difference / scale:.1e} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    traffic(sys.argv[1:])
    if not sys.argv[1:]:
        parity()
        compiler_report()
