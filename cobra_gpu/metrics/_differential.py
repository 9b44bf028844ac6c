"""Whether differences between conditions survive: a t-test per gene, and its scores against a truth (2.4.3)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix, open_matrix
from cobra_gpu.methods.columns import on_host
from cobra_gpu.methods.differential import cells
from cobra_gpu.methods.metadata import Metadata


@dataclass(frozen=True)
class DEScores:
    """A test's result against the truth. A score that is undefined, as a null run's AUC is, is NaN."""

    precision: float
    recall: float
    auc: float
    lfc_correlation: float
    false_positives: int


def t_test(
    X: Any, is_case: ArrayLike, batch: ArrayLike | None = None, *, device: Device = "auto"
) -> pd.DataFrame:
    """Test every gene for a difference between cases and controls, by least squares.

    This scores a correction, as the paper does: it takes any values, and cells count as independent. For
    p-values to report, use `cobra_gpu.tl.differential_expression`.

    Parameters
    ----------
    X
        Cells x genes natural logarithms, in any container that `cobra_gpu.correct` takes.
    is_case
        True for each case, and False for each control.
    batch
        Compare within these batches, as in ``y ~ batch + is_case``. None gives Student's t-test.
    device
        As in `cobra_gpu.correct`.

    Returns
    -------
    A row per gene, with ``log2_fold_change`` (the difference of the mean logarithms, in base 2), ``t``,
    ``p_value`` and ``q_value`` (Benjamini-Hochberg). A constant gene has ``t = 0``.
    """
    with open_matrix(X, device) as matrix:
        cases = _mask("is_case", is_case, matrix.shape[0], "cells")
        batches = Metadata.of(matrix.shape, np.zeros(len(cases)) if batch is None else batch).batch.codes
        fit = _within_batches(matrix, cases, batches)
    p_value = fit.p_values
    return pd.DataFrame(
        {
            "log2_fold_change": (fit.group_mean - fit.reference_mean) / np.log(2),
            "t": fit.t,
            "p_value": p_value,
            "q_value": stats.false_discovery_control(p_value),
        }
    )


def de_scores(
    test: pd.DataFrame,
    is_de: ArrayLike,
    log2_fold_change: ArrayLike,
    *,
    fdr: float = 0.05,
    min_log2_fold_change: float = 0.0,
) -> DEScores:
    """Score the result of `t_test` against the genes that truly differ.

    Parameters
    ----------
    test
        A row per gene, with the columns ``log2_fold_change``, ``t`` and ``q_value``.
    is_de
        True for each gene that truly differs.
    log2_fold_change
        What to correlate the estimates with: the true fold changes, or those from before the correction.
    fdr, min_log2_fold_change
        A gene is called when its q-value is below the first, and its fold change is at least the second in size.

    Returns
    -------
    The ``precision``, ``recall`` and number of ``false_positives`` of the calls, the ``auc`` of ranking the genes
    by ``|t|``, and ``lfc_correlation``, Pearson's over the true genes.
    """
    truth, estimate = _mask("is_de", is_de, len(test), "genes"), test["log2_fold_change"].to_numpy()
    reference = np.asarray(on_host(log2_fold_change), float)
    if reference.shape != truth.shape:
        raise ValueError(
            f"log2_fold_change has {reference.size:,} values, but there are {len(test):,} genes."
        )
    called = (test["q_value"].to_numpy() < fdr) & (np.abs(estimate) >= min_log2_fold_change)
    return DEScores(
        float(precision_score(truth, called, zero_division=np.nan)),
        float(recall_score(truth, called, zero_division=np.nan)),
        float(roc_auc_score(truth, test["t"].abs())) if 0 < truth.mean() < 1 else np.nan,
        float(np.corrcoef(estimate[truth], reference[truth])[0, 1]) if truth.sum() > 1 else np.nan,
        int(np.sum(called & ~truth)),
    )


def _within_batches(matrix: Matrix, is_case: NDArray[np.bool_], batch: NDArray[np.int64]) -> cells.Fit:
    n_batches = int(batch.max()) + 1
    side = batch + n_batches * ~is_case
    sizes = np.bincount(side, minlength=2 * n_batches).reshape(2, -1)
    if not (sizes[0] * sizes[1]).any():
        where = "No batch holds" if n_batches > 1 else "The data do not hold"
        raise ValueError(f"{where} both cases and controls, so they cannot be compared.")
    if reason := cells.why_not(*sizes):
        raise ValueError(f"{reason}.")
    sums = matrix.group_moments(side, 2 * n_batches)
    matrix.require_finite(sums)
    sides = matrix.backend.to_host(sums).reshape(2, n_batches, 3, -1)
    return cells.least_squares(*map(cells.Moments, sizes, sides))


def _mask(name: str, values: ArrayLike, length: int, unit: str) -> NDArray[np.bool_]:
    mask = np.asarray(on_host(values))
    if mask.shape != (length,):
        raise ValueError(f"{name} has {mask.size:,} values, but there are {length:,} {unit}.")
    if not pd.Series(mask).isin([True, False, 0, 1]).all():
        raise TypeError(f"{name} must be True or False for each of the {unit}, with none missing.")
    return mask.astype(bool)
