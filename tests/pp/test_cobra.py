"""`pp.cobra` with known cell types: what it reads, writes and leaves alone."""

from dataclasses import fields

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats

import cobra_gpu as cg
from cobra_gpu.methods.cobra.settings import CobraSettings
from tests import oracles

OPTIONS = {"label_key": "batch_type", "covariates": ["disease state", "e"]}


@pytest.fixture
def adata():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame(
        {
            "batch": pd.Categorical(rng.choice(["NA", "Müller"], 120)),
            "batch_type": pd.Categorical(rng.choice(["CD4/CD8", "B"], 120)),
            "disease state": rng.random(120) < 0.5,
            "e": rng.normal(size=120),
        },
        index=[f"cell{i}" for i in range(120)],
    )
    X = sp.csr_matrix(rng.poisson(1.0, (120, 15)).astype(np.float32))
    return ad.AnnData(X, obs=obs, var=pd.DataFrame(index=[f"gene{i}" for i in range(15)]))


def check(result, adata, values=None):
    values = oracles.log_normalize(adata.X) if values is None else values
    obs = adata.obs
    oracles.assert_parity(
        result, oracles.cobra(values, obs["batch"], obs["batch_type"], obs[OPTIONS["covariates"]]), values
    )


def test_replaces_x_and_keeps_the_counts(adata, tier):
    original, counts = adata.copy(), adata.X
    assert cg.pp.cobra(adata, "batch", **OPTIONS, device=tier) is None
    check(adata.X, original)
    assert adata.layers["counts"] is counts
    assert (counts != original.X).nnz == 0
    assert adata.uns["cobra"]["normalize"] == "log"


def test_the_papers_normalisation(adata):
    result = cg.pp.cobra(adata, "batch", **OPTIONS, normalize="paper", inplace=False)
    check(result, adata, oracles.paper_normalize(adata.X, adata.obs["batch"]))
    assert not adata.uns
    assert "counts" not in adata.layers


def test_a_layer_that_shares_the_buffer_survives(adata):
    adata.X = adata.X.toarray()
    adata.layers["raw"], adata.layers["counts"], before = adata.X, adata.X * 2, adata.X.copy()
    cg.pp.cobra(adata, "batch", **OPTIONS)
    np.testing.assert_array_equal(adata.layers["raw"], before)
    np.testing.assert_array_equal(adata.layers["counts"], before * 2)


def test_layers_embeddings_and_key_added(adata):
    X = adata.X
    adata.layers["spliced"], adata.obsm["X_pca"] = X, X.toarray()[:, :4]
    cg.pp.cobra(adata, "batch", **OPTIONS, key_added="corrected")
    cg.pp.cobra(adata, "batch", **OPTIONS, layer="spliced")
    cg.pp.cobra(adata, "batch", **OPTIONS, obsm="X_pca", key_added="X_cobra")
    assert adata.X is X
    assert "counts" not in adata.layers
    check(adata.layers["corrected"], adata)
    check(adata.layers["spliced"], adata)
    check(adata.obsm["X_cobra"], adata, adata.obsm["X_pca"])  # whole numbers, yet not normalised


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dense", [False, True])
def test_a_view_is_made_real(adata, dense):
    adata.X = adata.X.toarray() if dense else adata.X
    before, view = adata.copy(), adata[10:]
    cg.pp.cobra(view, "batch", **OPTIONS)
    assert not view.is_view
    check(view.X, before[10:])
    np.testing.assert_array_equal(oracles.dense(adata.X), oracles.dense(before.X))
    assert not adata.uns


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_duplicate_names_and_one_covariate_as_text(adata):
    expected = cg.pp.cobra(
        adata, "batch", label_key="batch_type", covariates=["disease state"], inplace=False
    )
    adata.obs_names, adata.var_names = ["cell"] * 120, ["gene"] * 15
    cg.pp.cobra(adata, "batch", label_key="batch_type", covariates="disease state")
    np.testing.assert_array_equal(adata.X, expected)


@pytest.mark.parametrize("covariates", [[], OPTIONS["covariates"]])
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_the_result_can_be_written_and_the_call_repeated(adata, tmp_path, kind, covariates):
    cg.pp.cobra(adata, "batch", label_key="batch_type", covariates=covariates)
    getattr(adata, f"write_{kind}")(tmp_path / f"out.{kind}")
    again = getattr(ad, f"read_{kind}")(tmp_path / f"out.{kind}")
    assert set(again.uns["cobra"]) == set(adata.uns["cobra"])
    cg.pp.cobra(again, "batch", label_key="batch_type", covariates=covariates)
    oracles.assert_parity(again.X, adata.X, adata.X)


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("cells", [None, slice(10, None)])
def test_backed_data_is_read_and_its_file_left_alone(adata, tmp_path, mode, dense, cells):
    adata.X = adata.X.toarray() if dense else adata.X
    adata.write_h5ad(path := tmp_path / "in.h5ad")
    opened = ad.read_h5ad(path, backed=mode)
    backed, original = (opened, adata) if cells is None else (opened[cells], adata[cells])
    cg.pp.cobra(backed, "batch", **OPTIONS)
    check(backed.X, original)
    opened.file.close()
    np.testing.assert_array_equal(oracles.dense(backed.layers["counts"]), oracles.dense(original.X))
    np.testing.assert_array_equal(oracles.dense(ad.read_h5ad(path).X), oracles.dense(adata.X))


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_lazily_read_data_stays_lazy(adata, tmp_path, kind):
    getattr(adata, f"write_{kind}")(path := tmp_path / f"in.{kind}")
    lazy = ad.experimental.read_lazy(path)
    cg.pp.cobra(lazy, "batch", **OPTIONS)
    assert isinstance(lazy.X, da.Array)
    check(lazy.X.compute(), adata)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch_key": "Batches"}, KeyError, "not in obs. The closest: 'batch'"),
        ({"covariates": "disease"}, KeyError, "The closest: 'disease state'"),
        ({"layer": "count"}, KeyError, "not in layers. It has none"),
        ({"obsm": "X_PCA"}, KeyError, "The closest: 'X_pca'"),
        ({"covariates": ["e", "batch"]}, ValueError, "'batch'.*both removed and preserved"),
        ({"label_key": "batch"}, ValueError, "'batch'.*both removed and preserved"),
        ({"label_key": "e"}, ValueError, "'e' has 120 levels"),
        ({"normalize": True}, ValueError, "normalize= must be"),
        ({"normalize": "log", "obsm": "X_pca"}, ValueError, "never normalised"),
        ({"layer": "a", "obsm": "X_pca"}, ValueError, "not both"),
        ({"use_rep": "X_umap"}, KeyError, "not in obsm"),
        ({"mask_var": "hvg"}, KeyError, "not in var"),
        ({"key_added": "a/b"}, ValueError, "key_added"),
    ],
)
def test_bad_arguments_change_nothing(adata, options, error, message):
    X, adata.obsm["X_pca"] = adata.X, np.ones((120, 2))
    with pytest.raises(error, match=message):
        cg.pp.cobra(adata, **{"batch_key": "batch", **OPTIONS, **options})
    assert adata.X is X
    assert not adata.uns


@pytest.mark.parametrize("normalize", ["auto", "none"])
def test_nan_is_located_by_name(adata, normalize):
    adata.X = adata.X.toarray()
    adata.X[7, 3] = np.nan
    with pytest.raises(ValueError, match="cell 'cell7' has nan for gene 'gene3'"):
        cg.pp.cobra(adata, "batch", **OPTIONS, normalize=normalize)


@pytest.mark.filterwarnings("ignore:Precision loss")  # a gene that one half lacks is constant there
@pytest.mark.parametrize("source", ["simulated", "kang_ctrl_donors"])
def test_batches_that_differ_only_in_composition_get_no_de_genes(real_data, source):
    adata = (
        cg.datasets.atlas(3000, 300, n_batches=1, n_types=4) if source == "simulated" else real_data(source)
    )
    common = (adata.obs["cell_type"] == adata.obs["cell_type"].mode()[0]).to_numpy()
    adata.obs["half"] = half = np.random.default_rng(0).random(adata.n_obs) < np.where(common, 0.85, 0.15)
    X = cg.pp.cobra(adata, "half", label_key="cell_type", inplace=False).astype(np.float64)
    varies = adata.X[common].toarray().any(axis=0)
    p_values = scipy.stats.ttest_ind(X[common & half][:, varies], X[common & ~half][:, varies]).pvalue
    assert scipy.stats.false_discovery_control(p_values).min() > 0.05


@pytest.mark.parametrize("dense", [False, True])
def test_backed_data_keeps_its_raw(adata, tmp_path, dense):
    adata.X = adata.X.toarray() if dense else adata.X
    adata.raw = adata.copy()
    adata.write_h5ad(tmp_path / "in.h5ad")
    backed = ad.read_h5ad(tmp_path / "in.h5ad", backed="r")
    cg.pp.cobra(backed, "batch", **OPTIONS)
    backed.write_h5ad(tmp_path / "out.h5ad")
    np.testing.assert_array_equal(
        oracles.dense(ad.read_h5ad(tmp_path / "out.h5ad").raw.X), oracles.dense(adata.X)
    )


def test_a_factor_of_numbers_stays_a_factor_when_read_lazily(adata, tmp_path):
    adata.obs["dose"] = pd.Categorical(np.tile([1, 2, 30], 40))
    adata.write_zarr(tmp_path / "in.zarr")
    options = {"label_key": "batch_type", "covariates": "dose", "inplace": False}
    lazy = cg.pp.cobra(ad.experimental.read_lazy(tmp_path / "in.zarr"), "batch", **options)
    expected = cg.pp.cobra(adata, "batch", **options)
    oracles.assert_parity(lazy.compute(), expected, expected)


def test_counts_that_are_corrected_as_given_are_kept_too(adata):
    counts = adata.X
    cg.pp.cobra(adata, "batch", **OPTIONS, normalize="none")
    assert adata.layers["counts"] is counts


def test_an_embedding_keeps_its_column_names(adata):
    adata.obsm["protein"] = before = pd.DataFrame(adata.X[:, :2].toarray(), adata.obs_names, ["CD3", "CD19"])
    cg.pp.cobra(adata, "batch", **OPTIONS, obsm="protein")
    check(adata.obsm["protein"][["CD3", "CD19"]].to_numpy(), adata, before)


def test_a_column_instead_of_its_name_or_one_that_would_be_overwritten_is_refused(adata):
    with pytest.raises(TypeError, match="A name in obs is needed, not a Series"):
        cg.pp.cobra(adata, adata.obs["batch"])
    adata.obs["pseudo_cell_type"] = adata.obs["batch_type"]
    with pytest.raises(ValueError, match="would overwrite 'pseudo_cell_type'"):
        cg.pp.cobra(adata, "batch", covariates="pseudo_cell_type")


def test_every_setting_is_recorded(adata):
    cg.pp.cobra(adata, ["batch", "disease state"], label_key="batch_type", reference="NA", rng=7)
    record = adata.uns["cobra"]
    assert {field.name for field in fields(CobraSettings)} <= set(record)
    assert (record["batch_key"], record["reference"], record["rng"]) == (["batch", "disease state"], "NA", 7)


@pytest.mark.parametrize(
    "option", [{"use_rep": "X_pca"}, {"n_pcs": 5}, {"flavor": "paper"}, {"mask_var": [True] * 15}]
)
def test_an_option_without_effect_is_pointed_out(adata, option):
    adata.obsm["X_pca"] = np.ones((120, 2))
    with pytest.warns(UserWarning, match=f"{next(iter(option))}= has no effect") as caught:
        cg.pp.cobra(adata, "batch", **OPTIONS, **option)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("labels", ["cell_type", None])
def test_genes_that_an_outer_join_filled_with_zeros_are_named(labels):
    adata = cg.datasets.atlas(900, 100, n_batches=3, density=0.5)
    cg.pp.corrected_pca(adata, "batch", label_key=labels, n_comps=1)
    assert not adata.uns["pca_cobra"]["warnings"]
    odd, adata.X = adata.obs["batch"].iloc[0], adata.X.toarray()
    adata.X[adata.obs["batch"] == odd, :15] = 0
    with pytest.warns(UserWarning, match=f"zero in every cell of '{odd}'.*{adata.var_names[3]}.*outer join"):
        cg.pp.cobra(adata, "batch", label_key=labels)
