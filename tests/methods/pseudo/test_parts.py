"""The pieces of the loop, each against a plain computation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cobra_gpu.backend import cpu
from cobra_gpu.matrices import in_memory
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.pseudo import merging, space
from cobra_gpu.methods.pseudo.classifier import grouping
from cobra_gpu.methods.pseudo.loop import Partition
from cobra_gpu.methods.pseudo.offsets import additive_fit, explained_by_covariates, first_offsets
from cobra_gpu.methods.pseudo.paper import Paper
from cobra_gpu.methods.pseudo.tables import cross_counts, cross_means, means_by, scatters_by


def moments(points, labels, batch):
    means = means_by(points, labels, cpu())
    scatters = scatters_by(points, labels, means, cpu())
    return merging.Clusters(cross_counts(labels, batch), means, means, 0 * means, scatters)


@given(st.integers(0, 10**6))
def test_additive_fit_is_least_squares_with_one_prior_cell_per_batch(seed):
    rng = np.random.default_rng(seed)
    batch, types = (np.r_[np.arange(4), rng.integers(4, size=8)] for _ in range(2))
    scores, prior = rng.normal(size=(12, 2)), rng.normal(size=(4, 2))
    design = np.block([[np.eye(4)[batch], np.eye(4)[types]], [np.eye(4), np.zeros((4, 4))]])
    expected = np.linalg.lstsq(design, np.vstack([scores, prior]), rcond=None)[0][:4]
    offsets, _ = additive_fit(cross_counts(batch, types), cross_means(scores, batch, types, cpu()), prior)
    np.testing.assert_allclose(offsets, expected, atol=1e-10)


def test_first_offsets_spare_the_direction_in_which_the_mix_differs():
    means, covariances = np.array([[1.0, 1.0], [-1.0, -1.0]]), np.array([np.eye(2), np.diag([199.0, 1.0])])
    found = first_offsets(means, covariances, covariances.mean(axis=0), np.ones(2))
    np.testing.assert_allclose(found, means * [0.01, 1])


def test_joined_moments_are_those_of_the_joined_cells():
    rng = np.random.default_rng(0)
    points, labels, batch = rng.normal(size=(50, 3)), rng.integers(3, size=50), rng.integers(2, size=50)
    joined, expected = moments(points, labels, batch).joined(0, 2), moments(points, labels % 2, batch)
    for name in ("counts", "means", "scatters"):
        np.testing.assert_allclose(getattr(joined, name), getattr(expected, name))


@pytest.mark.parametrize(("stretch", "expected"), [(1, [0, 1, 1]), (4, [0, 1, 2])])
def test_distant_clusters_are_one_type_only_if_they_have_one_shape(stretch, expected):
    labels = np.repeat([0, 0, 1, 2], 200)
    points = np.random.default_rng(0).normal(size=(800, 5))
    points[labels == 2, 4] *= stretch
    points[:, :2] += np.array([[0, 0], [30, -8], [30, 8]])[labels]
    became, _ = merging.merge(moments(points, labels, np.repeat([0, 1, 0, 1], 200)), merging.one_type, 1, 9)
    assert list(became) == expected


def test_the_papers_correction_and_bic(tier):
    rng = np.random.default_rng(0)
    scores, batch, types, case = rng.normal(size=(200, 3)), *rng.integers(2, size=(3, 200))
    metadata = Metadata.of(scores.shape, batch, None, {"case": case == 1})
    groups = 2 * batch + case
    flavor = Paper(tier.asarray(scores), metadata, groups, CobraSettings(orthogonalize=True), tier, rng)
    corrected, _ = flavor.correct(Partition(types, np.arange(2)))

    def fit(codes, y):
        design = np.eye(codes.max() + 1)[codes]
        return design @ np.linalg.lstsq(design, y, rcond=None)[0]

    expected = scores - fit(2 * groups + types, scores) + fit(2 * case + types, scores)
    np.testing.assert_allclose(tier.to_host(corrected), expected, atol=1e-12)
    bic = 600 * np.log(np.mean((expected - fit(types, expected)) ** 2)) + 8 * 3 * np.log(200)
    assert flavor.bic(corrected, types) == pytest.approx(bic)


def test_the_sample_holds_enough_of_a_small_batch():
    batch = np.repeat([0, 1, 2], [500_000, 400, 3])
    large, small, tiny = np.bincount(batch[space.sample_cells(batch, np.random.default_rng(0))])
    assert (9_500 < large < 10_500, 30 < small < 70, tiny) == (True, True, 3)


def test_variable_genes_are_found_after_scaling_and_not_for_their_batch_effect():
    rng, batch = np.random.default_rng(0), np.arange(2000) % 2
    X = rng.normal(size=(2000, 300))
    X[:, 100:120] += 4 * rng.integers(2, size=(2000, 1))
    X /= X.std(axis=0)
    X[:, :20] += 9 * batch[:, None]
    assert list(space.variable_genes(in_memory(X, cpu()), batch, rng, 20)) == list(range(100, 120))


def test_the_sample_holds_a_batch_that_was_drawn_with_the_same_seed():
    batch = (np.random.default_rng(0).random(20_000) > 0.9).astype(np.int64)
    sampled = np.bincount(batch[space.sample_cells(batch, np.random.default_rng(0))])
    np.testing.assert_array_equal(sampled, np.bincount(batch) // 2)


@pytest.mark.parametrize("seed", range(5))
def test_what_the_covariates_explain_is_the_least_squares_fit(seed):
    rng = np.random.default_rng(seed)
    batch, sex, depth = rng.integers(9, size=300), rng.integers(2, size=300), rng.normal(size=300)
    age = rng.normal(60, 10, size=9)[batch]
    numbers = {"age": age, "depth": depth, "months": age * 12, "same": np.full(300, 0.1), "male": sex * 0.3}
    metadata = Metadata.of((300, 1), batch, None, {"sex": sex.astype(str), **numbers})
    groups = grouping(metadata)[0]
    offsets, design = rng.normal(size=(groups.max() + 1, 3)), np.column_stack([np.eye(2)[sex], age, depth])
    fitted = design @ np.linalg.lstsq(design, offsets[groups], rcond=None)[0]
    expected = [fitted[groups == group].mean(axis=0) for group in range(len(offsets))]
    np.testing.assert_allclose(explained_by_covariates(offsets, groups, metadata), expected, atol=1e-10)
