import pytest

import cobra_gpu as cg
from cobra_gpu.files import lazy
from tests.files.samples import DESIGN, assert_same, counts, load, refusal, run, save


@pytest.mark.parametrize(
    ("suffix", "options", "keywords"),
    [
        (
            ".h5ad",
            [*DESIGN, "--covariate", "condition"],
            {"label_key": "cell_type", "covariates": "condition"},
        ),
        (".zarr", ["--batch", "batch", "--seed", 3, "--compress"], {"rng": 3}),
    ],
)
def test_the_integers_are_those_of_python(tmp_path, monkeypatch, suffix, options, keywords):
    monkeypatch.setattr(lazy, "CHUNK", 1000)
    adata = counts(300, 30)
    run("counts", save(adata, tmp_path / "in.h5ad"), out := tmp_path / f"out{suffix}", *options)
    after, expected = load(out), cg.pp.corrected_counts(adata, "batch", **keywords, inplace=False)
    assert (expected != adata.X).nnz
    assert_same(result := after.layers["corrected_counts"], expected)
    assert result.indptr.dtype == result.indices.dtype
    assert_same(after.X, adata.X)


def test_it_reads_the_counts_of_a_corrected_file_and_refuses_logarithms(tmp_path, capsys):
    run("correct", save(adata := counts(), tmp_path / "in.h5ad"), tmp_path / "one.h5ad", *DESIGN)
    run("counts", tmp_path / "one.h5ad", tmp_path / "two.h5ad", *DESIGN, "--key-added", "new")
    expected = cg.pp.corrected_counts(adata, "batch", label_key="cell_type", inplace=False)
    assert_same(load(tmp_path / "two.h5ad").layers["new"], expected)
    adata.X = adata.X.log1p()
    assert "counts" in refusal(
        capsys, tmp_path, "counts", save(adata, tmp_path / "in.h5ad"), tmp_path / "o.h5ad", *DESIGN
    )
