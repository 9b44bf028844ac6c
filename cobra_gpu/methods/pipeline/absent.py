"""Finding genes that a batch lacks altogether, as an outer join of data sets leaves them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.messages import listing

EXPECTED_SUM = 30.0  # of a gene's logarithms in a batch: about 15 cells, none of which has it by chance alone
MANY_GENES, MANY_SHARE = 20, 0.05  # more than the sex chromosomes account for, or this share of a small panel
TELLING_SHARE = 0.25  # of the genes, the best expressed


def absent_gene_notes(
    values: Matrix,
    means: Array,
    batches: NDArray[np.int64],
    types: NDArray[np.int64],
    sizes: NDArray[Any],
    batch: Factor,
) -> list[str]:
    """`absent_notes`, from a row of means for each group of cells, whose batch, type and size are given."""
    backend, means = values.backend, values.backend.contiguous(means)
    table = np.zeros((len(batch.levels), types.max() + 1))
    np.add.at(table, (batches, types), sizes)
    sums, weights = [], backend.asarray(sizes[:, None], "float64")
    for codes, count in zip((batches, types), table.shape, strict=True):
        sums.append(backend.zeros((count, 1, means.shape[1])))
        backend.add_sums(means, backend.asarray(codes), weights, False, sums[-1])
    return absent_notes(values, sums[0][:, 0, :], sums[1][:, 0, :], table, batch)


def absent_notes(
    values: Matrix, by_batch: Array, by_type: Array, sizes: NDArray[Any], batch: Factor
) -> list[str]:
    """A warning that names the batches in which many genes are all zero that their types express elsewhere.

    It takes the genes' sums by batch and by type, and the batches x types table of sizes. It waits for the device
    once, and so also refuses NaN and infinity in the sums.
    """
    backend, xp = values.backend, values.backend.xp
    expected = backend.asarray(sizes / np.maximum(sizes.sum(axis=0), 1e-300)) @ by_type
    is_absent = (by_batch == 0) & (expected > EXPECTED_SUM)
    counts = backend.to_host(xp.sum(xp.astype(is_absent, xp.float64), axis=1) + 0 * xp.sum(by_batch))
    if not np.isfinite(counts).all():
        values.require_finite(by_batch)
    (odd,) = np.nonzero(counts >= np.clip(MANY_SHARE * by_batch.shape[1], 3, MANY_GENES))
    if not len(odd):
        return []
    worst = int(np.argmax(counts))
    genes = np.flatnonzero(backend.to_host(is_absent[worst, :]))
    names = (
        genes.tolist() if values.gene_names is None else [str(values.gene_names[gene]) for gene in genes[:5]]
    )
    return [
        f"Genes that are well expressed elsewhere are zero in every cell of {listing(map(repr, batch.levels[odd]))} "
        f"in {batch.name!r}: {len(genes):,} in {batch.levels[worst]!r}, such as {listing(map(repr, names[:5]))}. If "
        "they were not measured there, as after an outer join, the correction lowers them in the other batches: "
        "keep only the genes that all batches have (an inner join)."
    ]


def zero_filled(query: Matrix, batch: Factor, means: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The mask of the genes that some batch of a query did not measure, given the reference's groups x genes means.

    A batch may be small or shallow, or of one type. So only the genes that are highest in nearly all groups can
    show that it was filled with zeros. If they do, each zero gene counts that any group expresses well.
    """
    sizes, (floor, highest) = np.bincount(batch.codes)[:, None], np.quantile(means, [0.1, 1], axis=0)
    is_zero = query.backend.to_host(query.group_sums(batch.codes, len(sizes)))[:, 0] == 0
    is_telling = (sizes * floor > EXPECTED_SUM) & (floor >= np.quantile(floor, 1 - TELLING_SHARE))
    is_filled = np.sum(is_zero & is_telling, axis=1) >= np.maximum(3, MANY_SHARE * is_telling.sum(axis=1))
    return np.asarray((is_zero & (sizes * highest > EXPECTED_SUM))[is_filled].any(axis=0))
