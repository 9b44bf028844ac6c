"""Host blocks that stay on the GPU after their first upload, so that later passes leave the bus alone."""

import weakref
from typing import Any

from numpy.typing import NDArray

from cobra_gpu.backend import Backend, Block, Csr
from cobra_gpu.backend.blocks import map_arrays, take_run
from cobra_gpu.backend.choice import KEPT_SHARE
from cobra_gpu.matrices.step import Step


class Uploads:
    """The blocks of one source that are on the GPU: whole, or as a step that picks genes has left them."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._room = int(KEPT_SHARE * backend.free_bytes())
        self.block_values = backend.block_values(resident=False)
        """Fixed, so that each pass cuts the same blocks however much memory the others have taken."""
        self._kept: dict[int, list[tuple[int, int, Block, NDArray[Any] | None]]] = {}
        self._picks: list[Step | None] = []  # alive, so that no other object takes their id

    def holds(self, start: int, stop: int, pick: Step | None) -> bool:
        """Whether the rows lie within one kept block."""
        return any(first <= start and stop <= last for first, last, *_ in self._kept.get(id(pick), []))

    def rows(self, start: int, stop: int, pick: Step | None) -> Block:
        first, _, block, offsets = next(each for each in self._kept[id(pick)] if each[0] <= start < each[1])
        return take_run(block, start - first, stop - first, offsets)

    def send(self, block: Block, start: int, pick: Step | None, *, keep: bool) -> tuple[Block, bool]:
        """Upload a host block, and say whether it stays."""
        sent, kept = map_arrays(self._backend.upload, block), self._kept.setdefault(id(pick), [])
        size = block.data.nbytes + block.indices.nbytes if isinstance(block, Csr) else block.nbytes
        if not keep or size > self._room or (kept and start < kept[-1][1]):
            return sent, False
        if not self._picks:  # once the blocks are dropped, an upload may reuse memory that kernels still read
            weakref.finalize(self, self._backend.synchronize).atexit = False
        self._room -= size
        self._picks.append(pick)
        kept.append((start, start + block.shape[0], sent, getattr(block, "indptr", None)))
        return sent, True
