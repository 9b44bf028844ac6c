from itertools import product

import numpy as np
import pytest

import cobra_gpu as cg
from tests.methods.scpls import cases
from tests.methods.scpls.cases import simulate
from tests.oracles import assert_near

pytestmark = pytest.mark.filterwarnings(
    "ignore:scPLS did not converge", "ignore:The controls", "ignore:No factor"
)


def numbers(model):
    return model.n_confounders_, model.n_factors_


@pytest.mark.parametrize("truth", [(0, 0), (0, 2), (2, 0), (1, 3), (3, 1)])
def test_finds_the_minimum_of_the_full_grid_in_fewer_fits(truth):
    targets, controls = simulate(150, 60, 15, *truth)
    grid = {
        pair: cg.ScPLS(*pair, max_iter=30).fit(targets, controls).bic_["bic"].item()
        for pair in product(range(5), repeat=2)
    }
    model = cg.ScPLS().fit(targets, controls)
    assert numbers(model) == min(grid, key=grid.get) == truth
    assert len(model.bic_) <= 6
    assert model.bic_.query("chosen")["bic"].item() == pytest.approx(grid[truth], abs=1e-4)


@pytest.mark.parametrize("given", [(2, None), (None, 3)])
def test_one_number_may_be_given(given):
    targets, controls = simulate()
    expected = cg.ScPLS(2, 3).fit_transform(targets, controls)
    assert_near(cg.ScPLS(*given).fit_transform(targets, controls), expected, 1e-6)


@pytest.mark.parametrize(("method", "expected"), [("em", (2, 3)), ("chunks", (2, 3)), ("pca", (2, 0))])
def test_the_variants_use_the_search(method, expected):
    assert numbers(cg.ScPLS(method=method, max_iter=40).fit(*simulate())) == expected


def test_more_factors_than_one_round_proposes():
    assert numbers(cg.ScPLS().fit(*simulate(400, 300, 20, 3, 30))) == (3, 30)


def test_bic_counts_the_free_parameters():
    targets, controls = simulate()
    model = cg.ScPLS().fit(targets, controls)
    free = 72 * 2 + 60 * 3 - 1 - 3 + 72
    expected = -2 * cases.log_likelihood(model, targets, controls) + free * np.log(120)
    assert model.bic_.query("chosen")["bic"].item() == pytest.approx(expected, rel=1e-12)
    assert model.bic_.query("admitted")["bic"].min() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("n_cells", [30, 200, 1000])
@pytest.mark.parametrize("n_controls", [1, 10, 100])
def test_controls_of_pure_noise_remove_nothing(n_cells, n_controls):
    targets = simulate(n_cells, 100)[0]
    controls = np.random.default_rng(1).normal(size=(n_cells, n_controls))
    with pytest.warns(UserWarning, match="nothing was removed"):
        np.testing.assert_array_equal(cg.ScPLS().fit_transform(targets, controls), targets)


@pytest.mark.parametrize("seed", range(3))
def test_a_factor_that_only_the_controls_have_removes_no_biology(seed):
    targets = simulate(200, 1000, n_confounders=0, n_factors=10, seed=seed)[0]
    controls = simulate(200, 1, 50, 1, 0, seed=seed + 10)[1]
    removed = targets - cg.ScPLS().fit_transform(targets, controls)
    assert removed.var(axis=0).sum() < 0.01 * targets.var(axis=0).sum()


def test_biology_that_leaks_into_the_controls_is_kept_although_bic_would_remove_it():
    rng = np.random.default_rng(0)
    biology = rng.normal(size=(2000, 1))
    targets = biology * rng.normal(size=50) + rng.normal(size=(2000, 50))
    controls = 0.15 * biology + rng.normal(size=(2000, 10))
    with pytest.warns(UserWarning, match=r"predict only \d+% of the variance"):
        forced = cg.ScPLS(1, 0).fit(targets, controls)
    model = cg.ScPLS().fit(targets, controls)
    assert numbers(model) == (0, 1)
    assert forced.bic_["bic"].item() < model.bic_.query("chosen")["bic"].item()


def test_support_is_how_well_the_controls_predict_the_true_confounder():
    rng = np.random.default_rng(0)
    confounder = rng.normal(size=(5000, 1))
    targets, controls = (confounder * 0.7 + rng.normal(size=(5000, width)) for width in (50, 4))
    expected = np.corrcoef(confounder[:, 0], controls.sum(axis=1))[0, 1] ** 2
    assert cg.ScPLS(1, 0).fit(targets, controls).support_.item() == pytest.approx(expected, abs=0.01)


def test_duplicated_genes_earn_no_factor():
    targets, controls = simulate(n_targets=300)
    assert numbers(cg.ScPLS().fit(np.hstack([targets, targets[:, [0, 0]]]), controls)) == (2, 3)


def test_reaching_the_cap_is_reported():
    with pytest.warns(UserWarning, match="max_factors=3"):
        assert sum(numbers(cg.ScPLS(max_factors=3).fit(*simulate()))) == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_confounder_too_weak_for_bic_is_found_in_few_cells_and_many_genes(seed):
    rng = np.random.default_rng(seed)
    confounder, biology = rng.normal(size=(2, 150, 1))
    targets = confounder * rng.normal(0, 0.13, 3000) + biology * rng.normal(0, 0.3, 3000)
    targets, controls = targets + rng.normal(size=(150, 3000)), confounder + rng.normal(size=(150, 10))
    model, without = cg.ScPLS().fit(targets, controls), cg.ScPLS(0, 1).fit(targets, controls)
    assert numbers(model) == (1, 1)
    assert without.bic_["bic"].item() < model.bic_.query("chosen")["bic"].item()


def test_cells_that_are_noisier_than_others_earn_no_factors():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(150, 3010)) * np.sqrt(np.linspace(0.2, 3, 150) ** 2)[:, None]
    assert numbers(cg.ScPLS().fit(noise[:, 10:], noise[:, :10])) == (0, 0)


def test_rarely_detected_genes_change_no_factor_and_are_corrected_too():
    targets, controls = simulate(200)
    clean, rng = cg.ScPLS().fit(targets, controls), np.random.default_rng(0)
    depth = np.exp(clean.confounders_[:, 0])
    rare = rng.multinomial(2, depth / depth.sum(), size=1500).T.astype(float)
    model = cg.ScPLS()
    result = model.fit_transform(np.hstack([rare, targets]), np.hstack([controls, rare[:, [0, 0]]]))
    assert numbers(model) == (2, 3)
    assert_near(model.confounders_, clean.confounders_, 1e-6)
    correlations = [
        np.corrcoef(each.sum(axis=1), clean.confounders_[:, 0])[0, 1] for each in (rare, result[:, :1500])
    ]
    assert abs(correlations[1]) < 0.1 < 0.7 < correlations[0]
    np.testing.assert_allclose(model.variance_shares_.sum(axis=1), 1)


@pytest.mark.parametrize("seed", range(2))
def test_ordinary_genes_as_controls_do_not_remove_the_cell_types(seed):
    values = cases.log_normalized(cases.droplets(cycle=0, seed=seed)[0])
    targets, controls = values[:, 120:], values[:, :120]
    assert cg.ScPLS(1, 3, tol=1e-2).fit(targets, controls).support_.item() > 0.8
    with pytest.warns(UserWarning, match="nothing was removed"):
        np.testing.assert_array_equal(cg.ScPLS().fit_transform(targets, controls), targets)


@pytest.mark.parametrize("dividing", [(0.3, 0.3, 0.3, 0.3), (0.1, 0.2, 0.4, 0.6)])
def test_cycle_genes_that_differ_between_types_remove_the_cycle_alone(tier, dividing):
    counts, kind, cycling = cases.droplets(dividing=dividing, n_controls=60)
    values, model = cases.log_normalized(counts), cg.ScPLS(device=tier)
    result = model.fit_transform(values[:, 60:], values[:, :60])
    assert model.n_confounders_ == 1
    assert abs(np.corrcoef(model.confounders_[:, 0], cycling)[0, 1]) > 0.75
    assert cases.between(result, kind) > 0.95 * cases.between(values[:, 60:], kind)
    assert_near(result, cg.ScPLS(device="cpu").fit_transform(values[:, 60:], values[:, :60]), 1e-8)


@pytest.mark.parametrize("seed", range(2))
def test_well_expressed_controls_do_not_remove_the_cell_types(seed):
    counts, kind, _ = cases.droplets(cycle=0, seed=seed)
    values = cases.log_normalized(counts)[:, np.argsort(-counts.sum(axis=0))]
    is_control = (np.arange(900) < 300) & (np.arange(900) % 3 == 0)
    result = cg.ScPLS().fit_transform(values[:, ~is_control], values[:, is_control])
    assert cases.between(result, kind) > 0.95 * cases.between(values[:, ~is_control], kind)
