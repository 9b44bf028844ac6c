"""The CPU's kernels for tests and corrected counts, in the manner of `cpu_kernels`."""

import numpy as np

from cobra_gpu.backend.blocks import Array
from cobra_gpu.backend.cpu_kernels import kernel


@kernel()
def add_moments(
    values: Array, genes: Array | None, offsets: Array, cells: Array, groups: Array, spare: Array, out: Array
) -> None:
    """`cells` are sorted by group. Their first group may be another thread's last, so it goes to `spare`."""
    for cell in cells:
        sums = spare if groups[cell] == groups[cells[0]] else out[groups[cell]]
        first, second, third = sums[0], sums[1], sums[2]
        start = offsets[cell]
        row = values[start : offsets[cell + 1]]
        for j in range(row.size):
            gene = np.uint32(j) if genes is None else np.uint32(genes[np.uint64(start + j)])
            value = np.float64(row[j])
            first[gene] += value
            second[gene] += value * value
            third[gene] += value * value * value
