"""The model file."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cobra_gpu as cg
from cobra_gpu.methods.pipeline import storage

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FOLDER = Path(__file__).parents[2] / "reference"
CELLS = pd.read_csv(FOLDER / "cobra_input.csv")
X, COVARIATES = CELLS.filter(regex=r"^g\d"), CELLS[["disease", "age"]]
KINDS = {
    "labelled": ({"reference": CELLS["batch"][0], "keep_singletons": False}, CELLS["type"]),
    "label-free": ({"n_clusters": (2, 4), "n_pcs": 3, "rng": 5}, None),
    "paper": ({"flavor": "paper", "orthogonalize": True, "n_clusters": 3}, None),
}


@pytest.fixture(scope="module", params=KINDS)
def saved(request, tmp_path_factory):
    options, types = KINDS[request.param]
    model = cg.Cobra(**options).fit(X, CELLS["batch"], types, COVARIATES)
    model.save(path := tmp_path_factory.mktemp("models") / "model")
    return model, path, (X, CELLS["batch"], types, COVARIATES)


def test_a_saved_model_has_the_same_settings_and_gives_the_same_bits(saved):
    model, path, data = saved
    loaded = cg.Cobra.load(path)
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.transform(*data), model.transform(*data))
    assert list(path.parent.iterdir()) == [path]
    with np.load(path, allow_pickle=False) as archive:
        assert all(archive[key].dtype != object for key in archive)


def test_any_array_that_is_cut_or_spoilt_is_refused(saved, tmp_path):
    arrays, path = dict(np.load(saved[1])), tmp_path / "model.npz"
    for key in [key for key in arrays if "/" in key and arrays[key].size > 1]:
        value, others = arrays[key], {name: each for name, each in arrays.items() if name != key}
        spoilt = value + {"f": np.nan, "i": -(10**6)}.get(value.dtype.kind, 1j)
        for change in ({}, {key: value[1:]}, {key: value[None, 0, ...]}, {key: spoilt}):
            np.savez(path, **others, **change)
            with pytest.raises(ValueError, match="model.npz is damaged"):
                cg.Cobra.load(path)


def test_a_failed_save_leaves_the_older_file(saved, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    (tmp_path / "model").write_text("older")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        saved[0].save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_a_truncated_foreign_or_newer_file_is_refused(saved, tmp_path):
    whole, arrays, path = saved[1].read_bytes(), dict(np.load(saved[1])), tmp_path / "model.npz"
    for write, message in [
        (lambda: path.write_bytes(whole[:-100]), "model.npz is damaged"),
        (lambda: np.savez(path, x=1), "is not a model file"),
        (lambda: np.savez(path, **arrays | {"version": 99}), "format 99"),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            cg.Cobra.load(path)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("kind", ["labelled", "label_free"])
def test_format_1_gives_the_results_that_it_gave(kind, saved_again, tmp_path):
    model = cg.Cobra.load(FOLDER / f"model_format_1{'_labelled' * (kind == 'labelled')}.npz")
    if saved_again:
        model.save(tmp_path / "model")
        model = cg.Cobra.load(tmp_path / "model")
    types = CELLS["type"].replace(CELLS["type"][0], "unknown") if kind == "labelled" else None
    expected, new = np.load(FOLDER / "model_format_1_results.npz"), "new " + CELLS["batch"].astype(str)
    np.testing.assert_allclose(
        model.transform(X, CELLS["batch"], types, COVARIATES), expected[f"{kind}_transform"], atol=1e-10
    )
    np.testing.assert_allclose(
        model.map_batches(X + 0.5, new, types, COVARIATES), expected[f"{kind}_map_batches"], atol=1e-10
    )
    assert model.orthogonalize
    assert len(model.contrasts_)
    assert kind == "labelled" or (model.history_["n_clusters"].iloc[-1], len(model.labels_)) == (3, 240)


def cells():
    obs = CELLS[["batch", "disease", "age"]].assign(type=CELLS["type"].where(CELLS.index % 2 == 0))
    return ad.AnnData(X.to_numpy(), obs=obs.rename(index=str), var=pd.DataFrame(index=X.columns))


def results(model):
    query = cells()
    transformed = model.transform(query.X, query.obs["batch"], query.obs["type"], COVARIATES)
    query.X, query.obs["batch"] = query.X + 0.5, "new " + query.obs["batch"].astype(str)
    cg.pp.map_query(query, model, "batch")
    predicted = query.obs["predicted_cell_type"].to_numpy(str)
    return {"transformed": transformed, "mapped": query.X, "predicted": predicted}


def test_format_2_gives_the_results_that_it_gave():
    """A reference with soft clusters, some labels and covariates."""
    found, expected = (
        results(cg.Cobra.load(FOLDER / "model_format_2.npz")),
        np.load(FOLDER / "model_format_2_results.npz"),
    )
    np.testing.assert_array_equal(found.pop("predicted"), expected["predicted"])
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-8)


def test_the_manual_lists_the_schema():
    page = (FOLDER.parents[1] / "docs" / "model-format.md").read_text(encoding="utf-8")
    assert [key for key in storage.SCHEMA if f"`{key.rpartition('/')[2]}`" not in page] == []
