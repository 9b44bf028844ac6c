from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.linear_model import LinearRegression

import cobra_gpu as cg
from cobra_gpu.methods.scpls import passes
from tests.methods.scpls import cases
from tests.methods.scpls.cases import simulate
from tests.oracles import assert_near

REFERENCE = Path(__file__).parents[2] / "reference"

pytestmark = pytest.mark.filterwarnings("ignore:scPLS did not converge", "ignore:The controls predict only")


def assert_never_falls(trace):
    assert np.all(np.diff(trace) >= -1e-11 * np.abs(trace[1:]))


@pytest.mark.parametrize("method", ["fast", "em", "chunks", "pca"])
def test_likelihood_is_the_dense_gaussians(tier, method):
    targets, controls = simulate()
    options = {"method": method, "device": tier} | ({} if method == "pca" else {"max_iter": 15})
    options |= {"chunk_size": 25} if method == "chunks" else {}
    model = cg.ScPLS(2, 0 if method == "pca" else 3, **options).fit(targets, controls)
    assert model.log_likelihood_[-1] == pytest.approx(
        cases.log_likelihood(model, targets, controls), rel=1e-12
    )


@settings(max_examples=30)
@given(
    n_cells=st.sampled_from([12, 60, 700]),  # the last takes steps on a sketch
    n_controls=st.integers(3, 8),
    n_confounders=st.integers(0, 3),
    n_factors=st.integers(0, 5),
    method=st.sampled_from(["fast", "em"]),
    seed=st.integers(0, 1000),
)
def test_any_model_is_fitted_uphill_and_applied_exactly(
    n_cells, n_controls, n_confounders, n_factors, method, seed
):
    targets, controls = simulate(n_cells, 20, n_controls, seed=seed)
    model = cg.ScPLS(n_confounders, n_factors, method=method, max_iter=30)
    result = model.fit_transform(targets, controls)
    assert_never_falls(model.log_likelihood_)
    assert model.log_likelihood_[-1] == pytest.approx(
        cases.log_likelihood(model, targets, controls), rel=1e-9
    )
    means = np.hstack([controls, targets]).mean(axis=0)
    assert_near(result, cases.corrected(model, targets, controls, means), 1e-9)
    assert_near(result.mean(axis=0), targets.mean(axis=0), 1e-10)


@pytest.mark.parametrize("n_cells", [100, 900])
def test_likelihood_never_falls_where_a_factor_copies_a_gene(n_cells):
    targets, controls = simulate(n_cells, 20)
    targets[:, 1:4] = targets[:, :1]
    model = cg.ScPLS(2, 5, max_iter=100).fit(targets, controls)
    assert model.variance_shares_["noise"][0] < 2e-6
    assert np.all(np.diff(model.log_likelihood_) > -1e-9 * n_cells)


def test_matches_the_r_package(tier):
    values = pd.read_csv(REFERENCE / "scpls_input.csv")
    targets, controls = values.filter(like="target"), values.filter(like="control")
    result = cg.ScPLS(2, 3, device=tier).fit_transform(targets, controls)
    np.testing.assert_allclose(result, pd.read_csv(REFERENCE / "scpls_r_output.csv"), rtol=0, atol=1e-5)


@pytest.mark.parametrize("n_cells", [150, 1500])
def test_reduced_model_is_factor_analysis(n_cells):
    targets, controls = simulate(n_cells, 40, n_confounders=3, n_factors=0)
    values = np.hstack([controls, targets])
    model = cg.ScPLS(3, 0).fit(targets, controls)
    peer = FactorAnalysis(3, tol=1e-10, svd_method="lapack").fit(values)
    assert_near(cases.covariance(model)[1], peer.get_covariance(), 1e-6)
    assert model.log_likelihood_[-1] == pytest.approx(peer.score(values) * n_cells, rel=1e-12)
    removed = peer.transform(values) @ peer.components_[:, 12:]
    assert_near(model.transform(targets, controls), targets - removed, 1e-6)


@pytest.mark.parametrize("numbers", [(2, 3), (None, None)])
def test_rescaling_genes_rescales_the_result_and_changes_nothing_else(numbers):
    targets, controls = simulate()
    of_targets, of_controls = (10 ** np.linspace(-6, 6, values.shape[1]) for values in (targets, controls))
    plain, scaled = cg.ScPLS(*numbers), cg.ScPLS(*numbers)
    expected = plain.fit_transform(targets, controls)
    assert_near(
        scaled.fit_transform(targets * of_targets, controls * of_controls) / of_targets, expected, 1e-11
    )
    assert_near(scaled.confounders_, plain.confounders_, 1e-11)
    assert_near(scaled.factors_, plain.factors_, 1e-11)
    assert_near(scaled.variance_shares_, plain.variance_shares_.to_numpy(), 1e-11)
    assert len(scaled.log_likelihood_) == len(plain.log_likelihood_)


def test_the_sketch_saves_passes_and_ends_at_the_same_fit(monkeypatch):
    targets, controls = simulate(3000, 400, n_confounders=4, n_factors=0)  # no gap after the second factor
    sketched = cg.ScPLS(2, 0).fit(targets, controls)
    monkeypatch.setattr(passes, "MAX_STEPS", 1)
    direct = cg.ScPLS(2, 0).fit(targets, controls)
    assert len(sketched.log_likelihood_) < len(direct.log_likelihood_) / 4
    assert_near(sketched.confounders_, direct.confounders_, 1e-5)


def test_plain_em_reaches_the_same_fit_in_far_more_passes():
    targets, controls = simulate(80, 40, 10, 1, 1)
    fast, plain = cg.ScPLS(1, 1), cg.ScPLS(1, 1, method="em", max_iter=5000)
    assert_near(plain.fit_transform(targets, controls), fast.fit_transform(targets, controls), 1e-5)
    assert plain.converged_
    assert len(plain.log_likelihood_) > 5 * len(fast.log_likelihood_)


def test_one_chunk_is_plain_em_and_several_are_close():
    targets, controls = simulate(n_targets=200)
    plain, one, several = (
        cg.ScPLS(2, 3, max_iter=50, **options).fit_transform(targets, controls) - targets
        for options in ({"method": "em"}, {"method": "chunks"}, {"method": "chunks", "chunk_size": 60})
    )
    assert_near(one, plain, 1e-10)
    assert 0.99 < np.corrcoef(several.ravel(), plain.ravel())[0, 1] < 1 - 1e-6


@pytest.mark.parametrize("n_controls", [2, 40])
def test_pca_is_a_regression_on_the_controls_components(n_controls):
    targets, controls = simulate(n_controls=n_controls)
    components = PCA(2, svd_solver="full").fit_transform(controls / controls.std(axis=0))
    removed = components @ LinearRegression().fit(components, targets).coef_.T
    assert_near(cg.ScPLS(2, method="pca").fit_transform(targets, controls), targets - removed, 1e-10)


def test_a_fit_that_is_cut_short_says_so():
    with pytest.warns(UserWarning, match="did not converge in max_iter=2"):
        model = cg.ScPLS(2, 3, max_iter=2).fit(*simulate())
    assert not model.converged_
    assert len(model.log_likelihood_) == 2
