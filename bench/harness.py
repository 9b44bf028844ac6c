"""What the benchmarks share: a timer, a table of ratios, and simulated counts."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cobra_gpu as cg


@dataclass(frozen=True)
class Row:
    """A time beside a floor's or a peer's from the same run. `goal` is the largest ratio that meets it."""

    name: str
    seconds: float
    against: str = ""
    against_seconds: float | None = None
    goal: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.against_seconds is None else self.seconds / self.against_seconds

    @property
    def met(self) -> bool | None:
        return None if self.goal is None or self.ratio is None else self.ratio <= self.goal


def best_of(function: Callable[[], Any], repeats: int = 3, *, warm_up: bool = True) -> float:
    """The shortest of a few calls, in seconds. Freeing the result is not timed."""
    times = []
    for _ in range(repeats + warm_up):
        gc.collect()
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
        del result
    return min(times[warm_up:])


def peak_bytes(function: Callable[[], Any]) -> int:
    tracemalloc.start()  # it sees NumPy's buffers, and the kernels allocate nothing
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def on_card(backend: Any, function: Callable[[], Any], repeats: int = 3) -> float:
    """`best_of` for work that a GPU does after the call has returned."""
    return best_of(lambda: (function(), backend.synchronize()), repeats)


def show(rows: Iterable[Row]) -> list[Row]:
    """Print a Markdown table as the rows arrive."""
    print("| What | Seconds | Against | Seconds | Ratio | Goal |\n|---|---|---|---|---|---|")
    shown = []
    for row in rows:
        against = "" if row.ratio is None else f"{row.against_seconds:.3g}"
        ratio = "" if row.ratio is None else f"{row.ratio:.3g}"
        goal = "" if row.met is None else f"{row.goal:.3g}, {'met' if row.met else 'MISSED'}"
        print(
            f"| {row.name} | {row.seconds:.3g} | {row.against} | {against} | {ratio} | {goal} |", flush=True
        )
        shown.append(row)
    return shown


@lru_cache(maxsize=1)
def _atlas(*shape: int, **options: Any) -> Any:
    return cg.datasets.atlas(*shape, **options)


def counts(n_cells: int, n_genes: int, density: float = 0.1, **options: Any) -> Any:
    """Simulated CSR counts with `batch`, `cell_type` and `condition`. The last draw is kept."""
    return _atlas(n_cells, n_genes, density=density, **options).copy()
