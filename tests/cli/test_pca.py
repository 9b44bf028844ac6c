import numpy as np
import pytest

import cobra_gpu as cg
from tests import oracles
from tests.files.samples import DESIGN, assert_same, counts, load, refusal, run, save


def assert_scores(actual, adata, genes):
    values = oracles.cobra(oracles.log_normalize(adata.X), adata.obs["batch"], adata.obs["cell_type"])[
        :, genes
    ]
    U, S, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    expected = (U * S)[:, : actual.shape[1]]
    np.testing.assert_allclose(actual, expected * np.sign((expected * actual).sum(axis=0)), atol=1e-5 * S[0])


def test_the_pcs_are_added_and_nothing_else_changes(tmp_path):
    adata = counts()
    adata.var["highly_variable"], adata.obsm["X_pca_cobra"] = np.arange(12) > 2, np.zeros((90, 2))
    run("pca", save(adata, tmp_path / "in.h5ad"), tmp_path / "out.zarr", *DESIGN, "--n-comps", 4)
    after = load(tmp_path / "out.zarr")
    assert_scores(after.obsm["X_pca_cobra"], adata, np.arange(3, 12))
    assert after.varm["PCs_cobra"].shape == (12, 4)
    assert_same(after.X, adata.X)
    assert "counts" not in after.layers


def test_top_genes_are_those_that_vary(tmp_path):
    adata = counts(n_genes=30)
    adata.X = adata.X.multiply(np.arange(30) % 3 == 0).tocsr()
    run(
        "pca",
        save(adata, tmp_path / "in.h5ad"),
        tmp_path / "out.h5ad",
        *DESIGN,
        "--n-top-genes",
        10,
        "--n-comps",
        3,
    )
    assert_scores(load(tmp_path / "out.h5ad").obsm["X_pca_cobra"], adata, np.arange(0, 30, 3))
    run("pca", tmp_path / "in.h5ad", tmp_path / "few.h5ad", *DESIGN, "--n-top-genes", 4)
    assert load(tmp_path / "few.h5ad").varm["PCs_cobra"].any(axis=1).sum() == 4


def test_without_labels_as_in_python(tmp_path):
    adata = counts(200, 30)
    run(
        "pca",
        save(adata, tmp_path / "in.h5ad"),
        tmp_path / "out.h5ad",
        "--batch",
        "batch",
        "--key-added",
        "pcs",
    )
    cg.pp.corrected_pca(adata, "batch", key_added="pcs")
    after = load(tmp_path / "out.h5ad")
    assert after.obs["pseudo_cell_type"].to_dict() == adata.obs["pseudo_cell_type"].to_dict()
    np.testing.assert_allclose(after.obsm["pcs"], adata.obsm["pcs"], atol=1e-5 * adata.obsm["pcs"].max())


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--mask-var", "chosen"], "not in var"), (["--mask-var", "chosen", "--n-top-genes", 5], "not both")],
)
def test_a_bad_choice_of_genes_is_refused(tmp_path, capsys, options, words):
    path = save(counts(), tmp_path / "in.h5ad")
    assert words in refusal(capsys, tmp_path, "pca", path, tmp_path / "out.h5ad", *DESIGN, *options)
