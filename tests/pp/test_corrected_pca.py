import anndata as ad
import dask.array as da
import numpy as np
import pytest
from sklearn.decomposition import PCA

import cobra_gpu as cg
from cobra_gpu.methods.pipeline import components
from tests import oracles
from tests.oracles import assert_near

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OPTIONS = {"label_key": "cell_type", "covariates": ["condition", "age"]}


@pytest.fixture
def adata():
    """With many singletons, which keep their values and so make the correction no projection."""
    adata = cg.datasets.atlas(200, 150, n_batches=3, n_types=5, density=0.2)
    adata.obs["age"] = np.random.default_rng(0).normal(size=200)
    adata.X = adata.X.astype(np.float64)
    return adata


def corrected(adata):
    obs = adata.obs
    return oracles.cobra(
        oracles.log_normalize(adata.X), obs["batch"], obs["cell_type"], obs[OPTIONS["covariates"]]
    )


@pytest.mark.parametrize("limit", [1000, 0], ids=["one pass", "many passes"])
def test_equals_the_pca_of_the_corrected_matrix(adata, tier, monkeypatch, limit):
    monkeypatch.setattr(components, "ONE_PASS_GENES", limit)
    X, pca = adata.X, PCA(20, svd_solver="full")
    scores = pca.fit_transform(corrected(adata))
    cg.pp.corrected_pca(adata, "batch", n_comps=20, **OPTIONS, device=tier)
    assert adata.X is X
    assert adata.uns["pca_cobra"]["n_singletons"] > 0
    assert_near(adata.obsm["X_pca_cobra"], scores, 1e-8)
    assert_near(adata.varm["PCs_cobra"], pca.components_.T, 1e-8)
    assert_near(adata.uns["pca_cobra"]["variance"], pca.explained_variance_, 1e-8)
    assert_near(adata.uns["pca_cobra"]["variance_ratio"], pca.explained_variance_ratio_, 1e-8)


@pytest.mark.parametrize(
    "container", [lambda X: X, lambda X: X.toarray(), lambda X: da.from_array(X, ((70, 0, 130), -1))]
)
def test_honours_highly_variable_genes(adata, container):
    adata.var["highly_variable"] = mask = np.arange(150) % 3 == 0
    expected = PCA(10, svd_solver="full").fit_transform(corrected(adata)[:, mask])
    adata.X = container(adata.X.astype(np.float32))
    cg.pp.corrected_pca(adata, "batch", n_comps=10, **OPTIONS, key_added="mine")
    assert adata.obsm["mine"].dtype == np.float32
    assert_near(adata.obsm["mine"], expected, 1e-5)
    assert not adata.varm["mine"][~mask].any()


def test_without_labels_it_follows_pp_cobra_and_can_be_saved(adata, tmp_path):
    expected = PCA(5, svd_solver="full").fit_transform(cg.pp.cobra(adata, "batch", inplace=False))
    assert_near(cg.pp.corrected_pca(adata, "batch", n_comps=5, inplace=False), expected, 1e-8)
    assert "pseudo_cell_type" not in adata.obs
    cg.pp.corrected_pca(adata, "batch", n_comps=5)
    adata.write_h5ad(tmp_path / "out.h5ad")
    assert "pseudo_cell_type" in ad.read_h5ad(tmp_path / "out.h5ad").obs


def test_a_backed_file_stays_backed(adata, tmp_path):
    adata.write_h5ad(tmp_path / "in.h5ad")
    backed = ad.read_h5ad(tmp_path / "in.h5ad", backed="r")
    cg.pp.corrected_pca(backed, "batch", n_comps=5, **OPTIONS)
    assert backed.isbacked
    assert_near(backed.obsm["X_pca_cobra"], PCA(5, svd_solver="full").fit_transform(corrected(adata)), 1e-8)


def test_small_data_gets_the_components_it_has(adata):
    assert cg.pp.corrected_pca(adata[:, :7], "batch", **OPTIONS, inplace=False).shape == (200, 7)
    assert cg.pp.corrected_pca(adata[:9], "batch", label_key="cell_type", inplace=False).shape == (9, 8)
    with pytest.raises(ValueError, match="n_comps"):
        cg.pp.corrected_pca(adata, "batch", n_comps=0)
