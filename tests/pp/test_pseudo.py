"""`pp.pseudo_cell_types`, and `pp.cobra` without labels."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import cobra_gpu as cg


@pytest.fixture
def adata():
    return cg.datasets.atlas(600, 300, n_batches=2, n_types=4, density=0.4)


def labels(adata, **options):
    return cg.pp.pseudo_cell_types(adata, "batch", inplace=False, **options)


def test_what_is_written_can_be_saved(adata, tmp_path):
    counts = adata.X
    cg.pp.pseudo_cell_types(adata, "batch", key_added="cluster", n_pcs="elbow")
    assert adata.X is counts
    adata.write_h5ad(tmp_path / "out.h5ad")
    saved = ad.read_h5ad(tmp_path / "out.h5ad")
    record, sizes = saved.uns["cluster"], saved.obs["cluster"].value_counts(sort=False)
    assert list(sizes.index) == [str(k) for k in range(record["n_clusters"])]
    assert sizes.is_monotonic_decreasing
    assert list(record["history"]) == ["n_clusters", "silhouette", "bic"]
    assert (len(record["variance"]), record["n_genes"]) == (50, 300)
    assert 5 <= record["n_pcs"] < 10
    assert 0 < record["variance_ratio"].sum() < 1


def test_the_paper_corrects_with_those_labels(adata):
    adata.obs["found"] = labels(adata, flavor="paper")
    assert not adata.uns
    expected = cg.pp.cobra(adata, "batch", label_key="found", inplace=False)
    cg.pp.cobra(adata, "batch", flavor="paper")
    np.testing.assert_array_equal(adata.X, expected)


def test_cobra_writes_the_same_labels(adata):
    found = labels(adata)
    cg.pp.cobra(adata, "batch")
    assert list(adata.obs["pseudo_cell_type"]) == list(found)
    assert adata.uns["pseudo_cell_type"]["flavor"] == "default"


def test_the_paper_keeps_the_round_with_the_best_bic(adata):
    cg.pp.pseudo_cell_types(adata, "batch", flavor="paper")
    record = adata.uns["pseudo_cell_type"]
    bic = record["history"]["bic"].to_numpy()
    assert (record["round"], record["n_pcs"]) == (len(bic) - 2, 20)
    assert bic[-2] == pytest.approx(bic.min())


@pytest.mark.filterwarnings("ignore:.*clusters of one batch")
@pytest.mark.parametrize("flavor", ["default", "paper"])
@pytest.mark.parametrize(
    ("n_clusters", "allowed"), [(1, [1]), (7, [7]), ((2, 3), [2, 3]), ([20, 22], [20, 21, 22])]
)
def test_n_clusters(adata, flavor, n_clusters, allowed):
    assert labels(adata, flavor=flavor, n_clusters=n_clusters).nunique() in allowed


def test_an_embedding(adata):
    truth = np.arange(600) % 3
    adata.obsm["mine"] = np.random.default_rng(0).normal(size=(600, 5)) + 20 * np.eye(5)[truth]
    assert adjusted_rand_score(truth, labels(adata, use_rep="mine")) == 1
    cg.pp.cobra(adata, "batch", use_rep="mine")
    assert adjusted_rand_score(truth, adata.obs["pseudo_cell_type"]) == 1


def test_the_genes(adata):
    mask = np.arange(300) < 100
    expected = labels(adata, mask_var=mask)
    adata.var["highly_variable"] = pd.array(mask, dtype="boolean")
    cg.pp.cobra(adata, "batch")
    assert list(adata.obs["pseudo_cell_type"]) == list(expected)
    assert (adata.uns["pseudo_cell_type"]["n_genes"], adata.X.shape[1]) == (100, 300)


@pytest.mark.parametrize("function", [cg.pp.pseudo_cell_types, cg.pp.cobra])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flavor": "R"}, "flavor= must be"),
        ({"n_clusters": 0}, "n_clusters= must be"),
        ({"n_clusters": (5, 2)}, "n_clusters= must be"),
        ({"n_pcs": 2.5}, "n_pcs= must be"),
        ({"use_rep": "X_pca"}, "not in obsm"),
        ({"mask_var": "hvg"}, "not in var"),
        ({"mask_var": "log2_fold_change"}, "True or False"),
        ({"mask_var": [True]}, "has 1 values"),
        ({"mask_var": np.zeros(300, bool)}, "selects no gene"),
    ],
)
def test_refused(adata, function, options, message):
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        function(adata, "batch", **options)
    assert "pseudo_cell_type" not in adata.obs


@pytest.mark.parametrize(
    "name",
    [
        "dendritic_lognorm",
        "grun_mesc_ercc",
        "kang_ctrl_donors",
        "kang_ifnb",
        "mesc_kolodziejczyk",
        "pancreas_5tech",
    ],
)
def test_real_data(real_data, name):
    adata = real_data(name)
    cg.pp.cobra(adata, "batch", normalize="auto" if "lognorm" in name else "log")
    assert np.isfinite(adata.X).all()
    assert adjusted_rand_score(adata.obs["cell_type"], adata.obs["pseudo_cell_type"]) > 0.1
