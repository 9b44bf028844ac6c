"""The pieces of the loop, each against a plain computation."""

import numpy as np
import pytest

from cobra_gpu.backend import cpu
from cobra_gpu.matrices import in_memory
from cobra_gpu.methods.pseudo import space
from cobra_gpu.methods.pseudo.estimate import bic


def test_bic(tier):
    rng = np.random.default_rng(0)
    scores, batch, types = rng.normal(size=(200, 3)), *rng.integers(2, size=(2, 200))
    design = np.eye(2)[types]
    residuals = scores - design @ np.linalg.lstsq(design, scores, rcond=None)[0]
    expected = 600 * np.log(np.mean(residuals**2)) + 4 * 3 * np.log(200)
    assert bic(tier.asarray(scores), batch, types, tier) == pytest.approx(expected)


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
