"""The matrices of one or more files, one below the other, as a single source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from cobra_gpu.backend import Backend, Block, Csr, cpu
from cobra_gpu.backend.blocks import concatenate
from cobra_gpu.matrices.scratch import Unpacked
from cobra_gpu.matrices.sources import Source


@dataclass(frozen=True)
class Part:
    name: str
    """For messages: where the matrix is."""
    source: Source
    genes: NDArray[np.intp] | None = None
    """Where the stack's genes are in this part. None means all of them, in order."""

    def read(self, start: int, stop: int) -> Block:
        try:
            block = self.source.read(start, stop)
        except (OSError, RuntimeError, ValueError) as error:  # each decompressor has its own kind
            raise ValueError(f"Cannot read {self.name}: {error}") from error
        if self.genes is None:
            return block
        position = np.full(self.source.shape[1], -1, np.int32)
        position[self.genes] = np.arange(len(self.genes))
        return cpu().take_genes(block, self.genes, position)


class Stacked:
    """Dense if every part is, and float64 if any part is."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts, sources = parts, [part.source for part in parts]
        self.starts = list(accumulate((source.shape[0] for source in sources), initial=0))
        self.shape = self.starts[-1], sources[0].shape[1] if parts[0].genes is None else len(parts[0].genes)
        self.dtype: np.dtype[Any] = np.result_type(*(source.dtype for source in sources))
        self.is_dense = all(source.is_dense for source in sources)
        self.n_values = sum(source.n_values for source in sources)
        self.home: Backend = cpu()
        self.on_disk = self.copies = True

    def bounds(self, values: int, *, dense: bool) -> list[int]:
        parts = zip(self.starts, self.parts, strict=False)
        return sorted(
            {first + row for first, part in parts for row in part.source.bounds(values, dense=dense)}
        )

    def read(self, start: int, stop: int) -> Block:
        blocks = [
            self._uniform(part.read(max(start, first) - first, min(stop, last) - first))
            for (first, last), part in zip(pairwise(self.starts), self.parts, strict=True)
            if max(start, first) < min(stop, last)
        ]
        return concatenate(self.home.xp, blocks)

    def unpack_once(self, folder: Path, room: int) -> None:
        """Keep HDF5's compressed arrays unpacked in a folder, in at most `room` bytes. zarr's codecs are fast."""
        for part in self.parts:
            for name in ("array", "data", "indices"):
                array: Any = getattr(part.source, name, None)
                if getattr(array, "compression", None) and array.nbytes <= room:
                    setattr(part.source, name, Unpacked(array, folder))
                    room -= array.nbytes

    def _uniform(self, block: Block) -> Block:
        if isinstance(block, Csr):
            return replace(block, data=block.data.astype(self.dtype, copy=False))
        if self.is_dense:
            return block.astype(self.dtype, copy=False)
        rows = scipy.sparse.csr_array(block, dtype=self.dtype)
        return Csr(rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int64), self.shape[1])
