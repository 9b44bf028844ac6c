"""The CPU's primitives, as serial numba kernels over a run of rows.

A block arrives as flat `values`, their `genes` and the rows' `offsets`. For a dense block `genes` is None,
and numba compiles only that branch. Plain loops compile several times faster than array expressions.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from cobra_gpu.backend.blocks import Array
from cobra_gpu.backend.intrinsics import prefetch

AHEAD = 6  # rows
TABLE = 16  # counts whose logarithms are taken once per cell
LOG_2, ROOT_HALF = float(np.log(2)), int(np.sqrt(0.5).view(np.int64))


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
                _add_rows(rows, queued[column], factors[column], lengths[column], squared, sums[column])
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
    for i in range(cells.size):
        cell = cells[i]
        if i + 2 < cells.size and cells[i + 1] != cell + 1:  # rows in no order would wait for memory
            prefetch(offsets, cells[i + 2])
            prefetch(weights, cells[i + 2] * weights.shape[1])
            for j in range(0, min(out.shape[1], 512), 16):
                prefetch(out, cells[i + 1] * out.shape[1] + j)
            for entry in range(offsets[cells[i + 1]], offsets[cells[i + 1]] + 48, 16):
                prefetch(values, entry)
                if genes is not None:
                    prefetch(genes, entry)
        effects, row, result = table[groups[cell]], values[offsets[cell] : offsets[cell + 1]], out[cell]
        count = 0
        for k in range(weights.shape[1]):
            terms[count], factors[count] = k if columns is None else columns[cell, k], weights[cell, k]
            count += columns is None or weights[cell, k] != 0
        for k in range(count, count + 4):
            terms[k], factors[k] = terms[0], 0.0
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
            if k + 4 < count:
                for j in range(a.size):
                    effect[j] = before[j] + p * a[j] + q * b[j] + r * c[j] + s * d[j]
                continue
            if count == 1:  # the common case
                for j in range(a.size):
                    result[j] = (row[j] if genes is None else 0.0) - p * a[j]
            else:
                for j in range(a.size):
                    total = before[j] + p * a[j] + q * b[j] + r * c[j] + s * d[j]
                    result[j] = (row[j] if genes is None else 0.0) - total
            if genes is not None:
                where = genes[offsets[cell] : offsets[cell + 1]]
                for j in range(row.size):
                    g = np.uint32(where[j])
                    total = p * a[g] if count == 1 else before[g] + p * a[g] + q * b[g] + r * c[g] + s * d[g]
                    result[g] = row[j] - total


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


@kernel(inline="always")
def _log1p(x: float) -> float:
    """``log1p(max(x, 0))`` to rounding, without a branch or a call, so that loops over it are vectorised.

    With ``1 + x = m 2^k`` and m within a factor of √2 of 1, ``log m = 2 atanh(s)`` for ``s = (m - 1) / (m + 1)``.
    """
    x = 0.0 if x < 0 else x
    u = 1.0 + x
    bits = np.float64(u).view(np.int64)
    k = (bits - ROOT_HALF) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    w = z * z
    odd = 1 / 3 + w * (1 / 7 + w * (1 / 11 + w * (1 / 15 + w * (1 / 19))))
    even = 1 / 5 + w * (1 / 9 + w * (1 / 13 + w * (1 / 17 + w * (1 / 21))))
    lost = (x - (u - 1.0)) / u  # what rounding 1 + x took away
    return np.int32(k) * LOG_2 + (2 * s + (2 * s * z * (odd + z * even) + lost))


@kernel()
def log1p(
    values: Array,
    genes: Array | None,
    offsets: Array,
    start: int,
    stop: int,
    cell_factors: Array,
    groups: Array,
    gene_factors: Array | None,
    n_genes: int,
    out: Array,
) -> None:
    """A cell's counts are mostly small numbers, which are looked up. The others are put aside and taken together."""
    table, rounded = np.zeros(TABLE + 1), np.zeros(TABLE + 1, out.dtype)
    others, places, slots = np.empty(n_genes), np.empty(n_genes + 1, np.uint32), np.empty(n_genes, np.uint32)
    for cell in range(start, stop):
        first, last, factor = offsets[cell], offsets[cell + 1], cell_factors[cell]
        row, result = values[first:last], out[first:last]
        for count in range(table.size - 1):
            table[count] = rounded[count] = _log1p(np.int32(count) * factor)
        has_others, n_others = False, 0
        for j in range(row.size):
            whole = np.int32(row[j] if 0 <= row[j] < TABLE else values.dtype.type(0))
            is_other = values.dtype.type(whole) != row[j]
            slots[j] = np.int32(TABLE) if is_other else whole
            has_others |= is_other
        if has_others:
            for j in range(row.size):
                places[np.uint64(n_others)] = j
                n_others += slots[j] == TABLE
            for i in range(n_others):
                others[i] = row[places[i]]
            for i in range(n_others):
                others[i] = _log1p(others[i] * factor)
        for j in range(row.size):
            if gene_factors is None:
                result[j] = rounded[slots[j]]
            else:
                result[j] = _scaled(table[slots[j]], gene_factors, groups[cell], genes, first, j)
        for i in range(n_others):
            result[places[i]] = _scaled(others[i], gene_factors, groups[cell], genes, first, places[i])


@kernel()
def _scaled(
    value: float, factors: Array | None, group: int, genes: Array | None, first: int, j: int
) -> float:
    if factors is None:
        return value
    return value * factors[np.uint64(group), np.uint64(j if genes is None else genes[np.uint64(first + j)])]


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
def take_dense_genes(rows: Array, genes: Array, out: Array) -> None:
    for cell in range(len(rows)):
        row, result = rows[cell], out[cell]
        for j in range(genes.size):
            result[j] = row[np.uint64(genes[j])]
