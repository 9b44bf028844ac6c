"""The K-means engines against scikit-learn, and against the definition of a fixed point."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from cobra_gpu.backend import cpu
from cobra_gpu.backend import kmeans as engines


def blobs(seed, n_points=300):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_points, 5)) + 2 * rng.normal(size=(4, 5))[rng.integers(4, size=n_points)]


@pytest.mark.parametrize("n_empty", [0, 1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_lloyd_is_scikit_learn(tier, seed, n_empty):
    points = blobs(seed)
    centres = engines.seeds(points, 7, np.random.default_rng(seed))
    centres[:n_empty] += 100
    expected = KMeans(7, init=centres, n_init=1, tol=0).fit(points)
    found = engines.kmeans(tier.asarray(points), centres, tier, engines.unaided)
    np.testing.assert_array_equal(found.labels, expected.labels_)
    np.testing.assert_allclose(tier.to_host(found.centres), expected.cluster_centers_, atol=1e-12)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 3))
def test_an_engine_that_stops_early_is_finished(seed, count, steps):
    def hasty(points, centres):
        return KMeans(len(centres), init=centres, n_init=1, max_iter=steps).fit(points).cluster_centers_

    points = blobs(seed, 100)
    centres = engines.seeds(points, count, np.random.default_rng(seed))
    found = engines.kmeans(points, centres, cpu(), hasty)
    np.testing.assert_array_equal(found.labels, engines.kmeans(points, centres, cpu()).labels)
    np.testing.assert_array_equal(found.labels, cdist(points, found.centres).argmin(axis=1))
    np.testing.assert_allclose(found.centres, [points[found.labels == k].mean(axis=0) for k in range(count)])


def test_seeds_are_distinct_points():
    points = np.repeat(blobs(0, 3), 20, axis=0)
    assert len(engines.seeds(points, 10, np.random.default_rng(0))) == 3
    assert len(engines.seeds(np.zeros((5, 2)), 3, np.random.default_rng(0))) == 1


def test_loading_cuml_keeps_the_allocator(monkeypatch, tmp_path):
    """With stand-ins: like cuML, this one sets CuPy's allocator when imported, and refuses a tolerance of 0."""
    allocators = ["the user's"]
    cuda = SimpleNamespace(get_allocator=lambda: allocators[-1], set_allocator=allocators.append)
    (tmp_path / "cuml").mkdir()
    (tmp_path / "cuml/__init__.py").write_text("import cupy\ncupy.cuda.set_allocator('rmm')")
    (tmp_path / "cuml/cluster.py").write_text(
        "from sklearn import cluster\n"
        "def KMeans(*, n_clusters, init, n_init, tol, output_type):\n"
        "    assert tol > 0\n"
        "    return cluster.KMeans(n_clusters, init=init, n_init=n_init, tol=tol)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(engines, "_cuml_kmeans", engines._cuml_kmeans.__wrapped__)
    for name in ("cuml", "cuml.cluster"):
        monkeypatch.setitem(sys.modules, name, None)  # so that the stand-in is dropped afterwards
        del sys.modules[name]
    points = blobs(0)
    found = engines.kmeans(points, points[:4], cpu(), engines.cuml)
    assert allocators == ["the user's", "rmm", "the user's"]
    np.testing.assert_array_equal(found.labels, engines.kmeans(points, points[:4], cpu()).labels)
