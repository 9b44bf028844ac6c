"""The share of each main call that only one thread can do, which bounds its speed-up on many cores.

    python -m bench.serial_share [--cells N] [--genes N] [--threads N] [WORD ...]

It needs one core. The work is cut for many threads, whose pieces then run one after another, and the processor time
outside the pieces is the serial part. That includes BLAS and LAPACK calls, although those have threads of their own.
It leaves out what many cores lose to the memory bus and to the GIL.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from unittest import mock

from threadpoolctl import threadpool_limits

import cobra_gpu as cg
from bench.harness import counts
from cobra_gpu.backend import threads


class OneByOne:
    """Stands for both the pool and its flag that a piece is running, and adds up the time for which that is set."""

    def __init__(self) -> None:
        self.seconds, self._inside = 0.0, False

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments))
        return future

    @property
    def has_piece(self) -> bool:
        return self._inside

    @has_piece.setter
    def has_piece(self, inside: bool) -> None:
        self._inside = inside
        self.seconds += -time.process_time() if inside else time.process_time()


def measure(call: Callable[[], Any], n_threads: int) -> tuple[float, float]:
    """The processor seconds of a call: in all, and outside the pieces."""
    pieces = OneByOne()
    with mock.patch.multiple(threads, _thread=pieces, _pool=lambda _: pieces, thread_count=lambda: n_threads):
        start = time.process_time()
        result = call()
        total = time.process_time() - start
    del result
    return total, total - pieces.seconds


def calls(adata: Any) -> dict[str, Callable[[], Any]]:
    logs, obs = cg.pp.normalize(adata, "batch", method="log", inplace=False), adata.obs
    labelled = {"label_key": "cell_type", "inplace": False}
    return {
        "`correct`, labelled": lambda: cg.correct(logs, obs["batch"], obs["cell_type"]),
        "`pp.cobra`, labelled": lambda: cg.pp.cobra(adata, "batch", **labelled),
        "`pp.cobra`, label-free": lambda: cg.pp.cobra(adata, "batch", inplace=False),
        "`pp.normalize`": lambda: cg.pp.normalize(adata, "batch", method="log", inplace=False),
        "`pp.corrected_pca`": lambda: cg.pp.corrected_pca(adata, "batch", **labelled),
        "`pp.corrected_counts`": lambda: cg.pp.corrected_counts(adata, "batch", **labelled),
        "`pp.scpls`": lambda: cg.pp.scpls(adata, list(adata.var_names[:50]), inplace=False),
        "`tl.differential_expression`": lambda: cg.tl.differential_expression(
            adata, "cell_type", batch_key="batch"
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option, default in {"--cells": 1_000_000, "--genes": 2_000, "--threads": 32}.items():
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("words", nargs="*", help="run only the calls whose name has one of these")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    seed = counts(min(arguments.cells, 20_000), arguments.genes)
    adata = seed[[cell % seed.n_obs for cell in range(arguments.cells)]].copy()
    adata.obs_names = [str(cell) for cell in range(arguments.cells)]
    print("| Call | Processor seconds | Serial seconds | Serial share (goal 5%) |\n|---|---|---|---|")
    with threadpool_limits(1):
        for (name, call), warm_up in zip(calls(adata).items(), calls(seed).values(), strict=True):
            if any(word in name for word in arguments.words or [""]):
                warm_up()
                total, serial = measure(call, arguments.threads)
                print(f"| {name} | {total:.2f} | {serial:.3f} | {serial / total:.1%} |", flush=True)
