"""Where each batch lies: a first guess without clusters, and an additive fit with them. All on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.methods.cobra.gram_schmidt import Grouping, orthonormalize
from cobra_gpu.methods.metadata import Metadata, cross
from cobra_gpu.methods.pseudo.tables import cross_counts

SHRINKAGE_CELLS = 10  # a type's own batch effect counts half where a batch has this many of its cells


def first_offsets(
    means: NDArray[Any], covariances: NDArray[Any], pooled: NDArray[Any], sizes: NDArray[Any]
) -> NDArray[np.float64]:
    """The part of each batch's mean that its mix of types does not account for.

    Centring takes a batch of only one type to the middle of all types. But another mix also changes the
    covariance, along the very directions in which it moves the mean. So each mean is shrunk as a sum of two random
    effects: one that is the same in all directions, and one as large as that change. Where the batches have the
    same covariance, this is centring.
    """
    size = np.average(np.mean(means**2, axis=1), weights=sizes) + np.finfo(float).tiny
    changes, directions = np.linalg.eigh(covariances - pooled)
    along = np.einsum("bij,bi->bj", directions, means) * (size / (size + np.abs(changes)))
    return np.einsum("bij,bj->bi", directions, along)


def additive_fit(
    counts: NDArray[Any], means: NDArray[Any], prior: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Fit ``~ batch + type`` to batches x types tables. Returns the offsets, and the shrunken interactions.

    Only types that batches share say where those lie. The prior has the weight of one cell, so it decides the rest.
    The batches are eliminated first, which leaves a system as small as the number of types.
    """
    sums, batch_weights = counts[:, :, None] * means, counts.sum(axis=1, keepdims=True) + 1
    batch_sums, shares = sums.sum(axis=1) + prior, counts / batch_weights
    centres = np.linalg.solve(
        np.diag(counts.sum(axis=0)) - counts.T @ shares, sums.sum(axis=0) - shares.T @ batch_sums
    )
    offsets = batch_sums / batch_weights - shares @ centres
    trust = counts / (counts + SHRINKAGE_CELLS)
    return offsets, trust[:, :, None] * (means - offsets[:, None] - centres)


def explained_by_covariates(
    offsets: NDArray[Any], groups: NDArray[np.int64], metadata: Metadata
) -> NDArray[np.float64]:
    """Each group's mean fit, when the cells' offsets are regressed on the covariates. Zero where there are none."""
    fit, levels = np.zeros_like(offsets), np.zeros_like(groups)
    if metadata.factors:
        levels = cross(*(factor.codes for factor in metadata.factors))
        counts = cross_counts(levels, groups)
        fit += (counts @ offsets / counts.sum(axis=1, keepdims=True))[counts.argmax(axis=0)]
    if metadata.slopes:
        by_level, everyone = Grouping(levels), Grouping(np.zeros_like(groups))
        columns = np.array(
            [each.values - by_level.regress(each.values, 1.0)[levels] for each in metadata.slopes]
        )
        noise = np.array([[each.resolution * np.sqrt(len(groups))] for each in metadata.slopes])
        sums = np.array(
            [np.bincount(groups, column) for column in orthonormalize(columns, everyone, noise)[0]]
        )
        fit += (sums / np.bincount(groups)).T @ (sums @ offsets)
    return fit
