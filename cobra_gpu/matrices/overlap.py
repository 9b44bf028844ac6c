"""Keep a disk or a bus busy while the caller computes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

DEPTH = 3
"""Items in flight. HDF5 lets one thread in at a time, so its reader and its writer each need a backlog."""


def ahead[T, U](function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Like `map`, but another thread works on the next items while the caller uses this one."""
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(1) as thread:
        for item in items:
            pending.append(thread.submit(function, item))
            if len(pending) > DEPTH:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def behind(function: Callable[..., Any]) -> Iterator[Callable[..., None]]:
    """A stand-in for `function` that returns at once, while another thread makes the calls in order."""
    pending: deque[Future[Any]] = deque()

    def call(*arguments: Any) -> None:
        if len(pending) >= DEPTH:
            pending.popleft().result()
        pending.append(thread.submit(function, *arguments))

    with ThreadPoolExecutor(1) as thread:
        yield call
        while pending:
            pending.popleft().result()
