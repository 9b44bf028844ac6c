"""The K-means engines against scikit-learn, and against the definition of a fixed point."""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from cobra_gpu.backend import cpu
from cobra_gpu.backend import kmeans as engines
from tests import tiers
from tests.tiers import software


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


@pytest.mark.gpu
@pytest.mark.software_driver
def test_lloyd_waits_rarely():
    gpu, points = tiers.backend("gpu"), np.random.default_rng(0).normal(size=(600, 5))
    expected = KMeans(7, init=points[:7], n_init=1, tol=0).fit(points)
    with software.counting() as tally:
        found = engines.kmeans(gpu.asarray(points), points[:7], gpu)
    np.testing.assert_array_equal(found.labels, expected.labels_)
    assert tally["waits"] <= 2 < expected.n_iter_ / 5


CUML = {
    "working": "from sklearn import cluster\nimport cupy, types\n"
    "class KMeans:\n"
    "    def __init__(self, *, n_clusters, init, n_init, tol, output_type):\n"
    "        assert tol > 0\n"
    "        self.inner = cluster.KMeans(n_clusters, init=init.get(), n_init=n_init, tol=tol)\n"
    "    def fit(self, X):\n"
    "        KMeans.ran = True\n"
    "        return types.SimpleNamespace(cluster_centers_=cupy.asarray(self.inner.fit(X.get()).cluster_centers_))",
    "without its library": "raise OSError('libcuml.so: cannot open shared object file')",
    "failing when used": "def KMeans(**options): raise RuntimeError('no kernel image')",
}


@pytest.mark.gpu
@pytest.mark.parametrize("own_allocator", [False, True])
@pytest.mark.parametrize("state", CUML)
def test_whatever_cuml_does_the_labels_and_the_allocator_hold(monkeypatch, tmp_path, state, own_allocator):
    """With a stand-in: like cuML, it sets CuPy's allocator when imported, and refuses a tolerance of 0."""
    import cupy

    (tmp_path / "cuml").mkdir()
    (tmp_path / "cuml/__init__.py").write_text(
        "import cupy\ncupy.cuda.set_allocator(cupy.cuda.malloc_managed)"
    )
    (tmp_path / "cuml/cluster.py").write_text(CUML[state])
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("cuml", "cuml.cluster"):
        monkeypatch.setitem(sys.modules, name, None)  # so that the stand-in is dropped afterwards
        del sys.modules[name]
    gpu, points, before = tiers.backend("gpu"), blobs(0), cupy.cuda.get_allocator()
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc) if own_allocator else nullcontext():
        found = engines.kmeans(gpu.asarray(points), points[:4], gpu)
    assert cupy.cuda.get_allocator() == before
    np.testing.assert_array_equal(found.labels, engines.kmeans(points, points[:4], cpu()).labels)
    if state == "working" and not own_allocator:
        assert sys.modules["cuml.cluster"].KMeans.ran
