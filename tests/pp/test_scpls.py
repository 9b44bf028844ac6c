import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

import cobra_gpu as cg
from cobra_gpu.matrices import local
from tests.methods.scpls import cases
from tests.oracles import assert_near
from tests.pp.scpls_cases import CYCLE, SPIKE_INS, counts

IS_ERCC = counts().var["is_ercc"].to_numpy()


@pytest.fixture
def adata():
    return counts()


def by_arrays(logs, is_control=IS_ERCC, **options):
    result, model = logs.copy(), cg.ScPLS(**options)
    result[:, ~is_control] = model.fit_transform(logs[:, ~is_control], logs[:, is_control])
    result[:, is_control] -= model.confounders_ @ model.control_loadings_.T
    return result


@pytest.fixture(scope="module")
def expected():
    return by_arrays(np.log10(counts().X.toarray().astype(float) + 1))


def test_writes_what_it_documents(tier, adata, expected):
    raw = adata.X
    cg.pp.scpls(adata, "ERCC-", device=tier)
    assert_near(adata.X, expected, 1e-5)
    assert adata.layers["counts"] is raw
    record = adata.uns["scpls"]
    assert (record["n_confounders"], record["n_factors"], record["converged"]) == (1, 2, True)
    assert record["bic"].query("chosen")["log_likelihood"].item() == record["log_likelihood"][-1]
    scores, loadings = adata.obsm["X_scpls_confounders"], adata.varm["scpls_confounders"]
    logs = np.log10(raw.toarray() + 1)
    assert_near(logs - scores @ loadings.T, adata.X, 1e-5)
    assert_near(adata.raw.X.toarray(), logs, 1e-6)
    assert (adata.uns["log1p"], record["rng"], record["tol"]) == ({"base": 10}, 0, 1e-7)
    assert np.corrcoef(scores[:, 0], adata.obs["technical"])[0, 1] > 0.98
    assert adata.obsm["X_scpls_factors"].shape == (120, 2)
    assert not adata.varm["scpls_factors"][IS_ERCC].any()
    assert_near(adata.var["scpls_share_confounders"], loadings[:, 0] ** 2 / logs.var(axis=0), 1e-5)
    np.testing.assert_allclose(adata.var.filter(like="share").sum(axis=1), 1)
    assert list(adata.var["scpls_role"]) == list(np.where(IS_ERCC, "control", "target"))


@pytest.mark.parametrize(
    "controls",
    [
        "is_ercc",
        SPIKE_INS,
        SPIKE_INS[::-1] + SPIKE_INS,
        set(SPIKE_INS),
        np.array(SPIKE_INS, dtype="S"),
        pd.Series([*SPIKE_INS, None], dtype="string[pyarrow]"),
        pd.Categorical(SPIKE_INS),
        pd.DataFrame({"gene": SPIKE_INS}),
        IS_ERCC,
        IS_ERCC.tolist(),
        IS_ERCC.astype(int),
        pd.Series(IS_ERCC, index=counts().var_names[::-1], dtype="boolean"),
    ],
)
def test_controls_may_be_named_in_any_way(adata, expected, controls):
    assert_near(cg.pp.scpls(adata, controls, inplace=False), expected, 1e-5)
    assert not adata.uns


@pytest.mark.parametrize("saved_as", ["boolean", "int8", float, str, "category"])
def test_a_boolean_column_as_files_hold_it(adata, expected, saved_as):
    adata.var["spike in"] = adata.var["is_ercc"].astype(saved_as)
    assert_near(cg.pp.scpls(adata, "spike in", inplace=False), expected, 1e-5)


def test_a_genes_name_is_not_taken_for_a_prefix(adata):
    cg.pp.scpls(adata, "Gene1", n_confounders=0, n_factors=0)
    assert list(adata.var.query("scpls_role == 'control'").index) == ["Gene1"]


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_duplicate_names(adata, expected):
    adata.var_names, adata.obs_names = np.where(IS_ERCC, "spike", "gene"), ["cell"] * 120
    cg.pp.scpls(adata, "spike")
    assert_near(adata.X, expected, 1e-5)


def test_missing_controls_are_reported(adata, expected):
    with pytest.warns(UserWarning, match="1 of the controls are not in the data: 'ERCC-99999'"):
        cg.pp.scpls(adata, [*SPIKE_INS, "ERCC-99999"])
    assert adata.uns["scpls"]["missing_controls"] == ["ERCC-99999"]
    assert_near(adata.X, expected, 1e-5)


@pytest.mark.parametrize("container", [sp.csr_array, sp.csr_array.toarray])
def test_size_factors_skip_the_spike_ins(tier, adata, container):
    X = adata.X.toarray().astype(float)
    adata.X = container(sp.csr_array(X))
    logs = np.log10(X / np.where(IS_ERCC, 1, adata.obs[["size"]]) + 1)
    result = cg.pp.scpls(adata, "ERCC-", size_factors="size", inplace=False, device=tier)
    assert_near(result, by_arrays(logs), 1e-8)


def test_size_factors_divide_controls_that_are_the_cells_own_genes(adata):
    adata.var_names = adata.var_names.str.replace("ERCC-", "spike")
    logs = np.log10(adata.X.toarray() / np.where(IS_ERCC, 1, adata.obs[["size"]]) + 1)
    cg.pp.scpls(adata, CYCLE, size_factors=adata.obs["size"].tolist(), spike_ins="spike")
    assert_near(adata.raw.X.toarray(), logs, 1e-6)
    assert_near(adata.X[:, IS_ERCC], logs[:, IS_ERCC], 1e-6)


def test_library_sizes_may_stand_for_size_factors(adata):
    sizes = adata.obs["size"] / adata.obs["size"].median()
    results = [cg.pp.scpls(adata, "ERCC-", size_factors=each, inplace=False) for each in (sizes, 5e3 * sizes)]
    assert_near(*results, 1e-6)


def test_library_sizes_leave_out_the_spike_ins(tier, adata):
    X = adata.X.toarray()
    logs = np.log1p(X * np.where(IS_ERCC, 1, 1e4 / X[:, ~IS_ERCC].sum(axis=1, keepdims=True)))
    assert_near(
        cg.pp.scpls(adata, CYCLE, n_confounders=0, n_factors=0, inplace=False, device=tier), logs, 1e-6
    )


@pytest.mark.gpu
def test_size_factors_and_masks_may_be_on_the_gpu(adata):
    cupy = pytest.importorskip("cupy")
    options = {"n_confounders": 0, "n_factors": 0, "inplace": False, "device": "cpu"}
    arguments = {"controls": IS_ERCC, "targets": ~IS_ERCC, "size_factors": adata.obs["size"].to_numpy()}
    result = cg.pp.scpls(adata, **{name: cupy.asarray(each) for name, each in arguments.items()}, **options)
    np.testing.assert_array_equal(result, cg.pp.scpls(adata, **arguments, **options))


@pytest.fixture
def droplets():
    X, kind, cycling = cases.droplets(n_controls=60)
    adata = ad.AnnData(sp.csr_array(X), obs={"kind": kind, "cycling": cycling, "batch": np.arange(600) % 2})
    adata.var["is_cycle"], adata.obs["total_counts"] = np.arange(900) < 60, X.sum(axis=1)
    return adata


def test_cycle_genes_on_droplet_counts_and_then_cobra(droplets):
    logs, obs = cases.log_normalized(droplets.X.toarray()), droplets.obs
    cg.pp.scpls(droplets, "is_cycle")
    assert_near(droplets.X, by_arrays(logs, droplets.var["is_cycle"].to_numpy()), 1e-8)
    cg.pp.cobra(droplets, "batch", label_key="kind")
    assert_near(droplets.raw.X.toarray(), logs, 1e-12)
    for genes in (slice(60), slice(None)):
        before, after = (cases.between(X[:, genes], obs["cycling"].to_numpy()) for X in (logs, droplets.X))
        assert after < 0.25 * before
    assert cases.between(droplets.X, obs["kind"].to_numpy()) > 0.95 * cases.between(
        logs, obs["kind"].to_numpy()
    )


def test_counts_cut_to_some_genes_use_the_whole_library(droplets):
    result = cg.pp.scpls(droplets[:, :200].copy(), "is_cycle", n_confounders=0, n_factors=0, inplace=False)
    assert_near(result, cases.log_normalized(droplets.X.toarray())[:, :200], 1e-12)


@pytest.mark.parametrize("keep_raw", [True, False])
@pytest.mark.parametrize("first", ["is_ercc", SPIKE_INS[:9]], ids=["the same controls", "fewer"])
def test_a_second_call_gives_what_a_first_would(adata, expected, first, keep_raw):
    raw = adata.X
    cg.pp.scpls(adata, first, size_factors="size", n_confounders=1, n_factors=1, keep_raw=keep_raw)
    cg.pp.scpls(adata, "ERCC-", keep_raw=keep_raw)
    assert_near(adata.X, expected, 1e-5)
    assert adata.layers["counts"] is raw
    assert (adata.raw is not None) == keep_raw
    if keep_raw:
        assert_near(adata.raw.X.toarray(), np.log10(raw.toarray() + 1), 1e-6)


def test_a_second_call_on_logarithms_starts_from_raw(adata, expected):
    adata.X = np.log10(adata.X.toarray() + 1)
    for _ in range(2):
        cg.pp.scpls(adata, "ERCC-")
    assert_near(adata.X, expected, 1e-5)


def test_a_chain_can_be_run_again_but_its_last_call_does_not_stack(adata, tmp_path):
    results = []
    for _ in range(2):
        cg.pp.scpls(adata, "ERCC-")
        cg.pp.scpls(adata, CYCLE)
        results.append(adata.X)
        adata.write_h5ad(tmp_path / "chain.h5ad")
        adata = ad.read_h5ad(tmp_path / "chain.h5ad")
    np.testing.assert_array_equal(*results)
    with pytest.raises(ValueError, match="again from the first"):
        cg.pp.scpls(adata, CYCLE[1:])


def test_the_only_counts_are_never_replaced(adata):
    adata.layers["counts"], adata.X = adata.X, np.log1p(adata.X.toarray())
    with pytest.raises(ValueError, match="key_added="):
        cg.pp.scpls(adata, "ERCC-", layer="counts")


def test_a_stale_log_record_does_not_outweigh_counts(adata, expected):
    adata.uns["log1p"] = {"base": None}
    assert_near(cg.pp.scpls(adata, "ERCC-", inplace=False), expected, 1e-5)


def test_constant_and_unused_genes_get_only_the_logarithm(adata):
    X = adata.X.toarray()
    zero, five, unused = np.flatnonzero(~IS_ERCC)[:3]
    X[:, zero], X[:, five] = 0, 5
    adata.X = X
    cg.pp.scpls(adata, "ERCC-", targets=np.arange(adata.n_vars) != unused)
    genes = [zero, five, unused]
    np.testing.assert_allclose(adata.X[:, genes], np.log10(X[:, genes] + 1), rtol=2e-7)
    assert list(adata.var["scpls_role"].iloc[genes]) == ["constant", "constant", "unused"]
    assert not adata.var.filter(like="share").iloc[genes].any(axis=None)


def explained(X, by):
    """The mean share of a gene's variance that is linear in one variable."""
    return np.mean(np.corrcoef(by, X, rowvar=False)[0, 1:] ** 2)


def test_spike_ins_then_cycle_genes_then_cobra_under_defaults(adata):
    raw, others = adata.X, ~(IS_ERCC | adata.var_names.isin(CYCLE))
    cg.pp.scpls(adata, "ERCC-")
    cg.pp.scpls(adata, CYCLE, result_key="cycle")
    cg.pp.cobra(adata, "batch", label_key="cell_type")
    assert [adata.uns[key]["normalize"] for key in ("scpls", "cycle", "cobra")] == ["log", "none", "none"]
    assert adata.layers["counts"] is raw
    assert set(adata.var["cycle_role"][IS_ERCC]) == {"unused"}
    before, after = np.log10(raw.toarray() + 1)[:, others], adata.X[:, others]
    for nuisance in ("technical", "cycle"):
        assert explained(after, adata.obs[nuisance]) < 0.1 * explained(before, adata.obs[nuisance])
    assert explained(after, adata.obs["cell_type"]) > 1.5 * explained(before, adata.obs["cell_type"])


def test_a_view_a_shared_buffer_and_key_added(adata, expected):
    adata.X = adata.layers["raw"] = adata.X.toarray()
    before, view = adata.X.copy(), adata[:, :]
    cg.pp.scpls(view, "ERCC-", layer="raw", key_added="clean")
    assert_near(view.layers["clean"], expected, 1e-5)
    assert (list(adata.var), dict(adata.uns)) == (["is_ercc"], {})
    cg.pp.scpls(adata, "ERCC-")
    np.testing.assert_array_equal(adata.layers["raw"], before)


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20], ids=["streamed", "cached"])
@pytest.mark.parametrize("dense", [False, True])
def test_backed(adata, expected, tmp_path, monkeypatch, dense, cache_bytes):
    monkeypatch.setattr(local, "CACHE_BYTES", cache_bytes)
    adata.X = adata.X.toarray() if dense else adata.X
    adata.write_h5ad(path := tmp_path / "in.h5ad")
    before, backed = path.read_bytes(), ad.read_h5ad(path, backed="r")
    cg.pp.scpls(backed, "ERCC-")
    assert_near(backed.X, expected, 1e-5)
    assert path.read_bytes() == before


def test_dask_and_lazily_read(adata, tmp_path):
    expected = cg.pp.scpls(adata, "ERCC-", size_factors="size", inplace=False)
    adata.write_zarr(tmp_path / "in.zarr")
    adata.X = da.from_array(adata.X.toarray(), chunks=(70, -1))
    for lazy in (adata, ad.experimental.read_lazy(tmp_path / "in.zarr")):
        cg.pp.scpls(lazy, "is_ercc", size_factors="size")
        assert isinstance(lazy.X, da.Array)
        assert_near(lazy.X.compute(), expected, 1e-5)


def test_the_results_can_be_saved_even_with_no_factors(adata, tmp_path):
    cg.pp.scpls(adata, "ERCC-", n_confounders=1, n_factors=0)
    adata.write_h5ad(tmp_path / "out.h5ad", compression="gzip")
    adata.write_zarr(tmp_path / "out.zarr")
    for saved in (ad.read_h5ad(tmp_path / "out.h5ad"), ad.read_zarr(tmp_path / "out.zarr")):
        np.testing.assert_array_equal(saved.uns["scpls"]["bic"], adata.uns["scpls"]["bic"])
        np.testing.assert_array_equal(saved.obsm["X_scpls_factors"], adata.obsm["X_scpls_factors"])


@pytest.mark.parametrize(
    ("controls", "options", "message"),
    [
        ("SIRV", {}, "No controls were found: 'SIRV' is not a column of var, and no gene's name starts"),
        ("ercc-", {}, "The closest:.*'ERCC"),
        ("is_erc", {}, "The closest: 'is_ercc'"),
        (["CYC1", "CYC2"], {}, "In another case, the data has 'Cyc"),
        ([], {}, "No controls were found"),
        ("", {}, "empty string"),
        (None, {}, "controls must be gene names"),
        (IS_ERCC & False, {}, "no gene is marked"),
        (IS_ERCC[1:], {}, "86 values, but there are 87 genes"),
        (IS_ERCC | True, {}, "No targets are left"),
        ("kind", {}, "'kind' must be True or False for each gene, but it holds"),
        ("gappy", {}, "'gappy' has a missing value for 75 of 87"),
        ("ERCC-", {"n_confounders": 13}, "controls can carry at most 12"),
        ("ERCC-", {"size_factors": "sise"}, "The closest: 'size'"),
        ("ERCC-", {"size_factors": "cell_type"}, "not a positive number, for 60 of 120 cells"),
        ("ERCC-", {"size_factors": [1, 2]}, "2 values, but the matrix has 120 cells"),
        ("ERCC-", {"size_factors": "size", "layer": "centred"}, "size_factors= divide counts"),
        ("ERCC-", {"layer": "centred", "normalize": "log"}, "not counts"),
        ("ERCC-", {"layer": "tpm"}, "normalize='log'"),
        ("ERCC-", {"layer": "nan", "normalize": "none"}, "cell 'cell0' has nan for gene"),
        ("ERCC-", {"layer": "centered"}, "The closest: 'centred'"),
        ("ERCC-", {"normalize": "paper"}, "normalize= must be"),
        ("ERCC-", {"result_key": "a/b"}, "result_key= must be"),
    ],
)
def test_bad_input_is_refused_before_anything_changes(adata, controls, options, message):
    raw, X = adata.X, adata.X.toarray()
    adata.layers.update(centred=X - 3, tpm=X * 1.5, nan=X * np.nan)
    adata.var = adata.var.assign(kind=np.where(IS_ERCC, "spike", "gene"), gappy=np.where(IS_ERCC, 1, np.nan))
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        cg.pp.scpls(adata, controls, **options)
    assert adata.X is raw
    assert [*adata.uns, *adata.obsm, *adata.varm] == []


@pytest.fixture
def grun(real_data):
    adata = real_data("grun_mesc_ercc")
    return adata[:, (adata.X.toarray() >= 5).mean(axis=0) > 1 / 3].copy()


@pytest.mark.parametrize("filtered", [True, False])
def test_defaults_separate_gruns_four_groups(real_data, grun, filtered):
    grun = grun if filtered else real_data("grun_mesc_ercc")
    groups = grun.obs.groupby(["cell_type", "condition"], observed=True).ngroup()
    before = np.log10(grun.X.toarray() + 1)
    after = cg.pp.scpls(grun, "ERCC-", normalize="log", inplace=False)
    scores = [PCA(10, svd_solver="full").fit_transform(X[:, ~grun.var["is_ercc"]]) for X in (before, after)]
    assert silhouette_score(scores[1], groups) >= silhouette_score(scores[0], groups) + 0.04


def test_a_confounder_that_loses_its_support_on_converging_is_not_removed(grun):
    with pytest.warns(UserWarning, match="nothing was removed"):
        cg.pp.scpls(grun, "ERCC-", normalize="log", n_factors=1)
    assert not grun.uns["scpls"]["bic"].query("n_confounders == 1")["admitted"].item()


@pytest.mark.parametrize(("numbers", "least"), [({"n_confounders": 1, "n_factors": 1}, 0.77), ({}, 0.75)])
def test_buettners_cell_cycle_shares(real_data, numbers, least):
    adata = real_data("buettner_mesc_ercc")
    cg.pp.scpls(adata, "ERCC-", size_factors="size_factor", **numbers)
    values = pd.DataFrame(adata.X)
    true = values.groupby(adata.obs["phase"].to_numpy()).transform("mean").var() / values.var()
    cg.pp.scpls(adata, "is_cell_cycle", **numbers)
    targets = (adata.var["scpls_role"] == "target").to_numpy()
    assert np.corrcoef(true[targets], adata.var["scpls_share_confounders"][targets])[0, 1] ** 2 >= least
