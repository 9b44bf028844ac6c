"""A progress bar with one run per pass over the cells. It shows only on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

PASSES = {"survey": "checking", "add_sums": "summing", "write": "writing"}
COUNTED = "{desc}: {percentage:3.0f}%|{bar}| {n:,}/{total:,} cells [{elapsed}<{remaining}]"


class Progress:
    def __init__(self, bar: tqdm) -> None:
        self._bar, self._passes = bar, 0
        self._current: str | None = None

    def __call__(self, primitive: str, done: int, total: int) -> None:
        if not total or primitive == "gather":  # a few cells are no pass
            self.announce("sampling" if total else primitive)
            return
        if primitive != self._current or done <= self._bar.n:
            self._current, self._passes = primitive, self._passes + 1
            self._bar.set_description_str(f"pass {self._passes}, {PASSES.get(primitive, 'computing')}", False)
            self._bar.total, self._bar.bar_format = total, COUNTED
            self._bar.reset(total)
        self._bar.update(done - self._bar.n)

    def announce(self, work: str) -> None:
        """Work that is not counted in cells."""
        self._current, self._bar.bar_format = None, "{desc}"
        self._bar.set_description_str(work)


@contextmanager
def progress_bar(*, quiet: bool) -> Iterator[Progress]:
    with tqdm(bar_format="{desc}", leave=False, dynamic_ncols=True, disable=quiet or None) as bar:
        yield Progress(bar)
