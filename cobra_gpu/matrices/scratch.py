"""Temporary arrays on disk. Their files have no name, so they go with the process even if it is killed."""

import tempfile
import threading
import weakref
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Scratch:
    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, folder: Path | None) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._row_bytes = prod(shape[1:]) * self.dtype.itemsize
        self._file, self._lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, getattr(self._file, "raw", self._file).close)  # raw: nothing is left to flush

    def __getitem__(self, run: slice) -> NDArray[Any]:
        rows = np.empty((run.stop - run.start, *self.shape[1:]), self.dtype)
        with self._lock:
            self._file.seek(run.start * self._row_bytes)
            self._file.readinto(rows.data)
        return rows

    def put(self, start: int, rows: NDArray[Any]) -> None:
        with self._lock:
            self._file.seek(start * self._row_bytes)
            self._file.write(np.ascontiguousarray(rows, self.dtype).data)
            self._file.flush()


class Unpacked:
    """A compressed array whose rows are kept as the first pass reads them: gzip is slower than any pass."""

    def __init__(self, packed: Any, folder: Path | None) -> None:
        self.shape, self.chunks = packed.shape, packed.chunks
        self._packed, self._kept, self._n_kept = packed, Scratch(packed.shape, packed.dtype, folder), 0

    def __getitem__(self, index: slice | tuple[slice, slice]) -> NDArray[Any]:
        run = index[0] if isinstance(index, tuple) else index  # always whole rows
        if run.stop <= self._n_kept:
            return self._kept[run]
        rows = self._packed[run]
        if run.start <= self._n_kept:
            self._kept.put(run.start, rows)
            self._n_kept = run.stop
        return rows
