"""From counts to the values that are corrected.

``"log"`` is ``log1p(count / library size * 1e4)``. ``"paper"`` (section 2.1.1) is the same in base 10, with each
gene then divided by its standard deviation within the batch.
"""

from typing import Literal, TypeAlias, get_args

import numpy as np

from cobra_gpu.backend import Array
from cobra_gpu.matrices import Matrix, Survey
from cobra_gpu.methods.messages import logger
from cobra_gpu.methods.metadata import Factor

Method: TypeAlias = Literal["log", "paper", "none"]
Request: TypeAlias = Literal["auto", "log", "paper", "none"]

TARGET_SUM = 1e4
LARGEST_LOG = 20.0
CANCELLATION = 1e-10  # squared deviations below this share of the squared values are rounding error


def normalize(
    matrix: Matrix, batch: Factor, request: Request, *, logged: bool = False
) -> tuple[Matrix, Method]:
    """The normalised matrix, lazily, and the method used. `logged` says that a log transform is on record."""
    if request not in get_args(Request):
        raise ValueError(f"normalize must be 'auto', 'log', 'paper' or 'none', not {request!r}.")
    if request == "none":
        return matrix, "none"
    survey = matrix.survey()
    if not wants_logarithm(survey, request, logged=logged):
        return matrix, "none"
    xp = matrix.backend.xp
    size_factors = TARGET_SUM / xp.where(survey.totals > 0, survey.totals, TARGET_SUM)
    if request != "paper":
        return matrix.log1p(size_factors), "log"
    logs = matrix.in_float64().log1p(
        size_factors
    )  # float32 would blur a deviation that is small for its mean
    return matrix.log1p(size_factors, _inverse_deviations(logs, batch), batch.codes), "paper"


def wants_logarithm(survey: Survey, request: Request, *, logged: bool) -> bool:
    """Decide once for the whole matrix, and refuse to take the logarithm of what is plainly not counts."""
    if request in ("auto", "none"):
        return request == "auto" and _are_counts(survey, logged=logged)
    if survey.negative:
        raise ValueError(f"normalize={request!r} is for counts, but these are not counts: some are negative.")
    # Divided by its deviation, a logarithm can reach the square root of the number of cells.
    if logged and survey.fractional and survey.maximum <= max(LARGEST_LOG, 2 * survey.totals.shape[0] ** 0.5):
        raise ValueError(
            f"normalize={request!r} is for counts, but these are not counts: they are fractional, at most "
            f"{survey.maximum:.3g}, and a log transform is recorded in uns."
        )
    return True


def look_like_counts(matrix: Matrix) -> bool:
    """By the first cells alone, for a choice that changes no value and is not worth a pass."""
    first = matrix.cells(np.arange(min(matrix.shape[0], 256))).survey()
    return not (first.negative or first.fractional)


def _are_counts(survey: Survey, *, logged: bool) -> bool:
    if survey.negative:
        counts, reason = False, "some are negative"
    elif not survey.fractional:
        counts, reason = True, "all are whole numbers"
    elif survey.maximum <= LARGEST_LOG:
        counts, reason = False, f"they are fractional and at most {survey.maximum:.3g}"
    elif logged:
        counts, reason = False, "a log transform is recorded in uns"
    else:
        raise ValueError(
            f"The values are fractional and reach {survey.maximum:,.6g}, so they are neither raw counts nor "
            "logarithms. Set normalize='log' for TPM or estimated counts, or normalize='none' to use them as "
            "given (--normalize on the command line)."
        )
    logger.info("The values are %s: %s.", "treated as counts" if counts else "used as given", reason)
    return counts


def _inverse_deviations(logs: Matrix, batch: Factor) -> Array:
    """Batches x genes factors that take natural logarithms to the paper's scale.

    The base cancels in a division by the deviation. It remains for a gene that varies in no batch.
    """
    xp, n_batches = logs.backend.xp, len(batch.levels)
    sizes = logs.backend.asarray(np.bincount(batch.codes)[:, None], "float64")
    sums = logs.group_sums(batch.codes, n_batches)[:, 0, :]
    squares = logs.group_sums(batch.codes, n_batches, squared=True)[:, 0, :]
    deviations = squares - sums**2 / sizes
    deviations = xp.where(deviations > CANCELLATION * squares, deviations, 0.0)
    pooled = xp.sum(deviations, axis=0) / max(len(batch) - n_batches, 1)
    fallback = xp.where(pooled > 0, pooled, float(np.log(10)) ** 2)
    return 1 / xp.sqrt(xp.where(deviations > 0, deviations / xp.clip(sizes - 1, min=1.0), fallback))
