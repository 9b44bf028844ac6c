"""The leading eigenpairs of a symmetric matrix that is known only through its products.

Both solvers return eigenvalues, largest first, and eigenvectors as columns.
"""

from collections.abc import Callable

import numpy as np

from cobra_gpu.backend import Array, Backend

type Operator = Callable[[Array], Array]
"""Multiplies genes x columns by a symmetric genes x genes matrix."""

BLOCK = 16
"""Vectors per product. A product is a pass over the data: a wider block needs fewer, but more arithmetic."""
TOLERANCE = 1e-11  # on each residual, relative to the smallest eigenvalue that is wanted
ROUNDING = 1e-14  # and relative to the largest
STEPS_PER_CHECK = 6


def subspace_iteration(times: Operator, probes: Array, passes: int, backend: Backend) -> tuple[Array, Array]:
    """One approximate pair for each of the random `probes`, as in a randomised SVD.

    The number of passes is fixed: with no test of convergence, rounding cannot make two devices part ways.
    """
    for _ in range(passes):
        basis = backend.xp.linalg.qr(probes)[0]
        probes = times(basis)
    values, rotation = backend.leading_eigh(basis.T @ probes, basis.shape[1])
    return values, basis @ rotation


def lanczos(times: Operator, size: int, count: int, backend: Backend) -> tuple[Array, Array]:
    """`count` pairs to rounding error, by block Lanczos with full reorthogonalisation."""
    xp = backend.xp
    start = np.random.default_rng(0).standard_normal((size, min(BLOCK, size)))  # any start gives the same
    block = xp.linalg.qr(backend.asarray(start))[0]
    rows, projected = backend.zeros((0, size)), backend.zeros((0, 0))
    while True:
        old, width = projected.shape[0], projected.shape[0] + block.shape[1]
        if width > rows.shape[0]:  # room for the basis, as rows, which doubles so that copies are few
            rows = xp.concat([rows, backend.empty((min(width, size - old), size))])
        rows[old:width, :] = block.T
        basis = rows[:width, :]
        overlap, remainder = _split(times(block), basis, backend)
        projected = xp.concat([xp.concat([projected, overlap[:old, :]], axis=1), overlap.T])
        if width == size or (width > count and width % (BLOCK * STEPS_PER_CHECK) == 0):
            values, vectors = backend.leading_eigh(projected, count)
            residuals = xp.linalg.vector_norm(remainder @ vectors[old:, :], axis=0)
            if width == size or xp.max(residuals) <= TOLERANCE * xp.abs(values[-1]) + ROUNDING * values[0]:
                return values, basis.T @ vectors
        block = xp.linalg.qr(remainder[:, : min(BLOCK, size - width)])[0]
        # Normalising a small remainder magnifies what is left in it of the basis.
        block = xp.linalg.qr(_split(block, basis, backend)[1])[0]


def _split(vectors: Array, basis: Array, backend: Backend) -> tuple[Array, Array]:
    """The vectors' coordinates along the orthonormal rows of `basis`, and what those leave of them."""
    overlap = backend.empty((basis.shape[0], vectors.shape[1]))
    remainder = backend.xp.asarray(vectors, copy=True)
    backend.matmul(basis, vectors, overlap)
    backend.add_rmatmul(basis, -overlap, remainder)
    return overlap, remainder
