import dask.array as da
import numpy as np
import pytest
from scipy import sparse, stats

from cobra_gpu.backend import cpu_backend, threads
from cobra_gpu.matrices import open_matrix

N = 40_000


def redraw(X, table, groups=None, sizes=None, device="cpu"):
    n_cells = X.shape[0]
    keys = np.random.default_rng(0).integers(2**63, size=n_cells)
    with open_matrix(X, device) as matrix:
        sizes = np.ones(n_cells) if sizes is None else sizes
        return matrix.redrawn(keys, groups, sizes, table).collect()


def draws(count, scale, mean=1.0, dispersion=0.0):
    """200 cells x 200 genes that are all alike."""
    table = np.array([scale, mean, dispersion])[None, :, None].repeat(200, axis=2)
    return redraw(np.full((200, 200), float(count)), table).toarray()


def assert_follows(drawn, distribution):
    values, seen = np.unique(drawn, return_counts=True)
    assert np.abs(np.cumsum(seen) / N - distribution.cdf(values)).max() < 1.95 / N**0.5  # Kolmogorov's 0.1%


@pytest.mark.parametrize("count", [1, 3, 60, 100_000])
@pytest.mark.parametrize("scale", [0.01, 0.4, 0.5, 0.9])
def test_thinning_is_binomial(count, scale):
    assert_follows(draws(count, scale), stats.binom(count, scale))


@pytest.mark.parametrize(("count", "mean"), [(0, 0.01), (0, 4), (3, 0.5), (40, 50), (9000, 1e4)])
@pytest.mark.parametrize("dispersion", [0, 0.1, 5])
def test_what_is_added_follows_the_posterior_of_the_cells_rate(count, mean, dispersion):
    expected = stats.poisson(2 * mean)
    if dispersion:
        rate = 1 / (dispersion * mean) + 1
        expected = stats.nbinom(1 / dispersion + count, rate / (rate + 2))
    assert_follows(draws(count, 3, mean, dispersion) - count, expected)


def test_a_negative_binomial_stays_one_at_another_mean():
    X = np.random.default_rng(0).negative_binomial(0.5, 0.5 / 2.5, (200, 200)).astype(float)
    for scale in 0.25, 4:
        table = np.array([scale, 2, 2])[None, :, None].repeat(200, axis=2)
        assert_follows(redraw(X, table).toarray(), stats.nbinom(0.5, 0.5 / (0.5 + 2 * scale)))


def test_fractions_are_rounded_without_bias_and_whole_counts_are_kept():
    assert_follows(draws(2.3, 1), stats.bernoulli(0.3, loc=2))
    assert (draws(7, 1) == 7).all()
    assert not draws(-0.005, 1).any()


def test_cells_and_genes_draw_independently():
    drawn = draws(0, 2, 5)
    for correlations in np.corrcoef(drawn), np.corrcoef(drawn.T):
        off_diagonal = correlations[np.triu_indices(200, 1)]
        assert off_diagonal.std() == pytest.approx(200**-0.5, rel=0.03)
        assert np.abs(off_diagonal).max() < 0.35


def mixed_case(n_cells=50, n_genes=140):
    rng = np.random.default_rng(1)
    means = np.geomspace(0.01, 3000, n_genes)
    X = np.float32(rng.poisson(means * rng.gamma(0.5, 2, (n_cells, n_genes))) * rng.choice([1, 1.3], n_genes))
    X[7] = 0
    rows = [np.exp(rng.normal(size=(3, n_genes))), [means] * 3, rng.choice([0, 0.1, 4], (3, n_genes))]
    return X, np.stack(rows, axis=1), rng.integers(3, size=n_cells), rng.uniform(0.5, 2, n_cells)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, np.float64])
def test_every_tier_draws_the_same_integers(tier, container):
    X, *rest = mixed_case()
    found = redraw(container(X), *rest, device=tier)
    assert (found.format, found.has_canonical_format, found.data.min()) == ("csr", True, 1)
    np.testing.assert_array_equal(found.toarray(), redraw(X, *rest).toarray())


def test_blocks_threads_and_containers_do_not_matter(monkeypatch):
    X, *rest = mixed_case()
    expected, order = redraw(X, *rest).toarray(), np.random.default_rng(0).permutation(X.shape[1])
    monkeypatch.setattr(cpu_backend, "REDRAWN_VALUES", 1)
    monkeypatch.setattr(cpu_backend.Cpu, "block_values", lambda *_, **__: 1000)
    monkeypatch.setattr(threads, "VALUES_PER_THREAD", 1)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    for other in (
        sparse.csc_array(X),
        sparse.csr_array(X[:, order])[:, np.argsort(order)],
        np.asfortranarray(X),
    ):
        np.testing.assert_array_equal(redraw(other, *rest).toarray(), expected)
    for chunks in X, sparse.csr_matrix(X):
        lazy = redraw(da.from_array(chunks, (13, 140), asarray=False), *rest)
        assert sparse.issparse(lazy._meta)
        np.testing.assert_array_equal(lazy.compute().toarray(), expected)


@pytest.mark.gpu
def test_a_dense_cupy_array_gives_sparse_counts_on_its_gpu():
    cupy = pytest.importorskip("cupy")
    X, *rest = mixed_case()
    found = redraw(cupy.asarray(X), *rest, device="auto")
    np.testing.assert_array_equal(found.get().toarray(), redraw(X, *rest).toarray())
