"""The CPU's kernels for tests and corrected counts, in the manner of `cpu_kernels`."""

import numpy as np

from cobra_gpu.backend.blocks import Array
from cobra_gpu.backend.cpu_kernels import kernel
from cobra_gpu.backend.intrinsics import prefetch

FAR_FROM_ZERO = -32.0  # the logarithm of the chance of drawing 0
STEPS = 6  # of the recursion, that are taken side by side
SMALL_COUNTS = 16  # a power of two: their logarithms are taken once for each cell


@kernel()
def add_moments(
    values: Array,
    genes: Array | None,
    offsets: Array,
    cells: Array,
    groups: Array,
    log_factors: Array | None,
    spare: Array,
    out: Array,
) -> None:
    """`cells` are sorted by group. Their first group may be another thread's last, so it goes to `spare`."""
    logs = np.zeros(SMALL_COUNTS)
    for i, cell in enumerate(cells):
        sums = spare if groups[cell] == groups[cells[0]] else out[groups[cell]]
        first, second, third = sums[0], sums[1], sums[2]
        start = offsets[cell]
        row = values[start : offsets[cell + 1]]
        if genes is not None and i + 2 < cells.size:  # rows in no order would wait for memory
            for entry in range(offsets[cells[i + 2]], offsets[cells[i + 2] + 1], 16):
                prefetch(values, entry)
                prefetch(genes, entry)
        if log_factors is not None:
            for count in range(1, SMALL_COUNTS):
                logs[count] = np.log(1 + count * log_factors[cell])
        for j in range(row.size):
            gene = np.uint32(j) if genes is None else np.uint32(genes[np.uint64(start + j)])
            value = np.float64(row[j])
            if log_factors is not None:
                slot = np.int64(value) & (SMALL_COUNTS - 1)
                value = logs[np.uint64(slot)] if slot == value else np.log(1 + value * log_factors[cell])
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

    This is the kernel of counts.cu, whose comments explain it, cut into short loops. Random outcomes would stall
    a branch, so each loop either vectorises or lists the entries that the next one needs.
    """
    n_genes, end = table.shape[2], 0
    row, marked = np.zeros(n_genes, values.dtype), np.empty(n_genes, np.uint8)
    listed, active = np.empty(n_genes, np.uint32), np.empty(n_genes, np.uint32)
    counts, scales, means, excesses, uniforms, drawn = np.empty((6, n_genes))
    every_gene = np.arange(n_genes).astype(np.uint32)  # hashing the loop's own counter takes 64-bit lanes
    work = np.empty((5, n_genes))
    for cell in range(start, stop):
        if end + n_genes > new_values.size:
            return cell, end
        own, key, size, first = table[groups[cell]], keys[cell], sizes[cell], offsets[cell]
        stored, all_scales, rates, dispersions = values[first : offsets[cell + 1]], own[0], own[1], own[2]
        for j in range(stored.size):
            row[np.uint32(j) if genes is None else np.uint32(genes[np.uint64(first + j)])] = stored[j]
        # A zero gains a count with a chance of at most the mean gain, here with room for float32's rounding.
        reach = np.float32(size * 2**24 * 1.001)
        for j in range(n_genes):
            chance = np.float32(np.int32(_bits(key, every_gene[j]) >> 8))
            marked[j] = (row[j] != 0) | (chance < (all_scales[j] - np.float32(1)) * rates[j] * reach)
        n = _list(marked, n_genes, listed)
        for j in range(n):
            gene = listed[j]
            count = np.float64(row[gene])
            if count != np.floor(count):
                count = np.floor(count + _uniform(key, gene, 1))
            counts[j], scales[j], row[gene] = max(count, 0.0), all_scales[gene], 0
            means[j], excesses[j] = rates[gene] * size, dispersions[gene]
        for j in range(n):
            uniforms[j] = _uniform(key, listed[j], 0)
        _moments(n, counts, scales, means, excesses)
        for j in range(n):
            # The chance of drawing two is at most `pairs`, and that of any at least the mean less `pairs`.
            uniform, mean, pairs = uniforms[j], means[j], means[j] * (means[j] + excesses[j]) / 2
            drawn[j] = uniform < mean
            marked[j] = (uniform < mean) & ((uniform < pairs) | (uniform >= mean - pairs))
        _variates(active[: _list(marked, n, active)], uniforms, means, excesses, key, listed, work, drawn)
        for j in range(n):
            thinned = min(drawn[j], counts[j]) if scales[j] < 0.5 else max(counts[j] - drawn[j], 0.0)
            counts[j] = counts[j] + drawn[j] if scales[j] > 1 else thinned
        before = end
        for j in range(n):
            new_values[np.uint64(end)], new_genes[np.uint64(end)] = counts[j], listed[j]
            end += counts[j] > 0
        lengths[cell] = end - before
    return stop, end


@kernel()
def _list(marked: Array, length: int, out: Array) -> int:
    count = 0
    for j in range(length):
        out[np.uint64(count)] = j
        count += marked[j]
    return count


@kernel()
def _moments(n: int, counts: Array, scales: Array, means: Array, excesses: Array) -> None:
    """Replace the counts' means and dispersions by the mean and the excess of what is to be drawn."""
    for j in range(n):
        scale, mean, dispersion = scales[j], means[j], excesses[j]
        share, gain = min(scale, 1 - scale), (scale - 1) * mean / (1 + mean * dispersion)
        means[j] = gain * (1 + dispersion * counts[j]) if scale > 1 else share * counts[j]
        excesses[j] = gain * dispersion if scale > 1 else -share


@kernel()
def _variates(
    active: Array,
    uniforms: Array,
    means: Array,
    excesses: Array,
    key: int,
    genes: Array,
    work: Array,
    out: Array,
) -> None:
    """`_variate` for the active entries, with the first steps of its recursion taken side by side."""
    uniform, mean, excess, zero, drawn = work[0], work[1], work[2], work[3], work[4]
    for i, j in enumerate(active):
        uniform[i], mean[i], excess[i] = uniforms[j], means[j], excesses[j]
        zero[i] = _log_zero(means[j], excesses[j])
    for i in range(active.size):
        zero[i] = np.exp(zero[i]) if zero[i] > FAR_FROM_ZERO else 0.0
    for i in range(active.size):
        chance, tail, count, inverse = zero[i], 1 - zero[i], 0.0, 1 / (1 + excess[i])
        for step in range(STEPS):
            count += uniform[i] < tail
            chance *= (mean[i] + step * excess[i]) * inverse * (1 / (step + 1))
            tail -= chance
        drawn[i] = count
    for i, j in enumerate(active):
        out[j] = drawn[i] if drawn[i] < STEPS else _variate(uniform[i], mean[i], excess[i], key, genes[j])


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
def _log_zero(mean: float, excess: float) -> float:
    base = 1 + excess
    return -mean * (np.log(base) / (base - 1) if base != 1 else 1.0)


@kernel()
def _variate(uniform: float, mean: float, excess: float, key: int, gene: int) -> float:
    log_zero = _log_zero(mean, excess)
    if log_zero > FAR_FROM_ZERO:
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
