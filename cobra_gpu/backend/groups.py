"""Host kernels over a few columns of per-cell metadata, each one pass in the cells' own order."""

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend.blocks import Array
from cobra_gpu.backend.cpu_kernels import kernel
from cobra_gpu.backend.threads import in_pieces

RUN = 1 << 17  # cells; fixed, so that the result does not depend on the number of threads


def renumber(codes: Array, n_codes: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Number codes below `n_codes` in order of first appearance. Also returns each one's first cell.

    A negative code becomes -1.
    """
    out, first = np.empty(len(codes), np.int64), np.empty(n_codes, np.int64)
    return out, first[: _renumber(codes, np.full(n_codes, -1), first, out)]


def triangles(columns: Array, centres: Array, groups: Array) -> NDArray[np.float64]:
    """The R of a QR decomposition of ``[1, columns.T - centres[groups]]`` in each group and run of cells.

    The result is runs x groups x width x width. Its rows have the same inner products as the cells'.
    """
    width, n_cells = len(columns) + 1, len(groups)
    run = max(RUN, 64 * len(centres))
    out = np.zeros((-(-n_cells // run), len(centres), width, width))

    def piece(first: int, last: int) -> None:
        for i in range(first, last):
            _rotate_in(
                columns, centres, groups, i * run, min((i + 1) * run, n_cells), np.empty(width), out[i]
            )

    in_pieces(piece, len(out), n_cells * width * width)
    scales = np.sqrt(np.diagonal(out, axis1=2, axis2=3))
    return scales[..., None] * (np.triu(out, 1) + np.eye(width))


def transform(columns: Array, centres: Array, maps: Array, groups: Array) -> NDArray[np.float64]:
    """``[1, columns.T - centres[groups]] @ maps[groups]`` for upper-triangular maps that keep the 1."""
    out = np.empty((len(groups), len(columns) + 1))
    in_pieces(lambda *rows: _transform(columns, centres, maps, groups, *rows, out), len(out), 4 * out.size)
    return out


def quadratic_forms(rows: Array, forms: Array, groups: Array) -> NDArray[np.float64]:
    """``rows[i] @ forms[groups[i]] @ rows[i]`` for each cell, where the forms are symmetric."""
    out = np.empty(len(groups))
    in_pieces(lambda *run: _quadratic_forms(rows, forms, groups, *run, out), len(out), 4 * rows.size)
    return out


@kernel()
def _renumber(codes: Array, numbers: Array, first: Array, out: Array) -> int:
    count = 0
    for cell in range(codes.size):
        code = codes[cell]
        if code >= 0 and numbers[code] < 0:
            numbers[code], first[count] = count, cell
            count += 1
        out[cell] = numbers[code] if code >= 0 else -1
    return count


@kernel()
def _rotate_in(
    columns: Array, centres: Array, groups: Array, start: int, stop: int, row: Array, out: Array
) -> None:
    """Gentleman's Givens rotations without square roots. The diagonal holds the squares of R's."""
    for cell in range(start, stop):
        group, weight = groups[cell], 1.0
        row[0] = 1.0
        for j in range(1, row.size):
            row[j] = columns[j - 1, cell] - centres[group, j - 1]
        for j in range(row.size):
            old = out[group, j, j]
            new = old + weight * row[j] * row[j]
            if new > 0:
                sine = weight * row[j] / new
                cosine = old / new
                for k in range(j + 1, row.size):
                    value = row[k]
                    row[k] = value - row[j] * out[group, j, k]
                    out[group, j, k] = cosine * out[group, j, k] + sine * value
                out[group, j, j] = new
                weight *= cosine


@kernel()
def _transform(
    columns: Array, centres: Array, maps: Array, groups: Array, start: int, stop: int, out: Array
) -> None:
    for cell in range(np.uint64(start), np.uint64(stop)):
        group = np.uint64(groups[cell])
        out[cell, 0] = 1.0
        for k in range(1, out.shape[1]):
            total = maps[group, 0, k]
            for j in range(k):
                total += (columns[j, cell] - centres[group, j]) * maps[group, j + 1, k]
            out[cell, k] = total


@kernel()
def _quadratic_forms(rows: Array, forms: Array, groups: Array, start: int, stop: int, out: Array) -> None:
    for cell in range(np.uint64(start), np.uint64(stop)):
        group, total = np.uint64(groups[cell]), 0.0
        for j in range(rows.shape[1]):
            inner = 0.5 * rows[cell, j] * forms[group, j, j]
            for k in range(j):
                inner += rows[cell, k] * forms[group, j, k]
            total += 2 * inner * rows[cell, j]
        out[cell] = total
