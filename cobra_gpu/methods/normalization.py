"""From counts to the values that are corrected.

``"log"`` is ``log1p(count / library size * 1e4)``. ``"paper"`` (section 2.1.1) is the same in base 10, with each
gene then divided by its standard deviation within the batch.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix, Survey
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.messages import logger
from cobra_gpu.methods.settings import require_choice

type Method = Literal["log", "paper", "none"]
type Normalize = Literal["auto", "log", "paper", "none"]

type Kind = Literal["counts", "negative values", "logarithms", "values divided by their library sizes"]

TARGET_SUM = 1e4
LARGEST_LOG = 20.0
NEARLY_WHOLE = 0.01  # so far from a whole number a count may be after floating-point arithmetic
BELOW_ZERO = 0.1  # and so far below zero after background removal; such a count is taken as zero
SAMPLE_CELLS, SAMPLE_VALUES = 128, 1 << 19
CANCELLATION = 1e-10  # squared deviations below this share of the squared values are rounding error


@dataclass(frozen=True)
class Library:
    """What is known of the cells' library sizes, beyond the sums of the matrix."""

    size_factors: NDArray[np.float64] | None = None
    """The user's own: library sizes, or numbers in proportion to them."""
    whole: NDArray[np.float64] | None = None
    """Each cell's counts over all genes, of which the matrix may hold only some."""
    origin: str = ""
    """Where `whole` is from."""

    most_held: float = 0.5
    """`whole` is used if the matrix holds less than this share of it."""
    target_sum: float = TARGET_SUM

    def sizes(self, totals: NDArray[np.float64]) -> NDArray[np.float64]:
        """What the counts are divided by, before they are multiplied by `TARGET_SUM`, given the matrix's sums."""
        whole = totals if self.whole is None else np.where(np.isfinite(self.whole), self.whole, totals)
        if totals.sum() < self.most_held * whole.sum() and (whole >= 0.99 * totals).all():
            share = totals.sum() / whole.sum()
            logger.info(
                f"The matrix holds {share:.0%} of the counts in {self.origin}, which are the library sizes."
            )
        else:
            whole = totals
        if self.size_factors is not None:
            whole = self.size_factors * max(1.0, whole.sum() / self.size_factors.sum())
        return np.where(whole > NEARLY_WHOLE, whole, TARGET_SUM) * (TARGET_SUM / self.target_sum)


@dataclass(frozen=True)
class Normalized:
    values: Matrix
    """Lazy."""
    method: Method
    sizes: NDArray[np.float64] | None = None
    """The library sizes, if the values were counts."""


def normalize(
    matrix: Matrix, batch: Factor, request: Normalize, library: Library | None = None, *, logged: bool = False
) -> Normalized:
    """Take the logarithm of counts. `logged` says that a log transform is on record."""
    require_choice("normalize", request, Normalize)
    library = library or Library()
    if request == "none" or not wants_logarithm(
        matrix, survey := matrix.survey(), request, batch, logged=logged
    ):
        if library.size_factors is not None:
            raise ValueError("size_factors= divide counts, but these values are used as given.")
        return Normalized(matrix, "none")
    sizes = library.sizes(matrix.backend.to_host(survey.totals))
    factors = matrix.backend.asarray(TARGET_SUM / sizes)
    if request != "paper":
        return Normalized(matrix.log1p(factors), "log", sizes)
    logs = matrix.in_float64().log1p(factors)  # float32 would blur a deviation that is small for its mean
    return Normalized(matrix.log1p(factors, _inverse_deviations(logs, batch), batch.codes), "paper", sizes)


def wants_logarithm(
    matrix: Matrix, survey: Survey, request: Normalize, batch: Factor | None = None, *, logged: bool = False
) -> bool:
    """Decide once, from the values, whether they are counts. Refuse what is plainly not what was asked for."""
    if request in ("auto", "none"):
        return request == "auto" and _are_counts(matrix, survey, batch)
    if survey.minimum < -BELOW_ZERO:
        raise ValueError(f"normalize={request!r} is for counts, but these are not counts: some are negative.")
    # Divided by its deviation, a logarithm can reach the square root of the number of cells.
    is_small = survey.maximum <= max(LARGEST_LOG, 2 * matrix.shape[0] ** 0.5)
    if logged and survey.fractional and is_small and not look_like_counts(matrix):
        raise ValueError(
            f"normalize={request!r} is for counts, but these are not counts: they are fractional, at most "
            f"{survey.maximum:.3g}, and a log transform is recorded in uns."
        )
    return True


def look_like_counts(matrix: Matrix, beyond: int = 0) -> bool:
    """Whether a sample of the cells holds raw counts: nearly all whole, none negative, and some `beyond` a number."""
    cells = probed_cells(matrix)
    few = sample_values(matrix, cells[:: -(-len(cells) // 4)])
    if np.sum(np.abs(few - np.rint(few)) > NEARLY_WHOLE) > max(np.sum(np.abs(few) > NEARLY_WHOLE) / 2, 4):
        return False  # four cells tell most logarithms
    sample = matrix.cells(cells)
    matrix.require_finite(sample.group_sums())  # here the message can name the cell
    if not (survey := sample.survey()).fractional:
        return survey.minimum >= 0 and survey.maximum > beyond
    values = sample_values(sample, np.arange(len(cells)))
    is_fractional, is_stored = np.abs(values - np.rint(values)) > NEARLY_WHOLE, np.abs(values) > NEARLY_WHOLE
    per_cell = is_fractional.sum(axis=1) <= np.maximum(is_stored.sum(axis=1) / 2, 1)
    are_whole = is_fractional.sum() <= 0.01 * is_stored.sum() and per_cell.all()
    return bool(are_whole and values.min() >= -BELOW_ZERO and values.max() > beyond + NEARLY_WHOLE)


def sampled_kind(matrix: Matrix) -> Kind:
    """What a sample of the cells holds. Estimated counts are counts too. NaN is left for a whole pass to name."""
    values = np.nan_to_num(sample_values(matrix))
    if values.min() < -BELOW_ZERO:
        return "negative values"
    if np.sum(np.abs(values - np.rint(values)) > NEARLY_WHOLE) <= 0.01 * np.count_nonzero(values):
        return "counts"
    if _are_equal(values.sum(axis=1)):
        return "values divided by their library sizes"
    return "logarithms" if values.max() <= LARGEST_LOG else "counts"


def target_of(matrix: Matrix) -> float | None:
    """What a typical cell's counts were scaled to, if a sample holds ``log1p`` of scaled counts, and else None."""
    if sampled_kind(matrix) != "logarithms":
        return None
    scaled = np.expm1(sample_values(matrix))
    scaled = scaled[scaled.max(axis=1) > 0]
    counts = scaled / np.where(scaled > 0, scaled, np.inf).min(axis=1, keepdims=True)
    small = counts[(counts > 1.01) & (counts < 100)]
    are_whole = len(small) > 0 and np.mean(np.abs(small - np.rint(small)) < NEARLY_WHOLE) > 0.5
    return float(np.median(scaled.sum(axis=1))) if are_whole or _are_equal(scaled.sum(axis=1)) else None


def are_unscaled_logarithms(matrix: Matrix) -> bool:
    """Whether a sample of logarithms is ``log1p`` of the counts themselves, with no division by library sizes."""
    values = sample_values(matrix)
    return bool(np.allclose(values, np.log1p(np.rint(np.expm1(values))), rtol=0, atol=1e-4))


def probed_cells(matrix: Matrix) -> NDArray[np.int64]:
    """A few cells to look at: spread evenly, or the first ones where more would cost a pass."""
    count = min(matrix.shape[0], SAMPLE_CELLS, max(16, SAMPLE_VALUES // matrix.shape[1]))
    return np.arange(count) * (1 if matrix.is_lazy else matrix.shape[0] // count)


def sample_values(matrix: Matrix, cells: NDArray[np.int64] | None = None) -> NDArray[np.float64]:
    """The values of some cells, by default `probed_cells`, dense and on the host."""
    rows = matrix.cells(probed_cells(matrix) if cells is None else cells)
    return matrix.backend.to_host(rows.group_sums(np.arange(rows.shape[0]), rows.shape[0]))[:, 0, :]


def _are_counts(matrix: Matrix, survey: Survey, batch: Factor | None) -> bool:
    if survey.minimum < -BELOW_ZERO:
        counts = False
        reason = "some are negative" if survey.maximum <= LARGEST_LOG or _are_centred(matrix) else ""
    elif not survey.fractional:
        counts, reason = True, "all are whole numbers"
    elif look_like_counts(matrix):
        counts, reason = True, "nearly all are whole numbers"
    elif survey.maximum <= LARGEST_LOG:
        is_linear = _are_equal(matrix.backend.to_host(survey.totals))
        counts, reason = False, "" if is_linear else f"they are fractional and at most {survey.maximum:.3g}"
    else:
        squares, sizes = _squared_deviations(matrix, batch)
        is_scaled = float(matrix.backend.xp.max(matrix.backend.xp.sum(squares, axis=0))) < 1.5 * sizes.sum()
        counts, reason = False, "no gene's variance is much above 1" if is_scaled else ""
    if not reason:
        raise ValueError(
            f"The values are on a count scale and reach {survey.maximum:,.6g}, but many are fractional or some are "
            "negative, so they are neither raw counts nor logarithms. Set normalize='log' for TPM or estimated "
            "counts, or normalize='none' to use them as given."
        )
    logger.info("The values are %s: %s.", "treated as counts" if counts else "used as given", reason)
    return counts


def _are_centred(matrix: Matrix) -> bool:
    """Whether negative values are common in a sample, and no cell is of counts among cells that are not."""
    values = sample_values(matrix)
    is_whole = (values == np.rint(values)).all(axis=1)
    is_mixed = (is_whole & (values.min(axis=1) >= 0) & (values.max(axis=1) > 1)).any() and not is_whole.all()
    return bool(np.mean(values < 0) > 0.01 and not is_mixed)


def _are_equal(totals: NDArray[np.float64]) -> bool:
    """Whether all cells with counts have one sum, as after a division by the library sizes alone."""
    totals = totals[totals > 0]
    return len(totals) > 10 and bool(np.ptp(totals) < 1e-4 * totals.max())


def _squared_deviations(values: Matrix, batch: Factor | None) -> tuple[Array, NDArray[np.int64]]:
    """The sums of the squared deviations from each batch's mean, as batches x genes, and the batches' sizes."""
    codes = np.zeros(values.shape[0], np.int64) if batch is None else batch.codes
    sizes = np.bincount(codes)
    sums = values.group_sums(codes, len(sizes))[:, 0, :]
    squares = values.group_sums(codes, len(sizes), squared=True)[:, 0, :]
    deviations = squares - sums**2 / values.backend.asarray(sizes[:, None], "float64")
    return values.backend.xp.where(deviations > CANCELLATION * squares, deviations, 0.0), sizes


def _inverse_deviations(logs: Matrix, batch: Factor) -> Array:
    """Batches x genes factors that take natural logarithms to the paper's scale.

    The base cancels in a division by the deviation. It remains for a gene that varies in no batch.
    """
    xp, (deviations, sizes) = logs.backend.xp, _squared_deviations(logs, batch)
    pooled = xp.sum(deviations, axis=0) / max(len(batch) - len(sizes), 1)
    fallback = xp.where(pooled > 0, pooled, float(np.log(10)) ** 2)
    freedom = logs.backend.asarray(np.maximum(sizes[:, None] - 1, 1), "float64")
    return 1 / xp.sqrt(xp.where(deviations > 0, deviations / freedom, fallback))
