import shutil
import tracemalloc
from collections import namedtuple

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

from cobra_gpu.backend import cpu
from cobra_gpu.files import lazy, writing
from cobra_gpu.matrices import transposed
from tests.files.samples import DESIGN, assert_corrected, assert_same, counts, load, refusal, run, save


def everything():
    adata, rng = counts(), np.random.default_rng(1)
    adata.raw = counts(n_genes=20)
    adata.obs["Müller's note"] = [f"é{i}" for i in range(90)]
    adata.obs["doublet"] = pd.array([True, None, False] * 30, "boolean")
    adata.obs["stage"] = pd.Categorical(["late", None, "early"] * 30, ["early", "late", "x"], ordered=True)
    adata.var["length"] = np.arange(12, dtype=np.uint16)
    adata.layers["spliced"] = adata.X.tocsc().astype(np.int16)
    adata.layers["dense"] = rng.normal(size=adata.shape)
    adata.layers["nothing"] = scipy.sparse.csr_matrix(adata.shape)
    adata.obsm["X_pca"] = rng.normal(size=(90, 5)).astype(np.float32)
    adata.obsm["table"] = adata.obs[["age", "batch"]]
    adata.obsp["distances"] = scipy.sparse.random(90, 90, 0.05, "csr", random_state=0)
    adata.varm["PCs"], adata.varp["similar"] = rng.normal(size=(12, 2, 3)), np.eye(12, dtype=bool)
    adata.uns = {
        "nested": {"text": "naïve", "none": None, "flag": True, "n": 3, "colors": ["#fff", "#000"]},
        "ranks": np.rec.fromarrays([[1.0, 2.0], [3, 4]], names="T,B"),
        "empty": np.zeros((0, 3)),
    }
    return adata


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    paths = [save(everything(), tmp_path_factory.mktemp("inputs") / name) for name in ("in.h5ad", "in.zarr")]
    return {path.suffix: (path, load(path)) for path in paths}


@pytest.mark.parametrize(
    ("source", "target", "options"),
    [
        (".h5ad", ".h5ad", []),
        (".h5ad", ".zarr", []),
        (".zarr", ".h5ad", ["--compress"]),
        (".zarr", ".zarr", []),
    ],
)
def test_everything_else_is_carried_over(tmp_path, inputs, source, target, options):
    path, before = inputs[source]
    run("correct", path, out := tmp_path / f"out{target}", *DESIGN, *options)
    after = load(out)
    assert_corrected(after.X, before)
    assert_same(after.layers["counts"], before.X)
    for name in ("obs", "var", "layers", "obsm", "obsp", "varm", "varp", "uns"):
        assert_same(getattr(after, name), getattr(before, name))
    assert_same(after.raw.X, before.raw.X)
    assert_same(after.raw.var, before.raw.var)
    assert set(tmp_path.iterdir()) == {out}


def test_compressed_input_is_carried_over_compressed_and_the_result_only_on_request(tmp_path):
    path = save(counts(), tmp_path / "in.h5ad", compression="lzf")
    for name, options, expected in [("plain.h5ad", [], None), ("packed.h5ad", ["--compress"], "gzip")]:
        run("correct", path, tmp_path / name, *DESIGN, *options)
        with h5py.File(tmp_path / name) as file:
            assert (file["layers/counts/data"].compression, file["X"].compression) == ("lzf", expected)
            assert_corrected(file["X"][:], counts())


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_store_keeps_its_format(tmp_path, version):
    with ad.settings.override(allow_write_nullable_strings=True):
        ad.io.write_elem(zarr.open_group(tmp_path / "in.zarr", zarr_format=version), "/", counts())
    run("correct", tmp_path / "in.zarr", tmp_path / "out.zarr", *DESIGN, "--compress")
    assert zarr.open_consolidated(tmp_path / "out.zarr").metadata.zarr_format == version
    assert_corrected(load(tmp_path / "out.zarr").X, counts())


def test_the_output_does_not_depend_on_files_that_the_input_links_to(tmp_path):
    other, path = (save(counts(), tmp_path / name) for name in ("other.h5ad", "in.h5ad"))
    with h5py.File(path, "r+") as file:
        del file["X"]
        file["X"] = h5py.ExternalLink(other.name, "X")
    run("correct", path, tmp_path / "out.h5ad", *DESIGN)
    other.unlink()
    assert_same(load(tmp_path / "out.h5ad").layers["counts"], counts().X)


@pytest.mark.parametrize("names", [["in.h5ad", "out.zarr"], ["a.h5ad", "b.h5ad", "out.h5ad"]])
def test_no_matrix_is_ever_whole_in_memory(tmp_path, monkeypatch, names):
    monkeypatch.setattr(type(cpu()), "block_values", lambda self, resident: 1 << 16)
    for module, name in [
        (transposed, "RUN"),
        (lazy, "CHUNK"),
        (writing, "CHUNK"),
        (writing, "PIECE"),
    ]:
        monkeypatch.setattr(module, name, 1 << 16)
    paths, peaks = [tmp_path / name for name in names], []
    for n_cells in (4, 2000):  # the first run pays for the imports
        adata = counts(n_cells, 1000)
        adata.raw, adata.layers["dense"] = adata, adata.X.toarray()
        adata.X = adata.X.tocsc()
        for path in paths[:-1]:
            save(adata, path)
        tracemalloc.start()
        run("correct", *paths, *DESIGN, "--force")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[-1] < adata.layers["dense"].nbytes * 0.75


def test_a_result_that_the_disk_cannot_hold_is_refused_at_once(tmp_path, capsys, monkeypatch):
    adata = counts()
    adata.X.data[0] = np.nan  # which any pass would complain of
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(90 * 12 * 4 - 1))
    line = refusal(
        capsys, tmp_path, "correct", save(adata, tmp_path / "in.h5ad"), tmp_path / "out.zarr", *DESIGN
    )
    assert "out.zarr would take" in line
    assert "cobra-gpu pca" in line
