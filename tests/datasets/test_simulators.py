from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from cobra_gpu import datasets

COUNTS = [datasets.cell_types, datasets.case_control, datasets.trajectory, datasets.atlas]
ALL = [*COUNTS, datasets.hidden_confounders]


def profile(adata, **levels):
    """Each gene's share of the counts of the cells with these levels."""
    chosen = np.all([adata.obs[key] == level for key, level in levels.items()], axis=0)
    totals = np.asarray(adata.X[chosen].sum(axis=0), dtype=float).ravel() + 0.5
    return totals / totals.sum()


def dense(adata):
    return sparse.csr_matrix(adata.X).toarray()


def log_normalized(adata):
    counts = adata.X.toarray()
    return np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("simulate", COUNTS)
def test_counts_are_canonical_csr_float32(simulate):
    X = simulate(90, 40).X
    assert (X.format, X.dtype, X.shape) == ("csr", np.float32, (90, 40))
    assert X.has_canonical_format
    assert X.data.min() >= 1
    np.testing.assert_array_equal(X.data, np.round(X.data))


@pytest.mark.parametrize("simulate", ALL)
def test_the_seed_decides_the_draw(simulate):
    first, again, other = (dense(simulate(50, 30, rng=seed)) for seed in (0, np.random.default_rng(0), 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("simulate", ALL)
def test_survives_a_file(simulate, tmp_path):
    adata = simulate(30, 20)
    adata.write_h5ad(tmp_path / "data.h5ad")
    read = ad.read_h5ad(tmp_path / "data.h5ad")
    np.testing.assert_array_equal(dense(read), dense(adata))
    np.testing.assert_array_equal(read.obs, adata.obs)


def test_cell_types_have_the_stated_design_and_effects():
    adata = datasets.cell_types(1800, 200)
    assert pd.crosstab(adata.obs.cell_type, adata.obs.batch).to_numpy().tolist() == [[300, 300]] * 2 + [
        [600, 0]
    ]
    expressed = profile(adata, cell_type="type_2") > 1e-3
    slight, strong = (
        np.log2(
            profile(adata, cell_type=name, batch="batch_2") / profile(adata, cell_type=name, batch="batch_1")
        )
        for name in ("type_1", "type_2")
    )
    assert np.corrcoef(strong[expressed], adata.varm["batch_log2_fold_change"][expressed, 1])[0, 1] > 0.99
    assert stats.iqr(strong) > 4 * stats.iqr(slight)


@pytest.mark.parametrize(("share", "cases"), [(0, 0), (0.01, 1), (0.1, 10), (0.5, 50)])
def test_case_share_is_exact_in_every_type(share, cases):
    obs = datasets.case_control(600, 5, case_share=share, n_types=3).obs
    table = pd.crosstab([obs.cell_type, obs.batch], obs.condition)
    assert table["case"].tolist() == [cases, 100 - cases] * 3


def test_case_control_truth_is_in_the_counts():
    adata = datasets.case_control(2000, 300, case_share=0.5, batch_location=0, batch_scale=0)
    observed = np.log2(profile(adata, condition="case") / profile(adata, condition="control"))
    expressed = profile(adata, condition="control") > 3e-4
    assert np.corrcoef(observed[expressed], adata.var.log2_fold_change[expressed])[0, 1] > 0.99


def test_a_null_run_has_uniform_p_values():
    adata = datasets.case_control(1000, 400, de_share=0, batch_location=0, batch_scale=0)
    values, is_case = log_normalized(adata), (adata.obs.condition == "case").to_numpy()
    detected = values.any(axis=0)
    p_values = stats.ttest_ind(values[is_case][:, detected], values[~is_case][:, detected]).pvalue
    assert not adata.var.is_de.any()
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_trajectory_forks():
    adata = datasets.trajectory(9000, 300)
    adata = adata[adata.obs.batch == "batch_1"]
    values, time, path = log_normalized(adata), adata.obs.pseudotime, adata.obs.cell_type

    def gap(stretch):
        one, two = (values[stretch & (path == name)].mean(axis=0) for name in ("branch_1", "branch_2"))
        return np.linalg.norm(one - two)

    assert gap(time > 1.8) > 2.5 * gap(time < 1.2)
    assert time[path == "trunk"].max() < 1 <= time[path != "trunk"].min()


@pytest.mark.parametrize("scenario", [1, 2, 3])
def test_hidden_confounders_follow_the_model(scenario):
    adata = datasets.hidden_confounders(4000, 100, scenario=scenario)
    is_case = (adata.obs.condition == "case").to_numpy()
    z = adata.obsm["confounders"]
    rest = adata.X - z @ adata.varm["confounder_loadings"].T - np.outer(is_case, adata.var.group_effect)
    assert rest[:, adata.var.is_control].var() == pytest.approx(2.4, rel=0.02)
    assert rest[:, :10].var() == pytest.approx(2.4, rel=0.03)
    assert rest[:, 10:100].var() == pytest.approx(2.4 + 10 * 1.2, rel=0.15)
    assert z[is_case].mean() - z[~is_case].mean() == pytest.approx(0.5 * (scenario == 2), abs=0.05)
    assert adata.var.is_de.sum() == (0 if scenario == 3 else 10)


@pytest.mark.parametrize("density", [0.01, 0.1, 0.9])
def test_atlas_has_the_density_asked_for(density):
    assert datasets.atlas(2000, 500, density=density).X.nnz / 1e6 == pytest.approx(density, rel=0.08)


def test_atlas_counts_are_poisson():
    adata = datasets.atlas(20000, 60, n_batches=1, n_types=1, density=0.3)
    counts = adata.X[(adata.obs.condition == "case").to_numpy()].toarray()
    mean = counts.mean(axis=0)
    common = mean > 0.2
    # Log-normal depth of scale 0.2 adds exp(0.2**2) - 1 times the squared mean.
    np.testing.assert_allclose(
        counts.var(axis=0)[common], (mean + np.expm1(0.04) * mean**2)[common], rtol=0.08
    )


def test_atlas_types_are_found_within_a_batch():
    adata = datasets.atlas(3000, 1000, n_batches=2, n_types=5)
    adata = adata[adata.obs.batch == "batch_1"]
    scores = PCA(10, random_state=0).fit_transform(log_normalized(adata))
    assert (
        adjusted_rand_score(adata.obs.cell_type, KMeans(5, n_init=5, random_state=0).fit_predict(scores))
        > 0.95
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(start=st.integers(0, 2499), length=st.integers(1, 1500))
def test_atlas_blocks_are_rows_of_one_matrix(start, length):
    whole, block = datasets.atlas(4000, 20), datasets.atlas(length, 20, first_cell=start)
    np.testing.assert_array_equal(dense(block), dense(whole)[start : start + length])
    pd.testing.assert_frame_equal(block.obs, whole.obs.iloc[start : start + length])


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (partial(datasets.cell_types, 0), "n_cells"),
        (partial(datasets.case_control, case_share=30), "case_share"),
        (partial(datasets.trajectory, batch_location=-1), "batch_location"),
        (partial(datasets.hidden_confounders, scenario=4), "scenario"),
        (partial(datasets.hidden_confounders, pve=1), "pve"),
        (partial(datasets.atlas, 10, 10, density=1), "density"),
    ],
)
def test_bad_arguments_are_named(call, name):
    with pytest.raises(ValueError, match=name):
        call()
