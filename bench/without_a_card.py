"""What can be counted about the GPU path without a GPU: the compiler's report, launches, waits and parity."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import dask.array
import numpy as np

import cobra_gpu as cg
from bench.harness import counts
from tests import tiers
from tests.tiers.nvrtc import compile_for
from tests.tiers.strict import ARRAY


def compiler_report() -> None:
    print("| Kernel (sm_90, float32) | Registers | Spilled bytes | Shared bytes |\n|---|---|---|---|")
    for entry in compile_for(90, "float").split("entry function '")[1:]:
        found = (
            re.search(pattern, entry)
            for pattern in (r"(\d+) registers", r"(\d+) bytes spill", r"(\d+) bytes smem")
        )
        name = entry.partition("'")[0]
        print(f"| `{name}` |", " | ".join(match[1] if match else "0" for match in found), "|")


@contextmanager
def counting(backend: Any) -> Iterator[Counter[str]]:
    """Count our kernels' launches, and every read of a device value by the host: each waits for the card."""
    tally: Counter[str] = Counter()

    def counted(owner: Any, name: str) -> Any:
        original = getattr(owner, name)
        return mock.patch.object(owner, name, lambda *a: (tally.update(["waits"]), original(*a))[1])

    with ExitStack() as stack:
        for owner, name in [
            (backend.card, "to_host"),
            *((ARRAY, f"__{kind}__") for kind in ("bool", "float", "int")),
        ]:
            stack.enter_context(counted(owner, name))
        before = len(backend.card.launches)
        yield tally
        tally["launches"] = len(backend.card.launches) - before


def launches_and_waits() -> None:
    backend, adata = tiers.backend("emulated"), counts(600, 100, n_batches=3, n_types=4)
    X, obs = backend.asarray(np.log1p(adata.X.toarray())), adata.obs
    calls = {
        "`correct`, labelled": lambda: cg.correct(X, obs["batch"], obs["cell_type"], device=backend),
        "the same with a factor and a slope": lambda: cg.correct(
            X,
            obs["batch"],
            obs["cell_type"],
            {"condition": obs["condition"], "age": np.arange(600.0)},
            device=backend,
        ),
        "`correct`, label-free": lambda: cg.correct(X, obs["batch"], device=backend),
        "`ScPLS(1, 2).fit_transform`": lambda: cg.ScPLS(1, 2, device=backend).fit_transform(
            X[:, 20:], X[:, :20]
        ),
    }
    print(
        "\n| Call, on one block that is on the card | Our kernels' launches | Waits for the card |\n|---|---|---|"
    )
    for name, call in calls.items():
        with counting(backend) as tally:
            call()
        print(f"| {name} | {tally['launches']:,} | {tally['waits']:,} |")


def parity() -> None:
    print(
        "\n| Against dense input on the CPU | float32: same bits | float64: largest difference / s |\n|---|---|---|"
    )
    adata = counts(3_000, 300)
    routes = {
        "CSR": (lambda X: X, "cpu"),
        "Dask": (lambda X: dask.array.from_array(X, (700, -1)), "cpu"),
        "emulated CUDA, dense": (lambda X: X.toarray(), tiers.backend("emulated")),
        "emulated CUDA, CSR": (lambda X: X, tiers.backend("emulated")),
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
    compiler_report()
    launches_and_waits()
    parity()
