"""Telling the user what happened."""

import logging
import sys
import warnings
from collections.abc import Iterable
from typing import Any

logger = logging.getLogger("cobra_gpu")


def warn(notes: str | Iterable[str]) -> None:
    """Issue one note, or each of several, as a warning, at the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("cobra_gpu.", "contextlib")):
        frame, level = frame.f_back, level + 1
    for note in [notes] if isinstance(notes, str) else notes:
        warnings.warn(note, stacklevel=level)


def log_singletons(count: int) -> None:
    if count:
        logger.info(f"Cells that have no other cell to be compared with keep their values: {count:,}.")


def listing(items: Any, most: int = 8) -> str:
    """A few items for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
