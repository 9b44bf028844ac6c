"""The CPU's primitives, as serial numba kernels over a run of rows.

A block arrives as flat `values`, their `genes` and the rows' `offsets`. For a dense block `genes` is None,
and numba compiles only that branch. Plain loops compile several times faster than array expressions.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from cobra_gpu.backend.blocks import Array
from cobra_gpu.backend.prefetch import prefetch

AHEAD = 6  # rows
MEMO = 64  # a power of two


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(function, nogil=True, cache=True, error_model="numpy", **options)
        except RuntimeError:  # no writable cache folder: compile in each process
            return numba.njit(function, nogil=True, error_model="numpy", **options)

    return compile_lazily


@kernel()
def add_sparse_sums(
    values: Array,
    genes: Array,
    offsets: Array,
    cells: Array,
    groups: Array,
    weights: Array,
    columns: Array | None,
    squared: bool,
    spare: Array,
    out: Array,
) -> None:
    """`cells` are sorted by group. Their first group may be another thread's last, so it goes to `spare`."""
    for i in range(cells.size):
        cell, group = cells[i], groups[cells[i]]
        sums = spare if group == groups[cells[0]] else out[group]
        row, where = values[offsets[cell] : offsets[cell + 1]], genes[offsets[cell] : offsets[cell + 1]]
        if i + 2 * AHEAD < cells.size:  # short rows in no order would wait for memory
            later, soon = cells[i + 2 * AHEAD], cells[i + AHEAD]
            prefetch(offsets, later)
            prefetch(groups, later)
            prefetch(weights, later * weights.shape[1])
            for entry in range(offsets[soon], offsets[soon] + 48, 16):
                prefetch(values, entry)
                prefetch(genes, entry)
        for k in range(weights.shape[1]):
            weight, total = weights[cell, k], sums[k if columns is None else columns[cell, k]]
            if columns is None or weight != 0:
                for j in range(row.size):
                    total[np.uint32(where[j])] += weight * row[j] * (row[j] if squared else 1.0)


@kernel()
def add_dense_sums(
    rows: Array,
    cells: Array,
    groups: Array,
    weights: Array,
    columns: Array | None,
    squared: bool,
    spare: Array,
    out: Array,
) -> None:
    """Like `add_sparse_sums`. Rows queue up for each sum, since adding four at once fills the memory bus."""
    width = spare.shape[0]
    queued, lengths, factors = np.empty((width, 4), np.int64), np.zeros(width, np.int64), np.empty((width, 4))
    for i in range(cells.size):
        cell, group = cells[i], groups[cells[i]]
        sums = spare if group == groups[cells[0]] else out[group]
        for k in range(weights.shape[1]):
            if columns is not None and weights[cell, k] == 0:
                continue
            column = k if columns is None else columns[cell, k]
            queued[column, lengths[column]], factors[column, lengths[column]] = cell, weights[cell, k]
            lengths[column] += 1
            if lengths[column] == 4:
                _add_rows(rows, queued[column], factors[column], 4, squared, sums[column])
                lengths[column] = 0
        if i + 1 == cells.size or groups[cells[i + 1]] != group:
            for column in range(width):
                if lengths[column]:
                    _add_rows(rows, queued[column], factors[column], lengths[column], squared, sums[column])
                    lengths[column] = 0


@kernel()
def _add_rows(rows: Array, cells: Array, weights: Array, count: int, squared: bool, total: Array) -> None:
    if count == 4 and not squared:
        a, b, c, d = rows[cells[0]], rows[cells[1]], rows[cells[2]], rows[cells[3]]
        p, q, r, s = weights[0], weights[1], weights[2], weights[3]
        for j in range(total.size):
            total[j] = total[j] + p * a[j] + q * b[j] + r * c[j] + s * d[j]
        return
    for i in range(count):
        row, weight = rows[cells[i]], weights[i]
        for j in range(total.size):
            total[j] += weight * row[j] * (row[j] if squared else 1.0)


@kernel()
def subtract(
    values: Array,
    genes: Array | None,
    offsets: Array,
    cells: Array,
    groups: Array,
    weights: Array,
    columns: Array | None,
    table: Array,
    out: Array,
) -> None:
    """A cell's terms are added four at a time, padded with weights of zero."""
    terms, factors = np.zeros(weights.shape[1] + 4, np.int64), np.zeros(weights.shape[1] + 4)
    zeros, partial, effect = np.zeros(out.shape[1]), np.zeros(out.shape[1]), np.zeros(out.shape[1])
    for cell in cells:
        effects, row, result = table[groups[cell]], values[offsets[cell] : offsets[cell + 1]], out[cell]
        count = 0
        for k in range(weights.shape[1]):
            terms[count], factors[count] = k if columns is None else columns[cell, k], weights[cell, k]
            count += columns is None or weights[cell, k] != 0
        for k in range(count, count + 4):
            terms[k], factors[k] = terms[0], 0.0
        if count == 1:  # the common case needs no buffer
            p, a = factors[0], effects[terms[0]]
            if genes is None:
                for j in range(a.size):
                    result[j] = row[j] - p * a[j]
            else:
                for j in range(a.size):
                    result[j] = 0.0 - p * a[j]
                where = genes[offsets[cell] : offsets[cell + 1]]
                for j in range(row.size):
                    result[np.uint32(where[j])] = row[j] - p * a[np.uint32(where[j])]
            continue
        for k in range(0, max(count, 1), 4):
            a, b, c, d = (
                effects[terms[k]],
                effects[terms[k + 1]],
                effects[terms[k + 2]],
                effects[terms[k + 3]],
            )
            p, q, r, s = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
            partial, effect = effect, partial  # a loop that reads and writes one array is not vectorised
            before = partial if k else zeros
            if genes is None and k + 4 >= count:
                for j in range(a.size):
                    result[j] = row[j] - (before[j] + p * a[j] + q * b[j] + r * c[j] + s * d[j])
            else:
                for j in range(a.size):
                    effect[j] = before[j] + p * a[j] + q * b[j] + r * c[j] + s * d[j]
        if genes is not None:
            for j in range(effect.size):
                result[j] = 0.0 - effect[j]
            where = genes[offsets[cell] : offsets[cell + 1]]
            for j in range(row.size):
                result[np.uint32(where[j])] = row[j] - effect[np.uint32(where[j])]


@kernel(fastmath={"reassoc", "nsz"})
def survey(
    values: Array, bits: Array, offsets: Array, start: int, stop: int, sign: int, peaks: Array, out: Array
) -> None:
    """`bits` are the values seen as integers. Positive floats are in the same order, and that maximum vectorises."""
    for cell in range(start, stop):
        row, row_bits = values[offsets[cell] : offsets[cell + 1]], bits[offsets[cell] : offsets[cell + 1]]
        total, fractional, top, depth = 0.0, False, bits.dtype.type(0), bits.dtype.type(0)
        for j in range(row.size):
            total += row[j]
            fractional |= row[j] != np.floor(row[j])
            top, depth = max(top, row_bits[j]), max(depth, bits.dtype.type(row_bits[j] ^ sign))
        out[cell, 0], peaks[cell, 0], peaks[cell, 1], out[cell, 3] = total, depth, top, fractional


@kernel()
def log1p(
    values: Array,
    genes: Array | None,
    offsets: Array,
    start: int,
    stop: int,
    cell_factors: Array,
    groups: Array,
    gene_factors: Array,
    memo: Array,
    out: Array,
) -> None:
    """A cell's counts are mostly the same few numbers, so `memo` keeps values and their logarithms."""
    seen, logs = memo[0], memo[1]
    for cell in range(start, stop):
        first, last = offsets[cell], offsets[cell + 1]
        row, result, factors = values[first:last], out[first:last], gene_factors[groups[cell]]
        for entry in range(MEMO):
            seen[entry] = logs[entry] = 0.0
        for j in range(row.size):
            slot = np.uint64(np.int64(row[j]) & (MEMO - 1))
            if seen[slot] != row[j]:
                seen[slot], logs[slot] = row[j], np.log1p(row[j] * cell_factors[cell])
            log = logs[slot]
            if genes is None:
                result[j] = log * factors[j]
            else:
                result[j] = log * factors[np.uint32(genes[np.uint64(first + j)])]


@kernel()
def widen(values: Array, genes: Array | None, offsets: Array, start: int, stop: int, out: Array) -> None:
    for cell in range(start, stop):
        row, result = values[offsets[cell] : offsets[cell + 1]], out[cell]
        if genes is None:
            for j in range(row.size):
                result[j] = row[j]
        else:
            for j in range(result.size):
                result[j] = 0.0
            where = genes[offsets[cell] : offsets[cell + 1]]
            for j in range(row.size):
                result[np.uint32(where[j])] = row[j]


@kernel()
def take_genes(
    values: Array,
    genes: Array,
    offsets: Array,
    start: int,
    stop: int,
    position: Array,
    kept_values: Array,
    kept_genes: Array,
    lengths: Array,
) -> int:
    """Pack the kept entries from ``offsets[start]`` on, without a branch, and return where they end."""
    end = offsets[start]
    for cell in range(start, stop):
        before = end
        row, where = values[offsets[cell] : offsets[cell + 1]], genes[offsets[cell] : offsets[cell + 1]]
        for j in range(row.size):
            gene = position[np.uint32(where[j])]
            kept_values[np.uint64(end)], kept_genes[np.uint64(end)] = row[j], gene
            end += gene >= 0
        lengths[cell] = end - before
    return end


@kernel()
def sparse_matmul(values: Array, genes: Array, offsets: Array, right: Array, out: Array) -> None:
    """Four entries at a time, so that each load and store of the result serves four products."""
    for cell in range(offsets.size - 1):
        row, where = values[offsets[cell] : offsets[cell + 1]], genes[offsets[cell] : offsets[cell + 1]]
        result = out[cell]
        for k in range(result.size):
            result[k] = 0.0
        for j in range(0, row.size - 3, 4):
            a, b, c, d = right[where[j]], right[where[j + 1]], right[where[j + 2]], right[where[j + 3]]
            p, q, r, s = row[j], row[j + 1], row[j + 2], row[j + 3]
            for k in range(result.size):
                result[k] += (p * a[k] + q * b[k]) + (r * c[k] + s * d[k])
        for j in range(row.size - row.size % 4, row.size):
            a, p = right[where[j]], row[j]
            for k in range(result.size):
                result[k] += p * a[k]


@kernel()
def add_sparse_rmatmul(values: Array, genes: Array, offsets: Array, right: Array, out: Array) -> None:
    for cell in range(offsets.size - 1):
        row, where = values[offsets[cell] : offsets[cell + 1]], genes[offsets[cell] : offsets[cell + 1]]
        factors = right[cell]
        for j in range(row.size):
            total, value = out[np.uint32(where[j])], row[j]
            for k in range(factors.size):
                total[k] += value * factors[k]


@kernel()
def add_sparse_half_gram(
    values: Array,
    genes: Array,
    offsets: Array,
    entries: Array,
    cells: Array,
    columns: Array,
    own_genes: Array,
    height: int,
    cursors: Array,
    out: Array,
) -> None:
    """Each entry times those before it in its row.

    Going gene by gene keeps one row of `out` in the cache, and taking `height` cells at a time keeps theirs.
    """
    for bottom in range(height, offsets.size - 1 + height, height):
        for gene in own_genes:
            total, k = out[gene], cursors[gene]
            while k < columns[gene + 1] and cells[k] < bottom:
                entry = np.uint64(entries[k])
                value = np.float64(values[entry])
                for j in range(np.uint64(offsets[cells[k]]), entry):
                    total[np.uint32(genes[j])] += value * values[j]
                total[gene] += 0.5 * value * value
                k += 1
            cursors[gene] = k
