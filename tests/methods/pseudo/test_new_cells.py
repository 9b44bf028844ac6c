"""`correct` and `Cobra` without cell types."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import cobra_gpu as cg

BATCH, TYPES = np.arange(600) % 4, np.arange(600) % 3
rng = np.random.default_rng(0)
X = rng.normal(size=(600, 40)) + 2 * rng.normal(size=(3, 40))[TYPES] + 0.5 * rng.normal(size=(4, 40))[BATCH]


def assert_like(found, labelled, flavor):
    """Hard clusters find the labelled result exactly. Soft ones differ by its own sampling error, under 0.25 here."""
    assert np.sqrt(np.mean((found - labelled) ** 2)) < (0.25 if flavor == "default" else 1e-10)


@pytest.mark.parametrize("flavor", ["default", "paper"])
def test_correct_finds_the_labelled_correction(tier, flavor):
    found = cg.correct(tier.asarray(X[:240]), BATCH[:240], flavor=flavor, device=tier)
    assert_like(tier.to_host(found), cg.correct(X[:240], BATCH[:240], TYPES[:240]), flavor)


@pytest.mark.parametrize("flavor", ["default", "paper"])
def test_a_saved_fit_assigns_new_cells(tmp_path, flavor):
    covariates = {"sex": np.arange(600) % 5 < 2, "age": np.cos(np.arange(600))}
    old, new = ({name: values[part] for name, values in covariates.items()} for part in np.s_[:400, :399:-1])
    cg.Cobra(flavor=flavor).fit(X[:400], BATCH[:400], None, old).save(tmp_path / "fit")
    labelled = cg.Cobra().fit(X[:400], BATCH[:400], TYPES[:400], old)
    assert_like(
        cg.Cobra.load(tmp_path / "fit").transform(X[:399:-1], BATCH[:399:-1], None, new),
        labelled.transform(X[:399:-1], BATCH[:399:-1], TYPES[:399:-1], new),
        flavor,
    )


@pytest.mark.parametrize("flavor", ["default", "paper"])
def test_transform_repeats_the_fit(flavor):
    adata = cg.datasets.trajectory(400, 100)
    data, model = (adata.X.log1p(), adata.obs["batch"]), cg.Cobra(flavor=flavor)
    np.testing.assert_array_equal(model.fit_transform(*data), model.transform(*data))


def test_a_new_cell_gets_a_type_that_its_batch_has():
    fitted = (BATCH != 0) | (TYPES != 0)
    assert np.isfinite(cg.Cobra().fit(X[fitted], BATCH[fitted]).transform(X[~fitted], BATCH[~fitted])).all()


def test_genes_in_another_order_or_only_some():
    model = cg.Cobra().fit(X, BATCH)
    expected = model.transform(X, BATCH)
    np.testing.assert_array_equal(
        model.transform(X[:, ::-1], BATCH, genes=np.arange(40)[::-1]), expected[:, ::-1]
    )
    np.testing.assert_array_equal(
        model.transform(X[:, [7]], BATCH, model.labels_, genes=[7]), expected[:, [7]]
    )
    with pytest.raises(ValueError, match="lacks 39 of the genes"):
        model.transform(X[:, [7]], BATCH, genes=[7])


@pytest.mark.parametrize("flavor", ["default", "paper"])
def test_new_batches(tier, flavor):
    old, new = BATCH < 3, (BATCH == 3) & (TYPES > 0)
    model, labelled = (
        cg.Cobra(flavor=flavor, device=tier).fit(X[old], BATCH[old]),
        cg.Cobra().fit(X[old], BATCH[old], TYPES[old]),
    )
    expected = labelled.map_batches(X[new], BATCH[new], TYPES[new])
    assert_like(model.map_batches(X[new], BATCH[new]), expected, flavor)
    with pytest.raises(ValueError, match="not fitted: '3'.*map_batches"):
        model.transform(X[new], BATCH[new])
    with pytest.raises(ValueError, match="fitted with cell types"):
        labelled.transform(X[old], BATCH[old])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("flavor", ["default", "paper"])
@pytest.mark.parametrize("n_clusters", [None, 50])
@pytest.mark.parametrize(
    "values",
    [X[:1], X[:2], X[:5], X[:60, :1], np.zeros((30, 4)), np.full((30, 4), 0.1), X[np.arange(60) % 3]],
    ids=["one cell", "two cells", "five cells", "one gene", "zeros", "constant", "duplicates"],
)
def test_little_to_cluster(values, flavor, n_clusters):
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        result = cg.correct(
            values, np.arange(len(values)) % 2, flavor=flavor, n_clusters=n_clusters, keep_singletons=False
        )
    np.testing.assert_allclose(result.mean(axis=0), values.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_unit_does_not_matter(scale):
    assert adjusted_rand_score(TYPES, cg.Cobra().fit((X + 100) * scale, BATCH).labels_) == 1


@pytest.mark.parametrize("cell", [0, 20_999])
def test_nan_is_named_within_and_beyond_the_sample(cell):
    values = np.tile(X, (35, 1))
    values[cell, 3] = np.nan
    with pytest.raises(ValueError, match=f"cell {cell} has nan for gene 3"):
        cg.correct(values, np.tile(BATCH, 35))
