"""A fit that is kept: subsets, new batches, and the file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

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
    model = cg.Cobra(device=tier).fit(X[old], *metadata(OBS[old]))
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


def test_a_saved_model_gives_the_same_bits(model, tier, tmp_path):
    model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    loaded = cg.Cobra.load(tmp_path / "model", device=tier)
    result = loaded.transform(X[:, 1:2], *metadata(OBS), genes=["Müller"])
    np.testing.assert_array_equal(result, model.transform(X, *metadata(OBS))[:, 1:2])
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        assert all(archive[key].dtype != object for key in archive)


def test_a_failed_save_leaves_the_older_file(fitted, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    (tmp_path / "model").write_text("older")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        fitted.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_a_truncated_foreign_or_newer_file_is_refused(fitted, tmp_path):
    fitted.save(path := tmp_path / "model.npz")
    whole, arrays = path.read_bytes(), dict(np.load(path))
    for write, message in [
        (lambda: path.write_bytes(whole[:-100]), "model.npz is not a whole model"),
        (lambda: np.savez(path, x=1), "model.npz is not a whole model"),
        (lambda: np.savez(path, **arrays | {"version": 99}), "format 99"),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            cg.Cobra.load(path)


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


def test_a_model_in_format_1_still_opens():
    """The file is never rewritten: it is ``Cobra(n_clusters=3).fit`` of these arguments, saved by release 0.1.0."""
    folder = Path(__file__).parents[2] / "reference"
    cells, model = pd.read_csv(folder / "cobra_input.csv"), cg.Cobra.load(folder / "model_format_1.npz")
    values, covariates = cells.filter(regex=r"^g\d"), cells[["disease", "age"]]
    expected = oracles.cobra(values, cells["batch"], model.labels_, covariates)
    oracles.assert_parity(model.transform(values, cells["batch"], None, covariates), expected, values)
    assert len(model.contrasts_)
    assert model.history_["n_clusters"].iloc[-1] == 3
