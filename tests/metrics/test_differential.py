import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import cobra_gpu as cg


def test_without_batches_it_is_students_test(tier):
    rng = np.random.default_rng(0)
    X, is_case = np.log1p(rng.poisson(1, (50, 12))), np.arange(50) < 18
    test = cg.metrics.t_test(sparse.csr_matrix(X), is_case, device=tier)
    expected = stats.ttest_ind(X[is_case], X[~is_case])
    np.testing.assert_allclose(test["t"], expected.statistic, atol=1e-10)
    np.testing.assert_allclose(test["q_value"], stats.false_discovery_control(expected.pvalue))


@given(seed=st.integers(0, 10**6), n_batches=st.integers(1, 6))
def test_with_batches_it_is_least_squares(seed, n_batches):
    rng = np.random.default_rng(seed)
    batch = np.r_[0, 0, rng.integers(n_batches, size=28)]
    is_case = np.r_[True, False, rng.random(28) < batch[2:] / n_batches]
    X = rng.normal(size=(30, 3)) + batch[:, None]
    design = np.column_stack([is_case, pd.get_dummies(batch)]).astype(float)
    coefficients, residuals, rank, _ = np.linalg.lstsq(design, X)
    t = coefficients[0] / np.sqrt(residuals / (30 - rank) * np.linalg.inv(design.T @ design)[0, 0])
    test = cg.metrics.t_test(X, is_case, batch)
    np.testing.assert_allclose(test["log2_fold_change"], coefficients[0] / np.log(2))
    np.testing.assert_allclose(test["p_value"], 2 * stats.t.sf(np.abs(t), 30 - rank))


def test_constant_genes_do_not_differ_and_a_perfect_marker_does():
    is_case, batch = np.arange(30) % 3 == 0, np.arange(30) // 10
    X = np.column_stack([np.zeros(30), np.full(30, 0.1), 0.7 * batch, is_case])
    test = cg.metrics.t_test(X, is_case, batch)
    assert test["p_value"].tolist() == [1, 1, 1, pytest.approx(0)]
    assert np.isfinite(test).all(axis=None)


def test_the_batch_in_the_model_removes_the_false_genes_of_a_confounded_design():
    adata = cg.datasets.case_control(1000, 200, case_share=0.2, de_share=0)
    values = cg.pp.normalize(adata, "batch", method="log", inplace=False)
    plain, within = (
        cg.metrics.t_test(values, adata.obs.condition == "case", batch) for batch in (None, adata.obs.batch)
    )
    assert (plain["q_value"] < 0.05).sum() > 50
    assert (within["q_value"] < 0.05).sum() == 0


def test_scores_worked_by_hand():
    test = pd.DataFrame(
        {
            "log2_fold_change": [2, -1, 0, 1, 0.1],
            "t": [9, -4, 1, 5, 0.5],
            "q_value": [0, 0.01, 0.5, 0.001, 0.9],
        }
    )
    is_de, truth = [True, True, True, False, False], [4, -2, 0, 0, 0]
    scores = cg.metrics.de_scores(test, is_de, truth)
    assert (scores.precision, scores.recall, scores.auc) == pytest.approx((2 / 3, 2 / 3, 4 / 6))
    assert (scores.lfc_correlation, scores.false_positives) == (pytest.approx(1), 1)
    assert cg.metrics.de_scores(test, is_de, truth, min_log2_fold_change=1.5).precision == 1
    null = cg.metrics.de_scores(test, np.zeros(5, bool), np.zeros(5))
    assert null.false_positives == 3
    assert np.isnan([null.auc, null.recall, null.lfc_correlation]).all()


@pytest.mark.parametrize(
    ("is_case", "batch", "error", "message"),
    [
        (["a", "a", "b", "b"], None, TypeError, "True or False"),
        ([1, 0, np.nan, 1], None, TypeError, "none missing"),
        ([True, False], None, ValueError, "2 values.*4 cells"),
        ([True] * 4, None, ValueError, "both cases and controls"),
        ([True, True, False, False], [1, 1, 2, 2], ValueError, "No batch holds"),
        ([True, False, True, False], [1, 1, 2, 3], ValueError, "too few"),
    ],
)
def test_what_cannot_be_tested_is_refused(is_case, batch, error, message):
    with pytest.raises(error, match=message):
        cg.metrics.t_test(np.eye(4), is_case, batch)
