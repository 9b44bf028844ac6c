from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from cobra_gpu.matrices import open_matrix
from cobra_gpu.methods.differential import cells, samples

LIMMA = pd.read_csv(Path(__file__).parents[2] / "reference" / "limma_voom.csv")


def sides(y, in_group, batch):
    def moments(mask):
        member = ((batch == np.unique(batch)[:, None]) & mask).astype(float)
        return cells.Moments(member.sum(axis=1), np.stack([member @ y**k for k in (1, 2, 3)], axis=1))

    return moments(in_group), moments(~in_group)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("factors", [None, np.linspace(0.1, 9, 60)])
def test_moments_are_sums_of_powers(tier, container, factors):
    rng = np.random.default_rng(0)
    X, groups = (
        np.float32(rng.poisson(np.geomspace(0.1, 40, 9), (60, 9)) * rng.choice([1, 1.1], 9)),
        rng.integers(3, size=60),
    )
    with open_matrix(container(X), tier) as matrix:
        found = tier.to_host(matrix.group_moments(groups, 4, factors))
    X = X if factors is None else np.log1p(X * factors[:, None])
    expected = [[np.sum(np.float64(X[groups == g]) ** k, axis=0) for k in (1, 2, 3)] for g in range(4)]
    np.testing.assert_allclose(found, expected, rtol=1e-13)


@pytest.mark.parametrize("hits", [1, 2, 3])
def test_the_tail_of_a_rare_count_is_near_the_hypergeometric_one(hits):
    y, in_group = np.zeros((5000, 1)), np.arange(5000) < 20
    y[20 - hits : 30 - hits] = 1.7
    found = cells.shuffling_p_values(*sides(y, in_group, np.zeros(5000)))[0]
    assert 0.9 < found / (2 * stats.hypergeom.sf(hits - 1, 5000, 10, 20)) < 1.7
    assert cells.least_squares(*sides(y, in_group, np.zeros(5000))).p_values[0] < found / 1e4


def test_opposite_skews_of_two_batches_do_not_cancel():
    y, batch = np.zeros((2000, 1)), np.arange(2000) // 1000
    y[[0, 1500]] = 1
    in_group = (np.arange(2000) % 1000 < 5) != batch
    assert cells.shuffling_p_values(*sides(y, in_group, batch))[0] >= 0.005


def test_for_a_symmetric_gene_the_tail_has_the_variance_of_all_shuffles():
    y = np.r_[-3.0, 1, 2, 0.5, -1, -2, 3, -0.5][:, None]
    totals = [y[list(chosen)].sum() for chosen in combinations(range(8), 3)]
    found = cells.shuffling_p_values(*sides(y, np.isin(np.arange(8), [1, 2, 6]), np.zeros(8)))
    np.testing.assert_allclose(found, 2 * stats.norm.sf(6 / np.std(totals)))


@given(seed=st.integers(0, 10**6))
def test_the_fit_with_absorbed_blocks_is_weighted_least_squares(seed):
    rng = np.random.default_rng(seed)
    in_group, y, weights = np.arange(24) % 2 == 0, rng.normal(size=(24, 3)), rng.uniform(0.1, 3, (24, 3))
    factors = [np.eye(5)[np.arange(24) % 5], np.eye(3)[rng.integers(3, size=24)], rng.dirichlet([1, 1], 24)]
    design, X = samples.Design.of(in_group, factors), np.column_stack([in_group, *factors])
    coefficients, unscaled, residuals = design.fit(y, weights)
    assert design.freedom == 24 - np.linalg.matrix_rank(X)
    for gene, root in enumerate(np.sqrt(weights.T)):
        inverse = np.linalg.pinv(X * root[:, None], rtol=1e-10)
        expected = inverse @ (root * y[:, gene])
        np.testing.assert_allclose(
            [coefficients[gene], unscaled[gene]], [expected[0], inverse[0] @ inverse[0]]
        )
        np.testing.assert_allclose(residuals[:, gene], y[:, gene] - X @ expected, atol=1e-10)


def test_the_shrinkage_is_limmas():
    shrunk, freedom = samples.shrink(LIMMA["variance"].to_numpy(), 8)
    np.testing.assert_allclose(shrunk, LIMMA["shrunk"], rtol=1e-6)
    assert freedom == pytest.approx(LIMMA["freedom"][0], rel=1e-6)


def test_the_moderated_test_agrees_with_limma_voom():
    design = samples.Design.of(np.arange(12) % 2 == 0, [np.eye(3)[np.arange(12) // 4]])
    fit = samples.moderated_t(LIMMA.iloc[:, :12].to_numpy(float).T, design)
    for found, expected in (fit.t, LIMMA["t"]), (fit.log2_fold_change, LIMMA["log2_fold_change"]):
        assert np.corrcoef(found, expected)[0, 1] > 0.99
        assert np.polyfit(expected, found, 1)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("n_cases", "n_samples", "depth"), [(20, 40, 0.15), (4, 40, 1), (4, 40, 0.15), (3, 6, 1)]
)
def test_smaller_sums_and_small_groups_make_no_false_genes(n_cases, n_samples, depth):
    rng, in_group = np.random.default_rng(1), np.arange(n_samples) < n_cases
    libraries = np.exp(rng.normal(0, 0.6, n_samples)) * np.where(in_group, depth, 1)
    noise = np.exp(rng.normal(size=(n_samples, 20000)) * np.sqrt(0.6 / rng.chisquare(10, 20000)))
    counts = rng.poisson(libraries[:, None] * np.exp(rng.normal(1.5, 1.7, 20000)) * noise).astype(float)
    p_values = samples.moderated_t(
        counts[:, samples.testable(counts)], samples.Design.of(in_group, [])
    ).p_values
    assert 0.02 < np.mean(p_values < 0.05) < 0.06
    assert np.mean(p_values < 0.001) < 0.002


@pytest.mark.parametrize("n_genes", [1, 2, 5])
def test_few_genes_and_equal_samples_give_finite_results(n_genes):
    fit = samples.moderated_t(np.full((6, n_genes), 40.0), samples.Design.of(np.arange(6) < 3, []))
    np.testing.assert_allclose(fit.p_values, 1, atol=1e-6)
