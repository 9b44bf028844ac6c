"""`pp.fit_reference` and `pp.map_query`."""

import anndata as ad
import dask.array as da
import numpy as np
import pytest

import cobra_gpu as cg
from cobra_gpu.methods.transfer.placing import Placement
from tests import oracles

ALL = cg.datasets.atlas(1500, 300, n_batches=3, n_types=4, density=0.5)
IS_QUERY = (ALL.obs["batch"] == ALL.obs["batch"].iloc[0]).to_numpy()
REFERENCE, TYPES = ALL[~IS_QUERY].copy(), ALL.obs["cell_type"][IS_QUERY].astype(str)


@pytest.fixture(scope="module")
def model():
    return cg.pp.fit_reference(REFERENCE, "batch", label_key="cell_type")


@pytest.fixture
def query():
    return ALL[IS_QUERY].copy()


@pytest.fixture(scope="module")
def expected(model):
    return cg.pp.map_query(ALL[IS_QUERY], model, "batch", inplace=False)


def type_means(X, types):
    return np.array([np.mean(X[types == name], axis=0) for name in sorted(set(types))])


def test_a_query_without_labels_gets_them_and_lands_on_the_reference(model, query, tier, expected):
    counts = query.X
    cg.pp.map_query(query, model, "batch", device=tier)
    predicted = query.obs["predicted_cell_type"].astype(str)
    assert np.mean(predicted == TYPES) > 0.98
    assert query.obs["prediction_confidence"].median() > 0.8
    corrected = cg.pp.cobra(REFERENCE, "batch", label_key="cell_type", inplace=False)
    known = (predicted != "unknown").to_numpy()
    np.testing.assert_allclose(
        type_means(query.X[known], predicted[known]),
        type_means(corrected, REFERENCE.obs["cell_type"]),
        atol=1e-4,
    )
    oracles.assert_near(query.X, expected.X, 1e-5)
    assert query.layers["counts"] is counts
    assert not REFERENCE.uns


def test_a_saved_model_maps_alike_and_a_second_call_does_not_stack(model, query, expected, tmp_path):
    model.save(tmp_path / "model")
    for _ in range(2):
        cg.pp.map_query(query, cg.Cobra.load(tmp_path / "model"))
        np.testing.assert_array_equal(query.X, expected.X)
    query.write_h5ad(tmp_path / "query.h5ad")


@pytest.mark.parametrize(
    "change", [oracles.log_normalize, lambda X: X * 20.3, lambda X: da.from_array(X, (200, -1))]
)
def test_logarithms_estimated_counts_and_dask_give_the_same(model, query, expected, change):
    query.X = change(query.X)
    cg.pp.map_query(query, model, "batch")
    oracles.assert_near(np.asarray(query.X), expected.X, 1e-5)


def test_genes_are_matched_by_name_and_the_others_counts_are_kept(model, query, expected):
    extra = query[:, :7].copy()
    extra.var_names = [f"extra{i}" for i in range(7)]
    query = ad.concat([query, extra], axis=1, merge="first")[:, ::-1].copy()
    cg.pp.map_query(query, model, "batch")
    oracles.assert_near(query[:, ALL.var_names].X, expected.X, 1e-5)
    assert (query.obsm["counts_of_other_genes"] != extra.X[:, ::-1]).nnz == 0
    assert list(query.uns["cobra_query"]["other_genes"]) == list(extra.var_names[::-1])


def test_a_few_genes_may_be_missing_but_not_many(model, query):
    with pytest.warns(UserWarning, match="lacks 15 of the reference's 300 genes"):
        few = cg.pp.map_query(query[:, 15:], model, "batch", inplace=False)
    assert np.mean(few.obs["predicted_cell_type"].astype(str) == TYPES) > 0.98
    query.var_names = query.var_names.str.upper() + "_"
    with pytest.raises(ValueError, match="lacks 300 of the 300 genes"):
        cg.pp.map_query(query, model, "batch")


def test_genes_that_an_outer_join_filled_with_zeros_count_as_missing(model, query):
    query.X = query.X.toarray() * (np.arange(300) >= 50)
    with pytest.warns(UserWarning, match="zero in every cell of a batch, as after an outer join"):
        filled = cg.pp.map_query(query, model, inplace=False)
    missing = filled.uns["cobra_query"]["missing_genes"]
    assert set(missing) <= set(ALL.var_names[:50])
    assert len(missing) >= 45  # the others are too rare to tell
    with pytest.warns(UserWarning, match=f"lacks {len(missing)} of"):
        lacking = cg.pp.map_query(query[:, query.var_names.drop(missing)], model, inplace=False)
    oracles.assert_near(filled.X, lacking.X, 1e-5)


def test_one_batch_of_a_query_may_be_the_one_that_was_filled(model, query):
    query.obs["run"], query.X = np.arange(query.n_obs) % 2, query.X.toarray()
    query.X[::2, :50] = 0
    with pytest.warns(UserWarning, match="outer join"):
        cg.pp.map_query(query, model, "run")
    assert 250 <= query.n_vars < 260
    assert query.obsm["counts_of_other_genes"][1::2].any()


def test_logarithms_without_library_sizes_are_mapped_onto_their_like(query):
    reference = REFERENCE.copy()
    for each in (reference, query):
        each.layers["counts"], each.X = each.X, each.X.log1p()
    model, logs = cg.pp.fit_reference(reference, "batch", label_key="cell_type"), query.X
    expected = model.map_batches(logs, query.obs["batch"], TYPES)
    for _ in range(2):
        cg.pp.map_query(query, model, label_key="cell_type")
        oracles.assert_near(query.X, expected, 1e-5)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_markers_of_other_types_may_be_zero_in_a_sorted_query(query):
    reference, name = REFERENCE.copy(), TYPES.iloc[0]
    query = query[name == TYPES].copy()
    for each in (reference, query):
        each.X = each.X.toarray()
        each.X[each.obs["cell_type"] == name, :50] = 0
    cg.pp.map_query(query, cg.pp.fit_reference(reference, "batch", label_key="cell_type"))
    assert query.n_vars == 300


def test_a_reference_of_chosen_genes_normalises_a_query_by_its_whole_library(query):
    reference = REFERENCE.copy()
    reference.obs["total_counts"] = np.ravel(reference.X.sum(axis=1))
    logs = oracles.log_normalize(query.X)[:, :60]
    cg.pp.map_query(query, cg.pp.fit_reference(reference[:, :60], "batch", label_key="cell_type"))
    oracles.assert_parity(query.raw.X, logs, logs)


@pytest.mark.parametrize("with_counts", [False, True])
def test_a_query_gets_the_scale_of_the_references_logarithms(query, with_counts):
    reference = REFERENCE.copy()
    if with_counts:
        reference.layers["counts"] = reference.X
    reference.X, logs = (
        np.log1p(np.expm1(oracles.log_normalize(each.X)) / 20) for each in (reference, query)
    )
    cg.pp.cobra(reference, "batch", label_key="cell_type")
    model = cg.pp.fit_reference(reference, "batch", label_key="cell_type")
    oracles.assert_near(cg.pp.map_query(query, model, inplace=False).raw.X.toarray(), logs, 1e-5)
    query.X = oracles.log_normalize(query.X)
    with pytest.raises(ValueError, match="about 10,000 a cell.*scaled to 500"):
        cg.pp.map_query(query, model)


@pytest.mark.parametrize("scale", [1, 20.3])
def test_a_reference_on_an_unknown_scale_refuses_counts(query, scale):
    reference, query.X = REFERENCE.copy(), query.X * scale
    reference.X = oracles.log_normalize(reference.X) / np.log(2)
    with pytest.raises(ValueError, match="are counts, but the model"):
        cg.pp.map_query(query, cg.pp.fit_reference(reference, "batch", label_key="cell_type"))


def test_no_slot_loses_a_gene_to_two_models_and_a_repeat(query):
    counts, query.layers["spliced"] = query.X, query.X * 2
    reference = REFERENCE.copy()
    reference.obs["total_counts"] = np.ravel(reference.X.sum(axis=1))
    results = []
    for n_genes in (80, 60, 60):
        cg.pp.map_query(query, cg.pp.fit_reference(reference[:, :n_genes], "batch", label_key="cell_type"))
        results.append(query.X)
    np.testing.assert_array_equal(*results[1:])
    order = ALL.var_names.get_indexer(query.uns["cobra_query"]["other_genes"])
    assert sorted(order) == list(range(60, 300))
    assert (query.obsm["counts_of_other_genes"] != counts[:, order]).nnz == 0
    assert (query.obsm["spliced_of_other_genes"] != 2 * counts[:, order]).nnz == 0


def test_an_unknown_label_is_named_and_an_empty_cell_is_flagged(model, query):
    query.obs["label"], query.X = TYPES.where(TYPES.iloc[0] != TYPES, "other"), query.X.toarray()
    query.X[0] = 0
    with pytest.warns(UserWarning, match="no 'other'.*only by their batch's offset"):
        cg.pp.map_query(query, model, label_key="label")
    assert query.obs["predicted_cell_type"].iloc[0] == "unknown"


@pytest.mark.parametrize("labelled", [True, False])
def test_a_type_that_the_reference_lacks_is_flagged_and_only_offset(query, labelled):
    rng, is_new = np.random.default_rng(0), np.arange(query.n_obs) < 80
    counts = query.X.toarray()
    counts[is_new] = rng.poisson(rng.permutation(counts.mean(axis=0)), (80, 300))
    query.X = counts
    cg.pp.map_query(
        query, cg.pp.fit_reference(REFERENCE, "batch", label_key="cell_type" if labelled else None)
    )
    flagged = (query.obs["predicted_cell_type"] == "unknown").to_numpy()
    assert flagged[is_new].all()
    assert flagged[~is_new].mean() < 0.02
    removed = oracles.log_normalize(counts)[is_new] - query.X[is_new]
    assert np.ptp(removed, axis=0).max() < 1e-5 < np.abs(removed).max()
    assert (
        np.linalg.norm(removed[0])
        < np.linalg.norm(query.X[is_new].mean(axis=0) - query.X[~is_new].mean(axis=0)) / 3
    )


def test_given_labels_and_covariates_steer_the_correction(query):
    model = cg.pp.fit_reference(REFERENCE, "batch", label_key="cell_type", covariates="condition")
    obs, logs = query.obs, oracles.log_normalize(query.X)
    expected = model.map_batches(logs, obs["batch"], obs["cell_type"], obs[["condition"]])
    cg.pp.map_query(query, model, "batch", label_key="cell_type", key_added="mapped")
    oracles.assert_parity(query.layers["mapped"], expected, logs)
    del query.obs["condition"]
    with pytest.raises(KeyError, match="preserves 'condition'"):
        cg.pp.map_query(query, model, "batch")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n_cells", [1, 2, 12])
def test_a_tiny_query(model, query, n_cells):
    mapped = cg.pp.map_query(query[:n_cells], model, inplace=False)
    assert np.isfinite(mapped.X).all()
    assert np.isfinite(mapped.obs["prediction_confidence"]).all()


def test_size_factors_are_not_taken_for_a_library_of_more_genes(query):
    sizes = np.ravel(REFERENCE.X.sum(axis=1)) * 1.5
    model = cg.pp.fit_reference(REFERENCE[:, :200], "batch", label_key="cell_type", size_factors=sizes)
    logs = oracles.log_normalize(query.X[:, :200])
    cg.pp.map_query(query, model)
    oracles.assert_parity(query.raw.X, logs, logs)


def test_the_only_cell_of_a_type_gets_the_mean_effect_of_the_others(model, query):
    is_kind = (TYPES.iloc[0] == TYPES).to_numpy()
    query = query[np.r_[0, np.flatnonzero(~is_kind)]].copy()
    logs = oracles.log_normalize(query.X)
    cg.pp.map_query(query, model, label_key="cell_type")
    removed = logs - query.X
    np.testing.assert_allclose(removed[0], removed[1:].mean(axis=0), atol=1e-4)


def test_a_flagged_cell_has_no_confidence(model, query):
    query.X = query.X.toarray()
    query.X[0] = 0
    cg.pp.map_query(query, model)
    assert query.obs["prediction_confidence"].iloc[0] < 0.01


def test_the_depth_of_a_shallow_batch_is_found(model):
    atlas, rng = model.model.atlas, np.random.default_rng(0)
    centres = rng.choice(atlas.profiles @ atlas.loadings, 1000, p=atlas.sizes / atlas.sizes.sum())
    noise = rng.multivariate_normal(np.zeros(len(atlas.covariance)), atlas.covariance, 1000)
    assert Placement.of(0.6 * centres + noise, 0.0, atlas).depth == pytest.approx(0.6, abs=0.05)
