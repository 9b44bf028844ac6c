"""The table of effects against a dense mixed model, and what the soft correction preserves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cobra_gpu as cg
from cobra_gpu.backend import cpu
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.soft.clustering import measure
from cobra_gpu.methods.soft.effects import INSIDE, Kinship, Sizes, Solver
from cobra_gpu.methods.soft.regression import Layout, Terms
from tests.methods.soft.cases import N_GENES, direction, draw, gap


@given(st.integers(0, 10**6), st.integers(2, 5), st.integers(1, 4), st.booleans(), st.booleans())
def test_the_effects_solve_hendersons_equations(seed, n_batches, n_clusters, with_covariates, two_keys):
    rng, n = np.random.default_rng(seed), 120
    keys = {"donor": np.arange(n) % n_batches} | ({"run": np.arange(n) // n_batches % 2} if two_keys else {})
    covariates = {"case": rng.random(n) < 0.5, "age": rng.normal(size=n)} if with_covariates else {}
    y, weights = rng.normal(size=(n, 3)), rng.dirichlet(np.ones(n_clusters), n)
    prior = Sizes(0.1, 0.05).prior(Kinship.of(rng.normal(size=(n_clusters, 2)), weights.sum(axis=0)), INSIDE)

    metadata = Metadata.of(y.shape, pd.DataFrame(keys), None, covariates or None)
    layout = Layout.of(metadata, Terms.of(metadata))
    regression, sums, _ = measure(layout, y, weights, None, cpu())
    residuals = regression.residuals(sums, regression.coefficients(sums, cpu()), cpu())
    found = Solver(regression, prior).effects(residuals, cpu())[layout.batch]

    # Each cell is one observation in each cluster, with its weight there.
    fixed = np.kron(np.column_stack([np.ones(n), *covariates.values()]), np.eye(n_clusters))
    random = np.kron(np.hstack([np.eye(key.max() + 1)[key] for key in keys.values()]), np.eye(n_clusters))
    design, n_fixed = np.hstack([fixed, random]), fixed.shape[1]
    system = design.T * weights.ravel() @ design
    system[n_fixed:, n_fixed:] += np.kron(np.eye(random.shape[1] // n_clusters), np.linalg.inv(prior))
    solution = np.linalg.solve(system, design.T * weights.ravel() @ np.repeat(y, n_clusters, axis=0))
    np.testing.assert_allclose(found.reshape(-1, 3), random @ solution[n_fixed:], atol=1e-7)


def test_near_clusters_share_an_interaction_but_not_all_of_it():
    kinship = Kinship.of(np.array([[0.0], [0.0], [1.0]]), np.ones(3))
    prior = Sizes(0.0, 0.1).prior(kinship, INSIDE)
    assert prior[0, 0] > prior[0, 1] > 2 * prior[0, 2]


@pytest.mark.parametrize("shares", [(0.5,) * 4, (0.1, 0.2, 0.8, 0.9), (0, 0, 1, 1)], ids=str)
def test_a_covariate_is_preserved_whether_crossed_uneven_or_nested(shares):
    X, clean, batch, types = draw([[200] * 3] * 4, interaction=0.1)
    is_case = np.random.default_rng(1).random(len(batch)) < np.array(shares)[batch]
    disease = np.outer(is_case & (types > 0), 0.3 * direction(2))
    with pytest.warns(UserWarning, match="nested") if 0 in shares else np.errstate():
        result = cg.correct(X + disease, batch, None, {"case": is_case})
    for kind in range(3):
        cases, controls = (types == kind) & is_case, (types == kind) & ~is_case
        # What the batches of a nested design differ by on average cannot be told from the condition.
        expected = (X if 0 in shares else clean) + disease
        assert gap(result - expected, cases, controls) < 0.1 * np.sqrt(N_GENES)
    sides = (batch == 0) & (types == 0), (batch == 1) & (types == 0)
    assert gap(result - clean, *sides) < 0.3 * gap(X - clean, *sides)


def test_what_is_subtracted_does_not_depend_on_the_condition():
    X, _, batch, _ = draw([[200] * 2] * 2)
    is_case = np.arange(len(batch)) % 2 == 0
    model = cg.Cobra().fit(X, batch, None, {"case": is_case})
    first, second = (model.transform(X, batch, None, {"case": each}) for each in (is_case, ~is_case))
    np.testing.assert_array_equal(first, second)


def test_the_warning_gives_the_share_and_the_batches():
    X, _, batch, _ = draw([[200, 0], [200, 0], [200, 400]])
    with pytest.warns(UserWarning, match="40% of the cells .* one batch, most of all in '2' of"):
        cg.correct(X, batch)
    X, _, batch, _ = draw([[300, 0], [300, 0], [0, 200]], shape=0.3, offset=0.1)
    with pytest.warns(
        UserWarning, match=r"share no cell population.*\('0', '1'\), \('2'\)\. 25% of the cells"
    ):
        cg.correct(X, batch)
