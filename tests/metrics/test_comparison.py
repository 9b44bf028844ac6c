import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import cobra_gpu as cg


def corrected(adata=None, **options):
    adata = cg.datasets.cell_types(300, 40) if adata is None else adata
    cg.pp.cobra(adata, "batch", label_key="cell_type", **options)
    return adata


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.table, other.table, atol=1e-5)


@pytest.fixture(scope="module")
def expected():
    return cg.metrics.compare(corrected())


def test_the_table_holds_the_scores_of_the_principal_components(expected):
    adata = corrected()
    batch, cell_type = adata.obs.batch, adata.obs.cell_type
    counts = adata.layers["counts"].toarray().astype(float)
    for stage, values in {
        "before": np.log1p(1e4 * counts / counts.sum(1, keepdims=True)),
        "after": adata.X,
    }.items():
        scores = PCA().fit_transform(values.astype(float))
        distances = np.linalg.norm(scores[:, None] - scores, axis=2)
        same = batch.to_numpy()[np.argsort(distances)[:, 1:16]] == batch.to_numpy()[:, None]
        assert expected.table[stage].to_dict() == pytest.approx(
            {
                "batch PCR": cg.metrics.pcr(scores, batch),
                "batch PCR within types": cg.metrics.pcr(scores, batch, cell_type),
                "batch ASW within types": cg.metrics.batch_asw(scores, batch, cell_type),
                "neighbours in the same batch": same.mean(),
                "cell type ASW": cg.metrics.asw(scores, cell_type),
                "cell type ARI": cg.metrics.ari(scores, cell_type),
            },
            abs=1e-5,
        )


def test_the_effects_by_type_follow_the_simulation(expected):
    table = expected.by_cell_type
    assert table.loc["type_1", "before"] < 0.02 < 0.1 < table.loc["type_2", "before"]
    assert table["after"].tolist() == pytest.approx([0, 0, np.nan], nan_ok=True)
    assert table["n_batches"].tolist() == [2, 2, 1]


def test_mixed_keeps_what_the_mix_of_types_explains(expected):
    # type_3 lies in one batch, so even a perfect correction leaves batch PCR far above chance, 1 / 299.
    row = expected.table.loc["batch PCR"]
    assert row["mixed"] > 5 / 299
    assert row["after"] == pytest.approx(row["mixed"], abs=0.01)


def test_every_tier_agrees(tier):
    adata = corrected(cg.datasets.cell_types(90, 12))
    assert_same(cg.metrics.compare(adata, device=tier), cg.metrics.compare(adata, device="cpu"))


def test_finds_the_stages_wherever_they_were_written(expected, tmp_path):
    assert_same(cg.metrics.compare(corrected(key_added="cobra")), expected)
    corrected().write_h5ad(tmp_path / "saved.h5ad")
    assert_same(cg.metrics.compare(ad.read_h5ad(tmp_path / "saved.h5ad", backed="r")), expected)
    lazy = corrected()
    lazy.X = da.from_array(lazy.X, chunks=(70, -1))
    assert_same(cg.metrics.compare(lazy), expected)


def test_fractional_counts_are_normalised_as_the_correction_did(expected):
    adata = cg.datasets.cell_types(300, 40)
    adata.X = adata.X * 1.5
    assert_same(cg.metrics.compare(corrected(adata, normalize="log")), expected)
    with pytest.raises(ValueError, match="normalize="):
        cg.metrics.compare(adata, before="counts")


def test_scores_another_methods_embedding(expected):
    adata = cg.datasets.cell_types(300, 40)
    adata.obsm["X_other"] = expected.after
    assert_same(cg.metrics.compare(adata, "batch", label_key="cell_type", after="X_other"), expected)
    assert list(cg.metrics.compare(adata, "batch", after="X_other").table.index) == [
        "batch PCR",
        "batch ASW",
        "neighbours in the same batch",
    ]


def test_no_score_gets_worse_when_a_hundred_batches_are_mixed():
    adata = corrected(cg.datasets.atlas(4000, 200, n_batches=100, n_types=4, density=0.5))
    comparison = cg.metrics.compare(adata, max_cells=1000)
    mixing = comparison.table.query("better == 'lower'")
    assert (mixing["after"] < mixing["before"]).all()
    assert comparison.by_cell_type["after"].max() < 0.01
    assert comparison.before.shape == (1000, 50)
    np.testing.assert_array_equal(comparison.cells["batch"], adata.obs["batch"].iloc[comparison.cells.index])


def test_both_stages_use_the_genes_that_varied_most_before():
    rng = np.random.default_rng(0)
    adata = ad.AnnData(rng.normal(size=(60, 2100)) * np.r_[[1] * 2000, [0.01] * 100])
    adata.obs["batch"] = np.arange(60) % 2
    adata.layers["changed"] = adata.X + 50.0 * np.outer(adata.obs["batch"], np.arange(2100) >= 2000)
    table = cg.metrics.compare(adata, "batch", after="changed", n_comps=5).table
    np.testing.assert_allclose(table["after"], table["before"])


@pytest.mark.parametrize("shape", [(2, 1), (7, 3)])
def test_tiny_data(shape):
    adata = ad.AnnData(np.random.default_rng(0).normal(size=shape))
    adata.obs["batch"], adata.obs["cell_type"] = np.arange(shape[0]) % 2, "one"
    table = cg.metrics.compare(adata, "batch", label_key="cell_type", before="X").table
    assert table.loc["batch PCR", "before"] == pytest.approx(cg.metrics.pcr(adata.X, adata.obs["batch"]))


def test_what_is_missing_is_named():
    adata = cg.datasets.cell_types(60, 10)
    with pytest.raises(ValueError, match="batch_key"):
        cg.metrics.compare(adata)
    with pytest.raises(KeyError, match="closest: 'counts'"):
        cg.metrics.compare(corrected(adata), before="count")
    del adata.layers["counts"]
    with pytest.raises(ValueError, match="no longer in X.*key_added="):
        cg.metrics.compare(adata)
