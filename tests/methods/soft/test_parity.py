"""The same soft correction on every tier and in every container."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

import cobra_gpu as cg
from cobra_gpu.methods.pseudo import space

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ADATA = cg.datasets.atlas(500, 80, n_batches=4, n_types=4, density=0.4)
LOGS, OBS = ADATA.X.astype(np.float64).log1p(), ADATA.obs.assign(run=np.arange(500) % 2)
DESIGNS = {
    "plain": {"batch": OBS["batch"]},
    "covariates": {
        "batch": OBS["batch"],
        "covariates": {"condition": OBS["condition"], "age": np.cos(np.arange(500))},
        "orthogonalize": True,
    },
    "two keys": {"batch": OBS[["batch", "run"]], "reference": "batch_1"},
    "some labels": {"batch": OBS["batch"], "cell_type": OBS["cell_type"].where(np.arange(500) % 3 == 0)},
}


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """Most cells of a real call are weighed after the sample."""
    monkeypatch.setattr(space, "SAMPLE_CELLS", 300)


def assert_same(found, expected):
    tolerance = 1e-8 if expected.dtype == np.float64 else 1e-5
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("design", "dtype"), [*((name, "float64") for name in DESIGNS), ("plain", "float32")]
)
def test_tiers(tier, design, dtype):
    X, options = LOGS.astype(dtype), DESIGNS[design]
    expected = cg.correct(X, **options, device="cpu")
    assert np.abs(expected - X).mean() > 0.02
    assert_same(cg.correct(X.toarray(), **options, device=tier), expected)


@pytest.mark.parametrize("design", DESIGNS)
def test_containers(design):
    expected, chunks = cg.correct(LOGS, **DESIGNS[design]), da.from_array(LOGS.toarray(), (170, -1))
    for X in LOGS.tocsc(), chunks, chunks.map_blocks(sp.csr_matrix):
        assert_same(np.asarray(cg.correct(X, **DESIGNS[design])), expected)
