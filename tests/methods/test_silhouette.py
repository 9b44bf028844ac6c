import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

from cobra_gpu.backend import cpu
from cobra_gpu.methods.silhouette import silhouettes


def oracle(points, labels):
    return silhouette_samples(cdist(points, points), labels, metric="precomputed")


def test_several_tiles_far_from_the_origin(tier):
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(700, 4)) + 1e6, rng.choice([3, 7, 8], 700)
    np.testing.assert_allclose(
        silhouettes(tier.asarray(points), labels, tier), oracle(points, labels), atol=1e-9
    )


@given(st.integers(0, 10**6))
def test_duplicates_and_lone_points(seed):
    rng = np.random.default_rng(seed)
    points, labels = rng.normal(size=(6, 3))[rng.integers(6, size=15)], np.r_[9, rng.integers(4, size=14)]
    np.testing.assert_allclose(silhouettes(points, labels, cpu()), oracle(points, labels), atol=1e-9)


def test_one_cluster():
    assert not silhouettes(np.eye(3), np.zeros(3), cpu()).any()
