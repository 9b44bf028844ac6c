"""What `doctor` runs on both devices: the same simulated counts, held to the parity contract."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from cobra_gpu import datasets, pp
from cobra_gpu.backend import Backend, cpu

SHAPE = 10_000, 500
ALLOWED = {"float32": 2.0**-22, "float64": 1e-10}  # of the largest normalised value


@dataclass(frozen=True)
class Check:
    name: str
    difference: float
    allowed: float
    cpu: float
    gpu: float
    """Seconds, with the copies to and from the card."""

    @property
    def agrees(self) -> bool:
        return self.difference <= self.allowed  # false for NaN


def compare(gpu: Backend) -> Iterator[Check]:
    counts = datasets.atlas(*SHAPE, n_batches=3, n_types=4, density=0.3)
    counts.obs["age"] = np.random.default_rng(0).uniform(20, 80, counts.n_obs)
    labelled = {"label_key": "cell_type", "covariates": ["condition", "age"]}
    for name, X, design in [
        ("sparse float32", counts.X, labelled),
        ("dense float32", counts.X.toarray(), labelled),
        ("sparse float64", counts.X.astype(np.float64), labelled),
        ("dense float64", counts.X.astype(np.float64).toarray(), labelled),
        ("without labels", counts.X, {}),
    ]:
        adata = AnnData(X, counts.obs)
        scale = pp.normalize(adata, "batch", method="log", device="cpu", inplace=False).max()
        (expected, on_cpu), (actual, on_gpu) = (_timed(adata, design, device) for device in (cpu(), gpu))
        yield Check(
            name, float(np.abs(actual - expected).max() / scale), ALLOWED[X.dtype.name], on_cpu, on_gpu
        )


def _timed(adata: AnnData, design: dict[str, Any], device: Backend) -> tuple[Any, float]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about the simulated design
        for _ in range(2):  # the first run compiles
            started = time.perf_counter()
            result = pp.cobra(adata, "batch", **design, device=device, inplace=False)
    return result, time.perf_counter() - started
