"""One thread pool for the CPU kernels.

The kernels are serial and release the GIL. Unlike numba's ``parallel=True``, that is safe inside other
threads, Dask's included, and after a fork.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
VALUES_PER_THREAD = 1 << 18  # on less, waking a thread costs more than it saves

_thread = threading.local()


def thread_count() -> int:
    """The cores that this process may use, within the limits set in its environment."""
    limits = [os.environ.get(name, "").split(",")[0].strip() for name in LIMITS]
    counts = [int(limit) for limit in limits if limit.isdigit() and int(limit) > 0]
    if hasattr(os, "sched_getaffinity"):
        counts.append(len(os.sched_getaffinity(0)))
    return min([_quota(), *counts])


def in_pieces(work: Callable[[int, int], T], n_rows: int, n_values: int) -> list[T]:
    """Call ``work(start, stop)`` on equal runs of rows, one per thread, and return the results in order."""
    n_pieces = min(n_rows, n_values // VALUES_PER_THREAD)
    if n_pieces > 1:
        n_pieces = min(n_pieces, thread_count())
    if n_pieces <= 1 or getattr(_thread, "has_piece", False):  # pieces that waited for pieces could deadlock
        return [work(0, n_rows)]

    def piece(start: int, stop: int) -> T:
        _thread.has_piece = True
        try:
            return work(start, stop)
        finally:
            _thread.has_piece = False

    first, *rest = pairwise(n_rows * cut // n_pieces for cut in range(n_pieces + 1))
    futures = [_pool(os.getpid()).submit(piece, *rows) for rows in rest]
    try:
        return [piece(*first), *(future.result() for future in futures)]
    finally:
        wait(futures)


@cache
def _quota() -> int:
    import joblib  # its count knows containers' CPU quotas

    return joblib.cpu_count()


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """A pool per process: a forked child inherits the parent's pool but not its threads."""
    return ThreadPoolExecutor(_quota(), thread_name_prefix=f"cobra_gpu-{pid}")
