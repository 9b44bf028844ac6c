"""Hold BLAS to one thread while our own pool works.

After each product BLAS's threads spin for a while, which halves the speed of a kernel that follows.
"""

import os
import threading
from typing import Any

from threadpoolctl import ThreadpoolController


class _Limit:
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


_limits: dict[int, _Limit] = {}  # by process: a forked child may inherit a lock that is held


def quiet_blas() -> _Limit:
    """The context in which the limit holds. It may be nested, and entered from several threads."""
    return _limits.get(os.getpid()) or _limits.setdefault(os.getpid(), _Limit())
