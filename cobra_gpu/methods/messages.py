"""Telling the user what happened."""

import logging
import warnings
from collections.abc import Iterable
from typing import Any

logger = logging.getLogger("cobra_gpu")


def report(notes: Iterable[str], n_singletons: int) -> None:
    """Tell the caller of a public function what was left uncorrected."""
    if n_singletons:
        logger.info(
            "Cells that have no other cell to be compared with keep their values: %s.", f"{n_singletons:,}"
        )
    for note in notes:
        warnings.warn(note, stacklevel=3)


def listing(items: Any, most: int = 8) -> str:
    """A few items for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
