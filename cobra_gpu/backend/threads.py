"""One thread pool for the CPU kernels.

The kernels are serial and release the GIL. Unlike numba's ``parallel=True``, that is safe inside other
threads, Dask's included, and after a fork.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any

from threadpoolctl import ThreadpoolController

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


def free_threads() -> int:
    """The threads that can share some work. Within a piece it is one, since waiting for others could deadlock."""
    return 1 if getattr(_thread, "has_piece", False) else thread_count()


def piece_count(n_rows: int, n_values: int) -> int:
    wanted = min(n_rows, n_values // VALUES_PER_THREAD)
    return min(wanted, free_threads()) if wanted > 1 else 1


def in_pieces[T](work: Callable[[int, int], T], n_rows: int, n_values: int) -> list[T]:
    """Call ``work(start, stop)`` on equal runs of rows, one per thread, and return the results in order."""
    if (n_pieces := piece_count(n_rows, n_values)) == 1:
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


def add_up(out: Any, tables: Sequence[Any]) -> None:
    """Add the tables to `out` in order, each thread a run of the rows."""

    def piece(start: int, stop: int) -> None:
        for table in tables:
            out[start:stop] += table[start:stop]

    in_pieces(piece, len(out), out.size * len(tables))


class _BlasLimit:
    """The limit holds for the whole process, so the first to enter sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self._libraries = ThreadpoolController().select(user_api="blas")
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1)
            self._inside += 1

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


_limits: dict[int, _BlasLimit] = {}  # by process: a forked child may inherit a lock that is held


def quiet_blas() -> _BlasLimit:
    """The context in which BLAS has one thread. It may be nested, and entered from several threads.

    After each product BLAS's threads spin for a while, which halves the speed of a kernel that follows.
    """
    return _limits.get(os.getpid()) or _limits.setdefault(os.getpid(), _BlasLimit())


@cache
def _quota() -> int:
    import joblib  # its count knows containers' CPU quotas

    return joblib.cpu_count()


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """A pool per process: a forked child inherits the parent's pool but not its threads."""
    return ThreadPoolExecutor(_quota(), thread_name_prefix=f"cobra_gpu-{pid}")
