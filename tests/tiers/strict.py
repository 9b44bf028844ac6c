"""A backend whose arrays live on array-api-strict's second device, and whose kernels are the CPU's."""

import array_api_strict as xp
import numpy as np

from cobra_gpu.backend import Backend, cpu
from cobra_gpu.backend.blocks import map_arrays

DEVICE = xp.Device("device1")
ARRAY = type(xp.zeros(1))


def _through_cpu(name):
    def primitive(self, block, *arguments):
        inner = [value if isinstance(value, int) else map_arrays(self.buffer, value) for value in arguments]
        result = getattr(cpu(), name)(map_arrays(self.buffer, block), *inner)
        return None if result is None else map_arrays(self.upload, result)

    primitive.__name__ = name
    return primitive


class Strict(Backend):
    name = "strict"
    xp = xp
    device = DEVICE
    tile_values = 1 << 16

    def owns(self, array):
        return isinstance(array, ARRAY) and array.device == DEVICE

    def buffer(self, array):
        """The NumPy array inside."""
        if not self.owns(array):
            raise TypeError(f"A kernel was given a {type(array).__name__} that is not on the device.")
        return array._array

    def contiguous(self, array):
        return array if self.buffer(array).flags.c_contiguous else self.upload(self.buffer(array))

    def to_host(self, array):
        return self.buffer(array).copy()

    def upload(self, array):
        return xp.asarray(np.array(array, order="C"), device=DEVICE)

    def free_bytes(self):
        return 1 << 32

    def block_values(self, *, resident):
        return 1 << 18

    def has_repeats(self, genes, offsets, n_genes):
        return cpu().has_repeats(self.buffer(genes), self.buffer(offsets), n_genes)

    add_sums = _through_cpu("add_sums")
    subtract = _through_cpu("subtract")
    survey = _through_cpu("survey")
    log1p = _through_cpu("log1p")
    take_sparse_genes = _through_cpu("take_sparse_genes")
    redraw = _through_cpu("redraw")
    widen = _through_cpu("widen")
