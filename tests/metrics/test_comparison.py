import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

import cobra_gpu as cg

KEPT = "neighbours kept within batches"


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
        assert expected.table[stage].drop(KEPT).to_dict() == pytest.approx(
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
        KEPT,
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
    table = cg.metrics.compare(adata, "batch", after="changed", n_comps=5).table.drop(KEPT, errors="ignore")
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
    del adata.layers["counts"], adata.raw
    with pytest.raises(ValueError, match="no longer in.*key_added="):
        cg.metrics.compare(adata)


def assert_scores(points, values):
    """All the components of a matrix have its distances."""
    values = values.toarray() if hasattr(values, "toarray") else values
    np.testing.assert_allclose(pdist(points), pdist(values), atol=1e-3)


def test_neighbours_kept_are_those_within_each_batch(expected):
    kept = []
    for cells in expected.cells.groupby("batch", observed=True).indices.values():
        old, new = (np.argsort(cdist(p[cells], p[cells]))[:, 1:16] for p in (expected.before, expected.after))
        kept += [len(set(one) & set(other)) / 15 for one, other in zip(old, new, strict=True)]
    assert expected.table.loc[KEPT, "after"] == pytest.approx(np.mean(kept))


@pytest.mark.parametrize("options", [{}, {"key_added": "cobra"}, {"keep_raw": False}])
def test_before_is_what_was_corrected_and_never_a_foreign_counts_layer(options):
    adata = cg.datasets.cell_types(120, 30)
    adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata, target_sum=50)
    sc.pp.log1p(adata)
    values = adata.X.copy()
    if options.get("keep_raw", True):
        assert_scores(cg.metrics.compare(corrected(adata, **options)).before, values)
    else:
        with pytest.raises(ValueError, match="before="):
            cg.metrics.compare(corrected(adata, **options))


def test_corrected_pca_is_compared_on_its_own_genes():
    adata = cg.datasets.cell_types(120, 30)
    logs, mask = cg.pp.normalize(adata, "batch", method="log", inplace=False), np.arange(30) % 3 > 0
    cg.pp.corrected_pca(adata, "batch", label_key="cell_type", mask_var=mask)
    for later in (lambda: None, lambda: corrected(adata)):
        later()
        comparison = cg.metrics.compare(adata, after="X_pca_cobra")
        assert_scores(comparison.before, logs[:, mask])
        assert_scores(comparison.after, adata.obsm["X_pca_cobra"])


@pytest.mark.parametrize("options", [{}, {"key_added": "clean"}, {"keep_raw": False}])
def test_scpls_alone_is_compared_on_its_targets(options):
    adata = cg.datasets.hidden_confounders(120, 40, n_controls=20, n_confounders=2, n_factors=1)
    values = adata.X[:, ~adata.var["is_control"]].copy()
    cg.pp.scpls(adata, "is_control", n_confounders=2, n_factors=1, **options)
    comparison = cg.metrics.compare(adata)
    assert_scores(comparison.before, values)
    row = comparison.table.loc["variance that the controls predict"]
    assert row["after"] < row["before"] / 2
    assert comparison.verdict.outcome == "worked"


def test_corrected_counts_are_compared_as_logarithms():
    adata = cg.datasets.cell_types(120, 30)
    cg.pp.corrected_counts(adata, "batch", label_key="cell_type")
    comparison = cg.metrics.compare(adata)
    for points, counts in [
        (comparison.before, adata.X),
        (comparison.after, adata.layers["corrected_counts"]),
    ]:
        assert_scores(
            points, np.log1p(1e4 * counts.toarray() / np.reshape(counts.toarray().sum(axis=1), (-1, 1)))
        )


def test_several_keys_are_scored_together_and_alone():
    adata = corrected()
    adata.obs["site"] = np.arange(300) % 3
    comparison = cg.metrics.compare(adata, ["batch", "site"])
    assert list(comparison.cells) == ["batch", "site", "cell_type"]
    both = adata.obs["batch"].astype(str) + adata.obs["site"].astype(str)
    for row, labels in {"batch PCR": both, "site PCR alone": adata.obs["site"]}.items():
        assert comparison.table.loc[row, "before"] == pytest.approx(cg.metrics.pcr(comparison.before, labels))


def test_cells_without_a_label_are_no_type():
    adata, known = corrected(), np.arange(300) % 5 == 0
    adata.obs["some"] = np.where(known, adata.obs["cell_type"], np.where(np.arange(300) % 2, "Unknown", None))
    comparison = cg.metrics.compare(adata, label_key="some")
    assert list(comparison.by_cell_type.index) == ["type_1", "type_2", "type_3"]
    assert comparison.table.loc["cell type ASW", "after"] == pytest.approx(
        cg.metrics.asw(comparison.after[known], adata.obs["cell_type"][known])
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_recorded_name_for_no_label_is_used():
    assert len(cg.metrics.compare(corrected()).by_cell_type) == 3
    with pytest.warns(UserWarning, match="left in clusters of one batch"):
        adata = corrected(unlabeled_category="type_1")
    comparison = cg.metrics.compare(adata)
    assert list(comparison.by_cell_type.index) == ["type_2", "type_3"]


def test_what_release_0_1_0_wrote_is_compared(expected):
    adata = corrected(keep_raw=False)
    record = {"version": "0.1.0", "batch_key": "batch", "label_key": "cell_type", "covariates": []}
    adata.uns = {"cobra": record | {"source": "X", "target": "X", "normalize": "log"}, "cobra_log": ["X"]}
    assert_same(cg.metrics.compare(adata), expected)


def test_a_lazy_matrix_is_read_once():
    adata, reads = cg.datasets.cell_types(300, 40), []
    adata.X = da.from_array(adata.X.toarray(), chunks=(50, -1))
    corrected(adata)

    def lazy(values, name):
        def read(block, block_id=None):
            reads.append((name, block_id[0]))
            return block

        return da.from_array(values, chunks=(50, -1)).map_blocks(read, meta=values[:0, :0])

    adata.raw = ad.AnnData(lazy(adata.raw.X.compute(), "raw"), var=adata.var)
    adata.X = lazy(adata.X.compute(), "X")
    cg.metrics.compare(adata)
    assert reads.count(("X", 5)) == 1
    assert reads.count(("raw", 5)) == 1
