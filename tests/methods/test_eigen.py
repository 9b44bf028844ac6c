import numpy as np
import pytest

from cobra_gpu.backend import cpu
from cobra_gpu.methods.eigen import lanczos
from tests.oracles import assert_near


@pytest.mark.parametrize("count", [1, 10, 200])
@pytest.mark.parametrize(
    "spectrum", [np.arange(200.0), np.arange(200) // 70, np.arange(200) // 197, np.zeros(200)]
)
def test_leading_eigh_with_distinct_and_repeated_eigenvalues(tier, spectrum, count):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(200, 200)))[0]
    symmetric = axes * spectrum @ axes.T
    values, vectors = map(tier.to_host, tier.leading_eigh(tier.asarray(symmetric), count))
    assert_near(values, spectrum[::-1][:count], 1e-12)
    assert_near(vectors.T @ vectors, np.eye(count), 1e-12)
    assert_near(symmetric @ vectors, vectors * values, 1e-12)


@pytest.mark.parametrize("rank", [0, 3, 40, 700])
def test_lanczos_stops_early_and_is_exact_at_any_rank(tier, rank):
    factors = np.random.default_rng(0).normal(size=(700, rank)) * 0.97 ** np.arange(rank)
    covariance, products = factors @ factors.T, []

    def times(vectors):
        products.append(vectors.shape[1])
        return tier.asarray(covariance) @ vectors

    values, vectors = map(tier.to_host, lanczos(times, 700, 10, tier))
    assert sum(products) < 400
    assert_near(values, np.linalg.eigvalsh(covariance)[:-11:-1], 1e-12)
    assert_near(vectors.T @ vectors, np.eye(10), 1e-12)
    np.testing.assert_allclose(covariance @ vectors, vectors * values, atol=1e-10 * values[0])


def test_lanczos_goes_on_until_close_eigenvalues_are_resolved():
    spectrum = 1 + np.linspace(1, 0, 1500) ** 2
    values, vectors = lanczos(lambda V: spectrum[:, None] * V, 1500, 10, cpu())
    assert_near(values, spectrum[:10], 1e-12)
    assert_near(np.abs(vectors), np.eye(1500, 10), 1e-8)


def test_leading_eigh_where_the_cut_falls_among_equal_eigenvalues():
    for size in range(16, 80):
        values, vectors = cpu().leading_eigh(np.eye(size) - 1 / size, 2)
        assert_near(values, np.ones(2), 1e-12)
        assert vectors.shape == (size, 2)
