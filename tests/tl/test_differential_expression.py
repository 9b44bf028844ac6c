import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse, stats

import cobra_gpu as cg
from cobra_gpu.methods.differential import pipeline

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NUMBERS = ["scores", "logfoldchanges", "pvals", "pvals_adj"]


def study(n_donors=12, n_cells=1200, n_genes=60, seed=0):
    """Donors with effects of their own, in pools. Gene 0 is up in disease, gene 1 when stimulated, gene 2 in B."""
    rng = np.random.default_rng(seed)
    donor, cell_type, stimulated = np.arange(n_cells) % n_donors, *rng.integers([[3], [2]], size=(2, n_cells))
    means = np.exp(rng.normal(0, 1, n_genes) + rng.normal(0, 0.3, (n_donors, n_genes))[donor])
    means[:, :3] *= 6.0 ** np.column_stack([donor % 2, stimulated, cell_type == 0])
    obs = {
        "person": donor,
        "pool": donor // 4,
        "disease": np.where(donor % 2, "ill", "well"),
        "stimulated": stimulated == 1,
        "type": pd.Categorical.from_codes(cell_type, ["B", "CD4/CD8", "NK"]),
    }
    return ad.AnnData(
        sparse.csr_matrix(rng.poisson(means), dtype="float32"), pd.DataFrame(obs).rename(index=str)
    )


def by_gene(table, **levels):
    for name, level in levels.items():
        table = table[table[name] == level]
    return table.set_index(table["names"].astype(int)).sort_index()


@pytest.mark.parametrize("reference", ["rest", "NK"])
@pytest.mark.parametrize("batch_key", ["person", ["pool", "stimulated"]])
def test_markers_are_least_squares_with_the_batch_in_the_model(reference, batch_key):
    adata = study()
    adata.X = adata.X.astype(float)
    table = cg.tl.differential_expression(adata, "type", batch_key=batch_key, reference=reference)
    assert list(table) == ["group", "names", *NUMBERS]
    assert (table.attrs["replicate"], table["names"][0]) == ("cells", "2")
    cells = adata[adata.obs["type"].isin(["B", "NK"])] if reference == "NK" else adata
    y = np.log1p(cells.X.toarray() / np.asarray(cells.X.sum(axis=1)) * 1e4)
    X = (
        np.column_stack([cells.obs["type"] == "B", pd.get_dummies(cells.obs.groupby(batch_key).ngroup())])
        * 1.0
    )
    coefficients, residuals, rank, _ = np.linalg.lstsq(X, y)
    t = coefficients[0] / np.sqrt(residuals / (len(y) - rank) * np.linalg.inv(X.T @ X)[0, 0])
    found, student = by_gene(table, group="B"), 2 * stats.t.sf(np.abs(t), len(y) - rank)
    np.testing.assert_allclose(found["scores"], t, atol=1e-9)
    assert (found["pvals"] >= student * (1 - 1e-9)).all()
    np.testing.assert_allclose(found["pvals"], student, atol=0.05)
    np.testing.assert_allclose(found["pvals_adj"], stats.false_discovery_control(found["pvals"]))


def test_scanpy_reads_and_plots_the_result(tmp_path):
    adata = study()
    table = cg.tl.differential_expression(adata, "type", groups=["B", "NK"], key_added="rank_genes_groups")
    adata.write_h5ad(tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad")
    pd.testing.assert_frame_equal(sc.get.rank_genes_groups_df(adata, None), table)
    sc.pl.rank_genes_groups(adata, show=False)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.tl.rank_genes_groups(adata, "type", groups=["B"])
    expected = by_gene(sc.get.rank_genes_groups_df(adata, "B"))
    np.testing.assert_allclose(
        by_gene(table, group="B")["logfoldchanges"], expected["logfoldchanges"], atol=1e-4
    )


def test_one_condition_is_filed_by_type_for_dot_plots():
    adata = study()
    options = {"batch_key": "person", "within": "type", "key_added": "rank_genes_groups"}
    cg.tl.differential_expression(adata, "disease", reference="well", **options)
    assert sc.get.rank_genes_groups_df(adata, "NK")["names"][0] == "0"
    sc.pl.rank_genes_groups_dotplot(adata, n_genes=1, dendrogram=False, show=False)
    cg.tl.differential_expression(adata, "disease", **options)
    assert adata.uns["rank_genes_groups"]["names"]["NK: ill"][0] == "0"


@pytest.mark.parametrize(
    ("groupby", "options", "sample", "paired"),
    [
        ("disease", {"batch_key": "person"}, "person", False),
        ("disease", {"batch_key": ["pool", "person"]}, "person", False),
        ("disease", {"batch_key": "pool", "sample_key": "person"}, "person", False),
        ("disease", {"batch_key": "person", "sample_key": "person"}, "person", False),
        ("disease", {"batch_key": "stimulated", "sample_key": "person"}, "person", False),
        ("stimulated", {"batch_key": "pool", "sample_key": "person"}, "person", True),
        ("stimulated", {"batch_key": "person"}, None, None),
    ],
)
def test_the_replicate_follows_from_the_design(groupby, options, sample, paired):
    reference, gene = {"disease": ("well", "0"), "stimulated": (False, "1")}[groupby]
    table = cg.tl.differential_expression(study(), groupby, within="type", reference=reference, **options)
    assert table.attrs["sample_key"] == sample
    assert table.attrs["comparisons"].get("paired", [None])[0] == paired
    top = table.groupby("type", observed=True).head(1)
    assert (top["names"].tolist(), top["pvals_adj"].max() < 0.01) == ([gene] * 3, True)
    if sample:
        np.testing.assert_allclose(top["logfoldchanges"], np.log2(6), atol=0.5)


def test_a_donors_cells_in_two_batches_are_one_replicate():
    table = cg.tl.differential_expression(study(), "disease", batch_key="stimulated", sample_key="person")
    assert table.attrs["comparisons"]["n_group_samples"] == [6, 6]


def test_donor_effects_make_no_false_genes():
    calls = {"person": 0, None: 0}
    for seed in range(10):
        adata = study(n_genes=200, seed=seed)[:, 3:]
        for key in calls:
            table = cg.tl.differential_expression(adata, "disease", batch_key=key, groups="ill")
            calls[key] += (table["pvals_adj"] < 0.05).sum()
    assert calls["person"] <= 2 < 200 < calls[None]


@pytest.mark.filterwarnings("ignore:These comparisons")
@pytest.mark.parametrize("share", [0.5, 0.3, 0.1, 0.01])
def test_no_split_makes_false_genes(share):
    adata = cg.datasets.case_control(2000, 500, case_share=share, de_share=0)
    table = cg.tl.differential_expression(adata, "condition", batch_key="batch", reference="control")
    assert table["pvals_adj"].min() > 0.05


def test_sparse_genes_in_a_small_group_are_not_called():
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.poisson(np.geomspace(1e-3, 1, 2000), (2000, 2000)).astype("float32"))
    adata = ad.AnnData(X, pd.DataFrame({"rare": np.arange(2000) < 8}).rename(index=str))
    table = cg.tl.differential_expression(adata, "rare", groups=True)
    assert table["scores"].max() > 6
    assert table["pvals_adj"].min() > 0.05


@pytest.mark.parametrize("groupby", ["type", "disease"])
def test_every_tier_and_container_gives_one_result(tier, groupby, monkeypatch):
    adata = study(n_cells=360, n_genes=70)
    expected = cg.tl.differential_expression(
        adata, groupby, batch_key="person", groups=adata.obs[groupby].iloc[0]
    )
    monkeypatch.setattr(pipeline, "TABLE_VALUES", 1)
    for X in adata.X.tocsc(), adata.X.toarray(), da.from_array(adata.X.toarray(), (200, 70)):
        other = ad.AnnData(X, adata.obs)
        found = cg.tl.differential_expression(
            other, groupby, batch_key="person", groups=adata.obs[groupby].iloc[0], device=tier
        )
        np.testing.assert_allclose(by_gene(found)[NUMBERS], by_gene(expected)[NUMBERS], atol=1e-5)


def test_it_reads_the_counts_after_a_correction_and_changes_nothing():
    adata = study()
    expected = cg.tl.differential_expression(adata, "type", batch_key="person")
    cg.pp.cobra(adata, "person", label_key="type")
    before = set(adata.uns)
    pd.testing.assert_frame_equal(cg.tl.differential_expression(adata, "type", batch_key="person"), expected)
    assert set(adata.uns) == before
    del adata.layers["counts"]
    with pytest.raises(ValueError, match="measured counts"):
        cg.tl.differential_expression(adata, "type", batch_key="person")


def test_logarithms_serve_cells_but_cannot_be_summed():
    adata = study()
    expected = by_gene(cg.tl.differential_expression(adata, "type", groups="B"))
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    found = by_gene(cg.tl.differential_expression(adata, "type", groups="B"))
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-4)
    with pytest.raises(ValueError, match="logarithms"):
        cg.tl.differential_expression(adata, "disease", batch_key="person")


def test_cells_without_a_group_are_left_out():
    adata = study()
    adata.obs.loc[adata.obs_names[:100], "type"] = np.nan
    pd.testing.assert_frame_equal(*(cg.tl.differential_expression(a, "type") for a in (adata, adata[100:])))


def test_a_type_that_cannot_be_tested_is_named_and_the_others_are_tested():
    adata = study()
    adata = adata[(adata.obs["type"] != "NK") | (adata.obs["person"] < 3)]
    with pytest.warns(UserWarning, match="in 'NK' .too few samples, 1 against 2"):
        table = cg.tl.differential_expression(
            adata, "disease", batch_key="person", within="type", groups="ill"
        )
    assert set(table["type"]) == {"B", "CD4/CD8"}


def test_donors_that_were_not_named_and_barely_shared_batches_are_pointed_out():
    adata = study()
    adata.obs["Donor ID"] = adata.obs["person"]
    with pytest.warns(UserWarning, match="sample_key='Donor ID'"):
        cg.tl.differential_expression(adata, "disease", batch_key="pool")
    adata.obs.loc["0", "disease"] = "ill"
    with pytest.warns(UserWarning, match="under half of the group's cells"):
        cg.tl.differential_expression(adata, "disease", batch_key="person")


@pytest.mark.parametrize(
    ("groupby", "options", "error", "message"),
    [
        ("disease", {"batch_key": "site"}, ValueError, "too few samples, 1 against 1.*levels of 'site'"),
        ("disease", {"batch_key": ["person", "site"]}, ValueError, "too few samples.*levels of 'site'"),
        ("disease", {"batch_key": "site", "sample_key": "person"}, ValueError, "cannot be told from a batch"),
        ("disease", {"sample_key": "person", "min_cells": 500}, ValueError, "min_cells=500"),
        ("disease", {"within": "site"}, ValueError, "one side has no cells"),
        ("disease", {"batch_key": "disease"}, ValueError, "cannot also be batch_key="),
        ("disease", {"reference": "healthy"}, ValueError, "no group 'healthy'. It has 'ill', 'well'"),
        ("disease", {"reference": "ill", "groups": "ill"}, ValueError, "other than the reference"),
        ("disease", {"min_cells": 0}, ValueError, "at least 1"),
        ("disease", {"reference": None}, TypeError, "must name a group"),
        ("disease", {"layer": "raw"}, KeyError, "'raw' is not in layers"),
        ("desease", {}, KeyError, "closest: 'disease'"),
        ("barcode", {}, ValueError, "1,200 levels"),
        ("tissue", {}, ValueError, "only one group"),
    ],
)
def test_what_cannot_be_tested_is_refused(groupby, options, error, message):
    adata = study()
    adata.obs = adata.obs.assign(site=adata.obs["person"] % 2, barcode=adata.obs_names, tissue="blood")
    with pytest.raises(error, match=message):
        cg.tl.differential_expression(adata, groupby, key_added="de", **options)
    assert not adata.uns


def test_a_subset_of_genes_is_tested_on_the_whole_library():
    adata = study()
    expected = by_gene(cg.tl.differential_expression(adata, "type", groups="B"))[:5]
    totals = np.asarray(adata.X.sum(axis=1)).ravel()
    few = adata[:, :5].copy()
    found = [cg.tl.differential_expression(few, "type", groups="B", size_factors=totals)]
    few.obs["total_counts"] = totals
    for table in *found, cg.tl.differential_expression(few, "type", groups="B"):
        np.testing.assert_allclose(by_gene(table)["scores"], expected["scores"], atol=1e-4)


def test_after_a_correction_scanpys_violins_show_the_measured_values():
    adata = study()
    cg.pp.cobra(adata, "pool", label_key="type")
    cg.tl.differential_expression(adata, "type", batch_key="pool", key_added="rank_genes_groups")
    assert adata.uns["rank_genes_groups"]["params"]["use_raw"] is True
    adata.raw = adata.raw.to_adata()[:, 5:].copy()
    cg.tl.differential_expression(adata, "type", batch_key="pool", key_added="rank_genes_groups")
    assert adata.uns["rank_genes_groups"]["params"]["use_raw"] is False


def test_all_means_every_group_unless_one_has_that_name():
    adata = study()
    assert cg.tl.differential_expression(adata, "type", groups="all")["group"].nunique() == 3
    adata.obs["type"] = adata.obs["type"].cat.rename_categories({"B": "all"})
    assert cg.tl.differential_expression(adata, "type", groups="all")["group"].nunique() == 1


def test_the_result_replaces_no_other_record():
    adata = study()
    cg.pp.cobra(adata, "pool", label_key="type")
    with pytest.raises(ValueError, match="not the result of a test"):
        cg.tl.differential_expression(adata, "type", key_added="cobra")
