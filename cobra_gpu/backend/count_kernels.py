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


@kernel()
def redraw(
    values: Array,
    genes: Array | None,
    offsets: Array,
    start: int,
    stop: int,
    keys: Array,
    groups: Array,
    sizes: Array,
    table: Array,
    new_values: Array,
    new_genes: Array,
    lengths: Array,
) -> tuple[int, int]:
    """Pack rows while another is sure to fit, and return the next row and the number of entries.

    A zero gains a count with a chance of at most the mean gain, so a vectorised test passes over nearly all of them.
    """
    n_genes, end = table.shape[2], 0
    row, marked, listed = (
        np.zeros(n_genes, values.dtype),
        np.empty(n_genes, np.uint8),
        np.empty(n_genes, np.uint32),
    )
    for cell in range(start, stop):
        if end + n_genes > new_values.size:
            return cell, end
        scales, rates, dispersions = table[groups[cell], 0], table[groups[cell], 1], table[groups[cell], 2]
        key, size, first = keys[cell], sizes[cell], offsets[cell]
        stored = values[first : offsets[cell + 1]]
        for j in range(stored.size):
            row[np.uint32(j) if genes is None else np.uint32(genes[np.uint64(first + j)])] = stored[j]
        reach = np.float32(size * 2**24 * 1.001)  # a little more, for float32's rounding
        for j in range(n_genes):
            chance = np.float32(np.int32(_bits(key, j) >> 8))
            marked[j] = (row[j] != 0) | (chance < (scales[j] - np.float32(1)) * rates[j] * reach)
        n_listed = 0
        for j in range(n_genes):
            listed[np.uint32(n_listed)] = j
            n_listed += marked[j]
        before = end
        for gene in listed[:n_listed]:
            count = _redrawn(
                np.float64(row[gene]), scales[gene], rates[gene] * size, dispersions[gene], key, gene
            )
            new_values[np.uint64(end)], new_genes[np.uint64(end)], row[gene] = count, gene, 0
            end += count > 0
        lengths[cell] = end - before
    return stop, end


# The functions below are those of counts.cu, operation for operation. Its comments explain them.


@kernel(forceinline=True)
def _bits(key: int, gene: int) -> int:
    x = np.uint32(np.uint32(np.uint32(gene) + np.uint32(key)) * np.uint32(0x9E3779B1))
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(16)) ^ np.uint32(key >> 32)) * np.uint32(0x7FEB352D))
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(15))) * np.uint32(0x846CA68B))
    return np.uint32(x ^ (x >> np.uint32(16)))  # type: ignore[return-value]


@kernel(forceinline=True)
def _uniform(key: int, gene: int, draw: int) -> float:
    return (_bits(key ^ (draw * 0x2545F4914F6CDD), gene) + 0.5) / 4294967296.0


@kernel(forceinline=True)
def _redrawn(count: float, scale: Array, mean: float, dispersion: float, key: int, gene: int) -> float:
    if count != np.floor(count):
        count = np.floor(count + _uniform(key, gene, 1))
    count, scale = max(count, 0.0), np.float64(scale)
    if scale > 1:
        gain = (scale - 1) * mean / (1 + mean * dispersion)
        moved, excess = gain * (1 + dispersion * count), gain * dispersion
    else:
        share = min(scale, 1 - scale)
        moved, excess = share * count, -share
    uniform = _uniform(key, gene, 0)
    drawn = _variate(uniform, moved, excess, key, gene) if uniform < moved else 0.0
    if scale > 1:
        return count + drawn
    return min(drawn, count) if scale < 0.5 else max(count - drawn, 0.0)


@kernel()
def _variate(uniform: float, mean: float, excess: float, key: int, gene: int) -> float:
    if mean == -excess:
        return 1.0
    log_zero = -mean * (np.log1p(excess) / excess if excess != 0 else 1.0)
    if log_zero > -32:
        chance = np.exp(log_zero)
        tail, drawn = 1 - chance, 0.0
        while uniform < tail:
            chance *= (mean + drawn * excess) / ((1 + excess) * (drawn + 1))
            tail -= chance
            drawn += 1
        return drawn
    draw, x, radius = 0, 0.0, 1.0
    while radius >= 1:
        draw += 2
        x, y = 2 * _uniform(key, gene, draw) - 1, 2 * _uniform(key, gene, draw + 1) - 1
        radius = x * x + y * y
    z = x * np.sqrt(-2 * np.log(radius) / radius)
    drawn = mean + z * np.sqrt(mean * (1 + excess)) + (z * z - 1) * (1 + 2 * excess) / 6
    return max(np.floor(drawn + 0.5), 0.0)
