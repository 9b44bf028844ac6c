"""What the terminal sees: notes, warnings and errors as plain lines on stderr, and an exit status."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger("cobra_gpu")


class Stopped(BaseException):
    """A signal, raised where the program is, so that it removes its partial output on the way out."""


def run_plainly(command: Callable[[], int | None], *, quiet: bool, debug: bool) -> int:
    with _plain_lines(quiet), _signals_raised():
        try:
            return command() or 0
        except Stopped as stop:
            _say(f"Stopped by {signal.Signals(stop.args[0]).name}.")
            return 128 + stop.args[0]
        except Exception as error:
            if debug:
                raise
            _say(f"error: {_describe(error)}")
            return 1


def _describe(error: Exception) -> str:
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])  # str() would put it in quotes
    if isinstance(error, ValueError | TypeError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return f"Unexpected {type(error).__name__}: {error} (--debug shows where)"


def _say(text: str) -> None:
    from tqdm import tqdm

    text = text.replace("orthogonalize=False", "--no-orthogonalize")
    tqdm.write(" ".join(text.splitlines()), file=sys.stderr)  # above the progress bar, if there is one


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


@contextmanager
def _plain_lines(quiet: bool) -> Iterator[None]:
    handler, level = _Lines(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def _signals_raised() -> Iterator[None]:
    """Ctrl-C, a scheduler's SIGTERM and a closed terminal, unless the caller has them ignored, as nohup does."""
    wanted = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    if threading.current_thread() is not threading.main_thread():
        wanted = []
    before = {each: signal.getsignal(each) for each in wanted if signal.getsignal(each) != signal.SIG_IGN}

    def stop(number: int, _: Any) -> None:
        raise Stopped(number)

    def repeat(lost: Any) -> None:
        """Python swallows what is raised in a finalizer, of which h5py runs many."""
        if isinstance(lost.exc_value, Stopped):
            threading.Timer(0.01, signal.raise_signal, lost.exc_value.args).start()
        else:
            hook(lost)

    hook, sys.unraisablehook = sys.unraisablehook, repeat
    for each in before:
        signal.signal(each, stop)
    try:
        yield
    finally:
        sys.unraisablehook = hook
        for each, handler in before.items():
            signal.signal(each, handler)
