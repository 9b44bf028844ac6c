"""A fit that is kept: subsets of its cells and genes, a reference batch, and new batches."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import cobra_gpu as cg
from tests import oracles

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
GENES = ["CD4", "Müller", "NA", "a/b", "e"]
OBS = pd.DataFrame(
    {
        "batch": rng.choice(["b1", "b2", "b3"], 300),
        "type": rng.choice(["T", "CD4/CD8"], 300),
        "sex": rng.choice(["f", "m"], 300),
        "site": rng.choice(["x", "y", "z"], 300),
        "age": rng.normal(50, 10, 300),
    }
)
X = rng.normal(size=(300, 5)) + pd.factorize(OBS["batch"])[0][:, None] + OBS[["age"]].to_numpy() / 10


def metadata(obs):
    return obs["batch"], obs["type"], obs[["sex", "site", "age"]]


EXPECTED = oracles.cobra(X, *metadata(OBS))


@pytest.fixture
def model(tier):
    return cg.Cobra(device=tier).fit(X, *metadata(OBS), genes=GENES)


@pytest.fixture(scope="module")
def fitted():
    return cg.Cobra().fit(pd.DataFrame(X, columns=GENES), *metadata(OBS))


@pytest.mark.parametrize("cells", [[17], [299, 3, 3, 120]])
def test_any_subset_of_cells_and_genes(model, cells):
    batch, cell_type, covariates = metadata(OBS.iloc[cells])
    subset, expected = X[cells][:, [3, 1]], EXPECTED[cells][:, [3, 1]]
    for values, genes in [
        (subset, [3, 1]),
        (subset, ["a/b", "Müller"]),
        (pd.DataFrame(subset, columns=["a/b", "Müller"]), None),
    ]:
        result = model.transform(values, batch, cell_type, covariates.iloc[:, ::-1], genes=genes)
        oracles.assert_parity(result, expected, X)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"batch": "b9"}, ValueError, "levels of 'batch' were not fitted: 'b9'.*map_batches"),
        ({"type": "NK"}, ValueError, "levels of 'type' were not fitted: 'NK'"),
        ({"age": "old"}, ValueError, "fitted categorical covariates"),
    ],
)
def test_what_was_not_fitted_is_refused(fitted, change, error, message):
    with pytest.raises(error, match=message):
        fitted.transform(X, *metadata(OBS.assign(**change)))


def test_an_unfitted_combination_is_refused():
    model = cg.Cobra().fit(X[:6], list("aaaabb"), list("TTBBTT"))
    with pytest.raises(ValueError, match=r"combinations.*\('b', 'B'\)"):
        model.transform(X[:1], ["b"], ["B"])


@pytest.mark.parametrize(
    ("genes", "error", "message"),
    [
        (None, ValueError, "1 genes, but 5"),
        (["CD8"], KeyError, "'CD8'"),
        ([5], KeyError, "position 5"),
        ([0, 1], ValueError, "2 genes"),
    ],
)
def test_unknown_genes_are_refused(fitted, genes, error, message):
    with pytest.raises(error, match=message):
        fitted.transform(X[:, :1], *metadata(OBS), genes=genes)


def test_transform_refuses_nan_and_needs_a_fit(fitted):
    with pytest.raises(ValueError, match="NaN"):
        fitted.transform(X * np.nan, *metadata(OBS))
    with pytest.raises(ValueError, match="not been fitted"):
        cg.Cobra().transform(X, *metadata(OBS))


def test_new_batches_take_the_references_fit_of_the_biology(tier):
    old = (OBS["batch"] == "b1").to_numpy() | (np.arange(300) < 200)
    new = OBS[~old].assign(batch=lambda obs: "new " + obs["batch"])
    model = cg.Cobra(orthogonalize=True, device=tier).fit(X[old], *metadata(OBS[old]))
    before = model.transform(X[old], *metadata(OBS[old]))
    result = model.map_batches(X[~old], *metadata(new))

    Z = oracles.interact(oracles.indicators(OBS["type"]), oracles.covariate_columns(metadata(OBS)[2], 300))
    full = oracles.span(oracles.interact(oracles.indicators(new["batch"]), Z[~old]))
    expected = X[~old] - full @ (full.T @ X[~old]) + Z[~old] @ np.linalg.lstsq(Z[old], X[old], rcond=1e-10)[0]
    singletons = (full**2).sum(axis=1) > 1 - 1e-9
    expected[singletons] = X[~old][singletons]
    oracles.assert_parity(result, expected, X)
    np.testing.assert_array_equal(model.transform(X[old], *metadata(OBS[old])), before)


def test_a_type_that_the_reference_lacks_keeps_its_values():
    model = cg.Cobra().fit([[1.0], [3.0], [11.0], [13.0]], list("aabb"), list("TTTT"))
    with pytest.warns(UserWarning, match="no 'B': those 2 cells keep their values"):
        result = model.map_batches([[20.0], [22.0], [5.0], [6.0]], list("cccc"), list("TTBB"))
    np.testing.assert_allclose(result.ravel(), [6, 8, 5, 6])
    with pytest.raises(ValueError, match="use transform: 'a'"):
        model.map_batches([[1.0]], ["a"], ["T"])


def test_integer_gene_names_are_names(tmp_path):
    identifiers = np.array([3, 7157, 0, 1, 2])
    cg.Cobra().fit(X, *metadata(OBS), genes=identifiers).save(tmp_path / "model")
    result = cg.Cobra.load(tmp_path / "model").transform(X[:, :2], *metadata(OBS), genes=identifiers[:2])
    oracles.assert_parity(result, EXPECTED[:, :2], X)


def test_a_loaded_model_has_the_fits_results(tmp_path):
    adata = cg.datasets.atlas(300, 100, n_batches=2, n_types=3, density=0.5)
    values, batch, covariates = np.log1p(adata.X.toarray()), adata.obs["batch"], {"age": OBS["age"]}
    model = cg.Cobra().fit(values, batch, None, covariates)
    model.save(tmp_path / "model")
    loaded = cg.Cobra.load(tmp_path / "model")
    for name in ("contrasts_", "history_"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(model, name), check_dtype=False)
    few = loaded.transform(values[:, :3], batch, loaded.labels_, covariates, genes=[0, 1, 2])
    np.testing.assert_array_equal(few, model.transform(values, batch, None, covariates)[:, :3])


def test_a_slope_is_not_extrapolated_beyond_what_it_can_bear():
    ages = {"age": [40.0, 50.0, 60.0, 50.0, 50.01, 50.02]}
    model = cg.Cobra().fit(X[:6], list("aaabbb"), list("TTTTTT"), ages)
    np.testing.assert_array_equal(model.transform(X[:1], ["b"], ["T"], {"age": [60.0]}), X[:1])


@pytest.mark.parametrize("covariates", [[], ["sex", "age"]])
def test_a_reference_batch_stays_and_the_others_take_its_fit(tier, covariates):
    data, inside = (OBS["batch"], OBS["type"], OBS[covariates]), (OBS["batch"] == "b2").to_numpy()
    model = cg.Cobra(reference="b2", device=tier)
    result = model.fit_transform(X, *data)
    Z = oracles.interact(oracles.indicators(OBS["type"]), oracles.covariate_columns(OBS[covariates], 300))
    full = oracles.span(oracles.interact(oracles.indicators(OBS["batch"]), Z))
    expected = X - full @ (full.T @ X) + Z @ np.linalg.lstsq(Z[inside], X[inside], rcond=1e-10)[0]
    oracles.assert_parity(result, expected, X)
    np.testing.assert_array_equal(result[inside], X[inside])
    oracles.assert_parity(model.transform(X, *data), expected, X)
    oracles.assert_parity(model.map_batches(X, "new " + OBS["batch"], *data[1:]), expected, X)


def test_what_the_reference_batch_lacks_is_still_aligned():
    batch, is_case = np.repeat(["ref", "a", "b"], 4), np.array([0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1], bool)
    values = (np.repeat([0.0, 10, 20], 4) + 3 * is_case)[:, None]
    result = cg.correct(values, batch, ["T"] * 12, {"case": is_case}, reference="ref")
    np.testing.assert_allclose(result.ravel(), 3 * is_case, atol=1e-12)
    with pytest.warns(UserWarning, match="too few cells, or none, of 'B'"):
        result = cg.correct(values, batch, np.where(is_case, "B", "T"), reference="ref")
    np.testing.assert_allclose(result.ravel(), 18 * is_case, atol=1e-12)


def test_a_reference_among_several_keys():
    keys = {"donor": OBS["batch"].replace("b1", "x"), "site": OBS["site"]}
    with pytest.warns(UserWarning, match="also the effects of the other batch keys"):
        result, inside = cg.correct(X, keys, OBS["type"], reference="site=x"), OBS["site"] == "x"
    np.testing.assert_array_equal(result[inside], X[inside])
    with pytest.raises(ValueError, match="one of 'donor=x', 'site=x'"):
        cg.correct(X, keys, OBS["type"], reference="x")
    with pytest.raises(KeyError, match="not a batch. Try .*'b2'"):
        cg.correct(X, keys, OBS["type"], reference="B2")


@pytest.mark.parametrize("method", ["transform", "map_batches"])
def test_counts_are_refused_by_a_model_of_logarithms(fitted, method):
    with pytest.raises(ValueError, match="are counts, but the model"):
        getattr(fitted, method)(
            np.random.default_rng(0).poisson(1, X.shape), *metadata(OBS.assign(batch="new"))
        )


def test_scikit_learn_can_clone_it():
    model = clone(cg.Cobra(n_clusters=(2, 5), rng=3).set_params(flavor="paper"))
    assert repr(model) == "Cobra(flavor='paper', n_clusters=(2, 5), rng=3)"
    with pytest.raises(ValueError, match="no parameter 'flavour'"):
        model.set_params(flavour="paper")


def test_new_batches_lose_the_named_genes_that_were_not_fitted(fitted):
    values, new = pd.DataFrame(X, columns=GENES), metadata(OBS.assign(batch="new"))
    with pytest.warns(UserWarning, match="1 genes were not fitted.*'XIST'"):
        result = fitted.map_batches(values.assign(XIST=1.5).iloc[:, ::-1], *new)
    np.testing.assert_allclose(result[:, ::-1], fitted.map_batches(values, *new))


def test_a_covariate_is_read_as_the_kind_that_was_fitted():
    columns = pd.DataFrame(
        {"age": OBS["age"].round(1).astype(str), "dose": pd.Categorical(np.arange(300) % 3)}
    )
    model = cg.Cobra().fit(X, OBS["batch"], OBS["type"], columns)
    few = model.transform(X[:5], OBS["batch"][:5], OBS["type"][:5], columns[:5].astype({"dose": int}))
    np.testing.assert_array_equal(few, model.transform(X, OBS["batch"], OBS["type"], columns)[:5])


def test_no_batch_is_moved_onto_a_single_cell_of_the_reference():
    values, batch = [[100.0], [1.0], [3.0], [11.0], [13.0]], ["ref", "a", "a", "b", "b"]
    with pytest.warns(UserWarning, match="too few cells, or none, of 'T'"):
        result = cg.correct(values, batch, ["T"] * 5, reference="ref").ravel()
    assert result[0] == 100
    np.testing.assert_allclose(result[1:3], result[3:])
    assert result[1:].max() < 50
