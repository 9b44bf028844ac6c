import warnings

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import cobra_gpu as cg
from cobra_gpu.methods.counts import factors

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TYPE = {"label_key": "type"}


def study(
    n_cells=3000, n_genes=120, effect=0.6, depths=(1, 1), case_shares=(0.5, 0.5), dispersion=0.3, seed=0
):
    """Negative binomial counts of three types. Gene 0 is absent from type 0, and gene 1 from all controls.

    The batch effects cancel in the library sizes, which are given as ``obs["size"]``.
    """
    rng = np.random.default_rng(seed)
    batch, cell_type = rng.integers([[len(depths)], [3]], size=(2, n_cells))
    is_case = rng.random(n_cells) < np.take(case_shares, batch)
    profiles = np.exp(rng.normal(-0.5, 1, n_genes) + rng.normal(0, 1, (3, n_genes)))
    effects = np.exp(
        effect
        * (rng.normal(size=(len(depths), 1, n_genes)) + rng.normal(0, 0.5, (len(depths), 3, n_genes)))
        / 2
    )
    sizes = np.exp(rng.normal(0, 0.2, n_cells)) * np.take(depths, batch)
    means = profiles[cell_type] * effects[batch, cell_type] * sizes[:, None]
    means[:, 0] *= cell_type != 0
    means[:, 1] *= is_case
    X = rng.poisson(means * rng.gamma(1 / dispersion, dispersion, means.shape))
    obs = pd.DataFrame(
        {"batch": batch, "type": cell_type, "case": is_case, "size": sizes, "age": rng.normal(size=n_cells)}
    )
    return ad.AnnData(sparse.csr_matrix(X, dtype="float32"), obs.rename(index=str))


def corrected(adata, batch_key="batch", **options):
    return cg.pp.corrected_counts(adata, batch_key, inplace=False, **options).toarray()


def called(X, adata, key="batch", cells=True):
    """The genes whose counts differ between the first level and the others in some type, by Wilcoxon's test."""
    first, types = (adata.obs[key] == 0).to_numpy(), adata.obs["type"].to_numpy()
    tests = [
        stats.mannwhitneyu(X[cells & first & (types == t)], X[cells & ~first & (types == t)])
        for t in range(3)
    ]
    return np.flatnonzero(
        np.nan_to_num([test.pvalue for test in tests], nan=1).min(axis=0) < 0.01 / X.shape[1]
    ).tolist()


@pytest.mark.parametrize(("depths", "dispersion"), [((1, 1), 0.3), ((1, 5), 0.3), ((20, 100), 2)])
def test_batches_get_the_same_distribution_zeros_included(depths, dispersion):
    adata = study(depths=depths, dispersion=dispersion)
    X, before = corrected(adata, **TYPE, covariates="case"), adata.X.toarray()
    assert len(called(before, adata)) > 60
    assert called(X, adata) == []
    assert (np.rint(X) == X).all()
    assert np.count_nonzero(X) < 1.1 * np.count_nonzero(before)
    assert not X[adata.obs["type"] == 0, 0].any()
    assert not X[~adata.obs["case"], 1].any()


def test_each_type_keeps_its_mean():
    adata = study()
    before, after = (
        pd.DataFrame(X / adata.obs[["size"]].to_numpy())
        .groupby(adata.obs["type"].to_numpy())
        .mean()
        .to_numpy()
        for X in (adata.X.toarray(), corrected(adata, **TYPE, size_factors="size"))
    )
    np.testing.assert_allclose(after, before, rtol=0.05, atol=0.04)


@pytest.mark.parametrize("case_shares", [(0.5, 0.5), (0.05, 0.95)])
def test_batches_with_no_effect_keep_their_counts(case_shares):
    adata = study(effect=0, case_shares=case_shares)
    X = corrected(adata, **TYPE, covariates="case")
    assert np.mean(X[adata.X.nonzero()] == adata.X.data) > 0.98


def test_a_few_large_effects_are_removed_among_many_genes_without():
    adata = study(effect=0)
    X = adata.X.toarray()
    X[adata.obs["batch"] == 0, 5] = 0
    adata.X = sparse.csr_matrix(X)
    assert called(corrected(adata, **TYPE, size_factors="size"), adata) == []


def test_a_confounded_condition_keeps_its_gene_and_gains_no_other():
    adata = study(case_shares=(0.3, 0.7))
    assert len(called(adata.X.toarray(), adata, "case")) > 10
    assert called(corrected(adata, **TYPE, covariates="case"), adata, "case") == [1]


def test_a_nested_condition_and_a_slope_across_batches_are_kept():
    adata = study(depths=(1, 1, 1, 1), case_shares=(0, 0, 1, 1))
    with pytest.warns(UserWarning, match="nested"):
        X = corrected(adata, **TYPE, covariates="case")
    assert not X[~adata.obs["case"], 1].any()
    assert called(X, adata, cells=~adata.obs["case"].to_numpy()) == []

    adata = study(effect=0)
    adata.obs["age"] += 1.5 * adata.obs["batch"]
    X = adata.X.toarray()
    X[:, 2] = np.random.default_rng(0).poisson(adata.obs["size"] * (5 + adata.obs["age"]))
    adata.X, older = X, (adata.obs["batch"] == 1).to_numpy()
    found = [corrected(adata, **TYPE, size_factors="size", covariates=kept)[:, 2] for kept in ("age", ())]
    assert [each[older].mean() - each[~older].mean() for each in found] == pytest.approx([1.5, 0], abs=0.3)


def test_a_rare_type_borrows_its_batchs_factor():
    adata = study(effect=0, n_genes=300, depths=(0.2, 0.2))
    adata.obs.loc[adata.obs_names[adata.obs["type"] == 0][:30], "type"] = 3
    second, rare = (adata.obs["batch"] == 1).to_numpy(), (adata.obs["type"] == 3).to_numpy()
    X = adata.X.toarray()
    X[second, :150] = np.random.default_rng(0).binomial(X[second, :150].astype(int), 0.4)
    adata.X = X
    X = corrected(adata, **TYPE, size_factors="size")
    halves = [X[rare & side, :150].sum() / X[rare & side, 150:].sum() for side in (second, ~second)]
    assert halves[0] / halves[1] == pytest.approx(1, abs=0.15)


def test_several_keys_are_all_removed():
    adata = study()
    adata.obs["lane"] = lane = np.arange(adata.n_obs) % 2
    X = adata.X.toarray()
    adata.X = np.random.default_rng(0).binomial(
        X.astype(int), np.where(lane[:, None] == np.arange(120) % 2, 0.5, 1)
    )
    X = corrected(adata, ["batch", "lane"], **TYPE)
    assert called(X, adata) == called(X, adata, "lane") == []


def test_the_reference_a_type_in_one_batch_and_a_singleton_keep_their_counts():
    adata = study(depths=(1, 3))
    before, first = adata.X.toarray(), (adata.obs["batch"] == 0).to_numpy()
    X = corrected(adata, **TYPE, reference=0)
    np.testing.assert_array_equal(X[first], before[first])
    assert called(X, adata) == []
    alone = [*np.flatnonzero(first)[:50], np.flatnonzero(~first)[0]]
    adata.obs.iloc[np.flatnonzero(first)[:100], 1] = [3] * 50 + [4] * 50
    adata.obs.iloc[alone[-1], 1] = 4
    np.testing.assert_array_equal(corrected(adata, **TYPE)[alone], before[alone])


@pytest.mark.parametrize("labelled", ["index < 0", "index < 300", "batch == 0"])
def test_without_labels_or_with_some(labelled):
    adata = study(effect=0.4)
    adata.obs["known"] = adata.obs["type"].where(adata.obs.reset_index(drop=True).eval(labelled).to_numpy())
    cg.pp.corrected_counts(adata, "batch", label_key="known")
    X = adata.layers["corrected_counts"].toarray()
    assert len(called(X, adata)) < 0.05 * len(called(adata.X.toarray(), adata))
    assert np.mean(X[adata.obs["type"] == 0, 0] > 0) < 0.005
    assert "pseudo_cell_type" in adata.obs


def test_without_labels_a_reference_and_a_covariate_are_kept():
    adata = study(effect=0.4, case_shares=(0.3, 0.7))
    X, first = corrected(adata, covariates="case", reference=0), adata.obs["batch"] == 0
    np.testing.assert_array_equal(X[first], adata.X.toarray()[first])
    assert called(X, adata, "case") == [1]


def test_without_labels_sorted_types_are_not_merged(real_data):
    adata = real_data("kang_ctrl_donors")[::4]
    adata = adata[adata.obs["cell_type"].isin(["CD4 T cells", "CD14+ Monocytes"])]
    with pytest.warns(UserWarning, match="clusters of one batch"):
        np.testing.assert_array_equal(corrected(adata, "cell_type"), adata.X.toarray())


def test_without_labels_time_windows_are_not_flattened(tier):
    rng = np.random.default_rng(0)
    time, slopes = rng.uniform(-1, 1, 900), rng.normal(0, 0.5, 100)
    X = np.float32(rng.poisson(np.exp(0.5 + np.outer(time, slopes))))
    late = time + rng.normal(0, 0.3, 900) > 0
    adata = ad.AnnData(sparse.csr_matrix(X), pd.DataFrame({"batch": late}).rename(index=str))
    found = corrected(adata, device=tier)
    before, after = (
        np.log(each[late].mean(axis=0) / each[~late].mean(axis=0)) @ slopes for each in (X, found)
    )
    assert after == pytest.approx(before, rel=0.05)  # the factors alone remove a third
    np.testing.assert_array_equal(found, corrected(ad.AnnData(X, adata.obs)))


@pytest.mark.parametrize("design", [{"label_key": "type", "covariates": ["case", "age"]}, {}])
def test_every_tier_and_route_gives_the_same_integers(tier, design):
    adata = study(300, 40, depths=(1, 2))
    expected = corrected(adata, **design)
    assert np.mean(expected != adata.X.toarray()) > 0.1
    for X in adata.X, adata.X.toarray():
        np.testing.assert_array_equal(corrected(ad.AnnData(X, adata.obs), **design, device=tier), expected)


def test_files_and_dask_give_the_same_integers_and_another_seed_does_not(tmp_path):
    adata = study(300, 40)
    expected = corrected(adata, **TYPE)
    adata.write_h5ad(tmp_path / "a.h5ad")
    np.testing.assert_array_equal(corrected(ad.read_h5ad(tmp_path / "a.h5ad", backed="r"), **TYPE), expected)
    lazy = ad.AnnData(da.from_array(adata.X.toarray(), (70, 40)), adata.obs)
    cg.pp.corrected_counts(lazy, "batch", **TYPE)
    np.testing.assert_array_equal(lazy.layers["corrected_counts"].compute().toarray(), expected)
    assert (corrected(adata, **TYPE, rng=1) != expected).any()


def test_genes_in_several_tiles_are_all_corrected(monkeypatch):
    monkeypatch.setattr(factors, "TILE_VALUES", 1)
    adata = study(900, 600, effect=1)
    assert called(corrected(adata, **TYPE), adata) == []


def test_it_writes_a_layer_and_a_record_and_reads_the_counts_after_cobra(tmp_path):
    adata = study(300, 40)
    counts, expected = adata.X.copy(), corrected(adata, **TYPE)
    cg.pp.cobra(adata, "batch", **TYPE)
    for _ in range(2):
        cg.pp.corrected_counts(adata, "batch", **TYPE, key_added="drawn")
        adata.write_h5ad(tmp_path / "a.h5ad")
        adata = ad.read_h5ad(tmp_path / "a.h5ad")
    np.testing.assert_array_equal(adata.layers["drawn"].toarray(), expected)
    assert (adata.layers["counts"] != counts).nnz == 0
    record = adata.uns["cobra_counts"]
    assert (record["source"], record["target"], record["rng"]) == ("layers/counts", "layers/drawn", 0)
    for call, key in (cg.pp.corrected_counts, "batch"), (cg.tl.differential_expression, "case"):
        with pytest.raises(ValueError, match="holds corrected counts"):
            call(adata, key, layer="drawn")


def test_estimated_counts_empty_cells_and_empty_genes():
    adata = study(600, 40, depths=(20, 20), effect=0)
    X = adata.X.toarray() * 0.77
    X[3], X[:, 4] = 0, 0
    adata.X = X
    found = corrected(adata, **TYPE)
    assert (np.rint(found) == found).all()
    assert not (found[3].any())
    assert not (found[:, 4].any())
    assert found.sum() == pytest.approx(X.sum(), rel=0.005)


def test_one_batch_is_left_as_it_is():
    adata = study(100, 20, depths=(1,))
    with pytest.warns(UserWarning, match="only one batch"):
        np.testing.assert_array_equal(corrected(adata, **TYPE), adata.X.toarray())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (np.log1p, {}, "holds logarithms"),
        (lambda X: X - X.mean(axis=0), {}, "holds negative values"),
        (lambda X: X / X.sum(axis=1, keepdims=True) * 1e4, {}, "divided by their library sizes"),
        (lambda X: np.where(X.max() == X, np.nan, X), {}, "NaN or infinity"),
        (np.copy, {"key_added": "counts"}, "place of layers/counts"),
        (np.copy, {"key_added": "spliced"}, "place of layers/spliced"),
        (np.copy, {"key_added": None}, "key_added= must be a name"),
    ],
)
def test_what_is_not_counts_or_would_replace_them_is_refused(change, options, message):
    adata = study(100, 20)
    adata.layers["spliced"], adata.X = adata.X, change(adata.X.toarray())
    with pytest.raises(ValueError, match=message):
        cg.pp.corrected_counts(adata, "batch", **TYPE, **options)
    assert (set(adata.layers), adata.uns) == ({None, "spliced"}, {})  # None is X


def test_empty_cells_stay_empty_and_have_no_say():
    adata = study(600, 40, depths=(1, 4))
    empty = adata[adata.obs["batch"] == 0].copy()
    empty.X = 0 * empty.X
    found = corrected(ad.concat([adata, empty], index_unique="-"), **TYPE)
    np.testing.assert_array_equal(found[:600], corrected(adata, **TYPE))
    assert not found[600:].any()


def test_a_reference_with_a_lone_cell_in_a_stratum_still_sets_the_level():
    adata = study(case_shares=(0, 0.5))
    adata.obs.loc[adata.obs[adata.obs["batch"] == 0].groupby("type").head(1).index, "case"] = True
    with warnings.catch_warnings(action="ignore"):
        X = corrected(adata, **TYPE, covariates="case", reference=0)
    assert called(X, adata, cells=~adata.obs["case"].to_numpy()) == []


@pytest.mark.parametrize("change", [np.copy, np.log1p])
def test_a_copy_of_the_result_is_not_taken_for_measured_counts(change, tmp_path):
    adata = study(300, 40)
    adata.layers["measured"] = adata.X
    cg.pp.corrected_counts(adata, "batch", **TYPE)
    adata.X = change(adata.layers.pop("corrected_counts").toarray())
    adata[:100:-1, 5:].copy().write_h5ad(tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad")
    for call, key, options in (
        (cg.tl.differential_expression, "case", {}),
        (cg.pp.corrected_counts, "batch", TYPE),
    ):
        with pytest.raises(ValueError, match="X holds corrected counts"):
            call(adata, key, **options)
        call(adata, key, layer="measured", **options)


def test_a_result_that_equals_the_measured_counts_does_not_bar_them(tmp_path):
    adata = study(100, 20, depths=(1,))
    with pytest.warns(UserWarning, match="only one batch"):
        cg.pp.corrected_counts(adata, "batch", **TYPE)
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert len(cg.tl.differential_expression(ad.read_h5ad(tmp_path / "a.h5ad"), "case")) == 40
