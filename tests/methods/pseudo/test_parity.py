"""The same labels on every tier, from both engines, in every container and with any number of threads."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import cobra_gpu as cg
from cobra_gpu.backend import threads

pytestmark = pytest.mark.filterwarnings("ignore:.*(clusters of one batch|nothing was corrected)")

REAL = [
    "dendritic_lognorm",
    "grun_mesc_ercc",
    "kang_ctrl_donors",
    "kang_ifnb",
    "mesc_kolodziejczyk",
    "mixology_3protocols",
    "pancreas_5tech",
    "pbmc_10x_chemistries",
]
CASES = [*range(44), *REAL]


def simulated(seed):
    n_cells = 100 + 5 * seed
    if seed % 4 == 0:
        return cg.datasets.trajectory(n_cells, 60, rng=seed)
    adata = cg.datasets.atlas(
        n_cells, 60, n_batches=2 + seed % 5, n_types=1 + seed % 7, density=0.2, rng=seed
    )
    return adata[np.arange(n_cells) % (n_cells // 3)].copy() if seed % 4 == 1 else adata  # each cell thrice


@pytest.fixture(scope="module")
def case(real_data):
    def load(name):
        adata = real_data(name) if name in REAL else simulated(name)
        step = 1 + adata.n_obs // 400
        X = adata.X[::step, :2500].astype(np.float64).log1p()
        return X, adata.obs["batch"][::step], "paper" if CASES.index(name) % 5 == 4 else "default"

    return load


def labels(X, batch, flavor, device="cpu"):
    return cg.Cobra(flavor=flavor, device=device).fit(X, batch).labels_


@pytest.mark.filterwarnings("ignore:Observation names")
@pytest.mark.parametrize("name", CASES)
def test_tiers_engines_and_containers(case, tier, name, request):
    """The CPU's engine is scikit-learn, and the other tiers' is Lloyd's algorithm on the array API."""
    if request.config.getoption("--software-driver") and CASES.index(name) % 13 != 1:
        pytest.skip("slow on the software driver")
    X, batch, flavor = case(name)
    np.testing.assert_array_equal(labels(X.toarray(), batch, flavor, tier), labels(X, batch, flavor))


def test_threads_and_dask_beyond_the_sample(monkeypatch):
    adata = cg.datasets.atlas(11_000, 100, n_types=4)
    X, batch = adata.X.log1p(), adata.obs["batch"]
    found = []
    for count in (1, 2):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        with threadpool_limits(count):
            found.append(labels(X, batch, "default"))
    chunks = da.from_array(X.toarray(), (5000, -1)).map_blocks(sp.csr_matrix)
    np.testing.assert_array_equal(found[0], found[1])
    np.testing.assert_array_equal(found[0], labels(chunks, batch, "default"))
