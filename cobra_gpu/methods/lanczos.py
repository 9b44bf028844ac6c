"""The leading eigenvectors of a covariance that is known only through its products, to rounding error."""

from collections.abc import Callable

import numpy as np

from cobra_gpu.backend import Array, Backend

BLOCK = 32
"""Vectors per product. A product is a pass over the data, and a wider block needs fewer of them."""
TOLERANCE = 1e-11  # on each residual, relative to the smallest eigenvalue that is wanted
ROUNDING = 1e-14  # and relative to the largest
STEPS_PER_CHECK = 3


def leading_eigenpairs(
    times: Callable[[Array], Array], size: int, count: int, backend: Backend
) -> tuple[Array, Array]:
    """Block Lanczos with full reorthogonalisation: eigenvalues, largest first, and eigenvectors as columns."""
    xp = backend.xp
    start = np.random.default_rng(0).standard_normal(
        (size, min(BLOCK, size))
    )  # the result does not depend on it
    block = basis = xp.linalg.qr(backend.asarray(start))[0]
    projected = backend.zeros((0, 0))
    while True:
        image = times(block)
        overlap = basis.T @ image
        old, width = projected.shape[0], basis.shape[1]
        projected = xp.concat([xp.concat([projected, overlap[:old, :]], axis=1), overlap.T])
        remainder = image - basis @ overlap
        if width == size or (width > count and width % (BLOCK * STEPS_PER_CHECK) == 0):
            values, vectors = (xp.flip(part[..., -count:], axis=-1) for part in xp.linalg.eigh(projected))
            residuals = xp.linalg.vector_norm(remainder @ vectors[old:, :], axis=0)
            if width == size or xp.max(residuals) <= TOLERANCE * xp.abs(values[-1]) + ROUNDING * values[0]:
                return values, basis @ vectors
        block = xp.linalg.qr(remainder[:, : min(BLOCK, size - width)])[0]
        # Normalising a small remainder magnifies what is left in it of the basis.
        block = xp.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis = xp.concat([basis, block], axis=1)
