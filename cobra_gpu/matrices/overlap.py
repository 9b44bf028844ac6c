"""Keep a disk or a bus busy while the caller computes. At most one item is in flight on each side."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


def ahead(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Like `map`, but another thread works on the next item while the caller uses this one."""
    with ThreadPoolExecutor(1) as thread:
        pending: Future[U] | None = None
        for item in items:
            current, pending = pending, thread.submit(function, item)
            if current is not None:
                yield current.result()
        if pending is not None:
            yield pending.result()


@contextmanager
def behind(function: Callable[..., Any]) -> Iterator[Callable[..., None]]:
    """A stand-in for `function` that returns at once, while another thread makes the calls in order."""
    pending: list[Future[Any]] = []

    def finish() -> None:
        if pending:
            pending.pop().result()

    def call(*arguments: Any) -> None:
        finish()
        pending.append(thread.submit(function, *arguments))

    with ThreadPoolExecutor(1) as thread:
        yield call
        finish()
