"""What the terminal sees: notes, warnings and errors as plain lines on stderr, and an exit status."""

import _thread
import logging
import re
import shlex
import signal
import sys
import threading
import time
import warnings
from argparse import Action
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger("cobra_gpu")

SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGALRM")
QUOTED = r"""(?<![\w=])(?:'[^']*'|"[^"]*")(?!\w)"""
KEYWORD = (
    r"""(?<![^\s(`])(?P<name>[a-z_]+)(?:(?P<equals>=)(?P<value>'[^']*'|"[^"]*"|[\w.-]*\w)?|(?![\w/-]|\.\w))"""
)


class Stopped(BaseException):
    """A signal, raised where the program is, so that it removes its partial output on the way out."""


def run_plainly(
    command: Callable[[], int | None], keywords: Sequence[Action], *, quiet: bool, debug: bool
) -> int:
    """Run a command, and return its exit status. `keywords` are the options that stand for Python's."""

    said: set[str] = set()

    def say(text: str) -> None:
        from tqdm import tqdm

        if text in said:  # as when a report reads the values again
            return
        said.add(text)
        tqdm.write(with_flags(" ".join(text.splitlines()), keywords), sys.stderr)  # above the progress bar

    with _plain_lines(say, quiet), _signals_raised():
        try:
            return command() or 0
        except Stopped as stop:
            say(f"Stopped by {signal.Signals(stop.args[0]).name}.")
            return 128 + stop.args[0]
        except Exception as error:
            if debug:
                raise
            say(f"error: {_describe(error)}")
            return 1


def _describe(error: Exception) -> str:
    if isinstance(error, KeyError) and error.args:
        return str(error.args[0])  # str() would put it in quotes
    if isinstance(error, ValueError | TypeError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return f"Unexpected {type(error).__name__}: {error} (--debug shows where)"


def with_flags(text: str, keywords: Sequence[Action]) -> str:
    """Write ``name=``, ``name=value`` and ``long_name`` as the flags that stand for them. Quoted text is the user's."""

    def flag(match: re.Match[str]) -> str:
        name, value = match["name"], (match["value"] or "").strip("'\"")
        options = [option for option in keywords if option.dest == name]
        if not options or not (match["equals"] or "_" in name):
            return match[0]
        switches = [option for option in options if option.nargs == 0 and str(option.const) == value]
        first = (switches or options)[0]
        if switches or not value:
            return first.option_strings[-1]
        if first.nargs == 0 or value == "None":
            return f"no {first.option_strings[-1]}"
        return f"{first.option_strings[-1]} {shlex.quote(value)}"

    return re.sub(f"{QUOTED}|{KEYWORD}", flag, text)


@contextmanager
def _plain_lines(say: Callable[[str], None], quiet: bool) -> Iterator[None]:
    class Lines(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    handler, level = Lines(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def _signals_raised() -> Iterator[None]:
    """Raise `Stopped` on Ctrl-C, a closed terminal or a scheduler's signal, unless that is ignored, as by nohup."""
    wanted = [each for each in signal.Signals if each.name in SIGNALS]
    if threading.current_thread() is not threading.main_thread():
        wanted = []
    defaults = signal.SIG_DFL, signal.default_int_handler
    before = {each: signal.getsignal(each) for each in wanted if signal.getsignal(each) in defaults}

    def stop(number: int, _: Any) -> None:
        raise Stopped(number)

    def again(number: int) -> None:
        time.sleep(0.01)
        signal.raise_signal(number)

    def repeat(lost: Any) -> None:
        """Python swallows what is raised in a finalizer, of which h5py runs many."""
        if isinstance(lost.exc_value, Stopped):
            _thread.start_new_thread(again, lost.exc_value.args)  # `Thread.start` would wait, and lose it too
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
