import numpy as np
import pytest
import scipy.sparse as sp

from cobra_gpu.backend import cpu
from cobra_gpu.matrices import in_memory, open_matrix
from cobra_gpu.methods.pca import elbow, pca


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("n_groups", [1, 3])
def test_against_the_svd(tier, container, n_groups):
    rng, groups = np.random.default_rng(0), np.arange(120) % n_groups
    X = rng.normal(size=(120, 4)) @ rng.normal(size=(4, 60)) + 0.1 * rng.normal(size=(120, 60))
    X += 5 * rng.normal(size=(3, 60))[groups]
    centred = X - np.array([X[groups == group].mean(axis=0) for group in groups])
    _, values, vectors = np.linalg.svd(centred)
    vectors *= np.sign(vectors[np.arange(60), np.abs(vectors).argmax(axis=1)])[:, None]
    with open_matrix(container(X), tier) as matrix:
        found = pca(matrix, 4, rng, groups if n_groups > 1 else None)
    np.testing.assert_allclose(tier.to_host(found.loadings), vectors[:4].T, atol=1e-9)
    np.testing.assert_allclose(found.variances, values[:4] ** 2 / (120 - n_groups))
    assert found.total_variance == pytest.approx(np.sum(centred**2) / (120 - n_groups))


def test_directions_without_variance_are_left_out():
    rng = np.random.default_rng(0)
    assert len(pca(in_memory(rng.normal(size=(4, 20)), cpu()), 10, rng).variances) == 3
    assert not pca(in_memory(np.full((7, 3), 0.1), cpu()), 10, rng).loadings.any()


def test_elbow():
    assert elbow(np.r_[np.linspace(50, 1, 8), np.ones(42)]) == 8
    assert elbow(np.r_[50, np.ones(49)]) == 5
    assert elbow(np.array([3.0, 1.0])) == 2
