from unittest.mock import Mock

import anndata as ad
import numpy as np
import pytest

import cobra_gpu as cg
from cobra_gpu.pp import _fitting
from tests.files.samples import DESIGN, assert_same, load, refusal, run, save
from tests.oracles import assert_near

pytestmark = pytest.mark.filterwarnings("ignore:The query lacks")


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    """The reference, the query, and the folder with the reference's model."""
    folder = tmp_path_factory.mktemp("atlas")
    adata = cg.datasets.atlas(1200, 150, n_batches=4, n_types=4, density=0.5)
    is_query = (adata.obs["batch"] == adata.obs["batch"].cat.categories[-1]).to_numpy()
    is_novel = (adata.obs["cell_type"] == adata.obs["cell_type"].cat.categories[0]).to_numpy()
    reference = adata[~is_query & ~is_novel].copy()
    run(
        "correct",
        save(reference, folder / "in.h5ad"),
        folder / "out.h5ad",
        *DESIGN,
        "--save-model",
        folder / "m.npz",
    )
    return reference, adata[is_query].copy(), folder


@pytest.mark.parametrize(("suffix", "dense"), [(".h5ad", False), (".zarr", True)])
def test_a_query_with_other_genes_in_another_order_is_mapped_as_in_python(tmp_path, atlas, suffix, dense):
    reference, query, folder = atlas
    query = query[:, ::-1].copy()
    query.var_names = [f"other{i}" if i % 50 == 7 else name for i, name in enumerate(query.var_names)]
    query.X = query.X.toarray() if dense else query.X
    run(
        "map",
        save(query, tmp_path / "in.h5ad"),
        out := tmp_path / f"out{suffix}",
        "--model",
        folder / "m.npz",
    )
    after = load(out)
    cg.pp.map_query(query, cg.pp.fit_reference(reference, "batch", label_key="cell_type"))
    assert_near(after.X, query.X, 1e-5)
    assert list(after.var_names) == list(query.var_names)
    assert_same(after.layers["counts"], query.layers["counts"])
    assert_same(after.obsm["counts_of_other_genes"], query.obsm["counts_of_other_genes"])
    predicted, truth = (after.obs[key].astype(str) for key in ("predicted_cell_type", "cell_type"))
    assert np.mean(predicted == truth.where(truth.isin(reference.obs["cell_type"]), "unknown")) > 0.9


def test_the_model_is_of_the_matrix_that_was_corrected_so_counts_cannot_meet_other_logarithms(
    tmp_path, capsys, atlas
):
    reference, query, _ = atlas
    logs = ad.AnnData(reference.X.log1p(), reference.obs, reference.var, layers={"counts": reference.X})
    model = tmp_path / "model"
    run("correct", save(logs, tmp_path / "in.h5ad"), tmp_path / "out.h5ad", *DESIGN, "--save-model", model)
    path = save(query, tmp_path / "query.h5ad")
    assert "counts" in refusal(capsys, tmp_path, "map", path, tmp_path / "mapped.h5ad", "--model", model)


@pytest.mark.filterwarnings("ignore:.*clusters of one batch")
@pytest.mark.parametrize("options", [DESIGN, ["--batch", "batch", "--no-keep-raw"]])
def test_the_result_and_the_model_come_from_one_fit(tmp_path, monkeypatch, atlas, options):
    reference, query, folder = atlas
    monkeypatch.setattr(_fitting, "fit", fit := Mock(wraps=_fitting.fit))
    run("correct", folder / "in.h5ad", tmp_path / "out.h5ad", *options, "--save-model", tmp_path / "m.npz")
    assert fit.call_count == 1
    expected = cg.pp.fit_reference(reference, "batch", label_key="cell_type" if options == DESIGN else None)
    models = cg.Cobra.load(tmp_path / "m.npz"), expected
    assert_near(*(cg.pp.map_query(query, model, inplace=False).X for model in models), 1e-5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("correct in.h5ad new.h5ad --batch batch --save-model m.npz", "m.npz exists"),
        ("correct in.h5ad new.h5ad --batch batch --save-model in.h5ad --force", "the input"),
        ("correct in.h5ad new.h5ad --batch batch --save-model new.h5ad", "another output"),
        ("correct in.h5ad new.h5ad --batch batch --save-model new.npz --use-rep X_pca", "no such embedding"),
        ("map in.h5ad new.h5ad --model in.h5ad", "in.h5ad"),
        ("map in.h5ad new.h5ad --model absent.npz", "absent.npz"),
    ],
)
def test_refusals(capsys, monkeypatch, atlas, line, words):
    monkeypatch.chdir(atlas[2])
    assert words in refusal(capsys, atlas[2], *line.split())
