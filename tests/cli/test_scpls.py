import os

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cobra_gpu as cg
from cobra_gpu.cli import main
from tests.oracles import assert_near
from tests.pp.scpls_cases import CYCLE, SPIKE_INS, counts


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts().write_h5ad("in.h5ad")


def run(line):
    return main(line.split())


def test_the_chain_is_that_of_python(tmp_path):
    (tmp_path / "cycle.csv").write_text("".join(f'"{name}"\r\n' for name in CYCLE), encoding="utf-8-sig")
    assert run("scpls in.h5ad one.zarr --controls ERCC- --size-factors size") == 0
    assert run("scpls one.zarr two.h5ad --controls-file cycle.csv --result-key cycle") == 0
    assert run("correct two.h5ad three.h5ad --batch batch --label cell_type") == 0
    expected, result = counts(), ad.read_h5ad("three.h5ad")
    cg.pp.scpls(expected, "ERCC-", size_factors="size")
    cg.pp.scpls(expected, CYCLE, result_key="cycle")
    cg.pp.cobra(expected, "batch", label_key="cell_type")
    assert_near(result.X, expected.X, 1e-5)
    assert (result.layers["counts"] != counts().X).nnz == 0
    pd.testing.assert_frame_equal(result.var, expected.var, check_index_type=False, check_categorical=False)
    for key in ("scpls", "cycle"):
        assert_near(result.obsm[f"X_{key}_confounders"], expected.obsm[f"X_{key}_confounders"], 1e-5)
        assert_near(result.varm[f"{key}_factors"], expected.varm[f"{key}_factors"], 1e-5)
        np.testing.assert_allclose(result.uns[key]["bic"]["bic"], expected.uns[key]["bic"]["bic"])


def test_cycle_genes_alone_get_pythons_defaults_and_a_second_run_starts_again():
    line = f"--controls {' '.join(CYCLE)}"
    assert run(f"scpls in.h5ad one.h5ad {line}") == run(f"scpls one.h5ad two.h5ad {line}") == 0
    cg.pp.scpls(expected := counts(), CYCLE)
    result = ad.read_h5ad("two.h5ad")
    assert_near(result.X, expected.X, 1e-5)
    assert abs(result.raw.X - expected.raw.X).max() < 1e-6


@pytest.mark.parametrize("controls", ["is_ercc", " ".join(SPIKE_INS), ",".join(SPIKE_INS)])
def test_options_reach_the_fit(controls):
    assert (
        run(f"scpls in.h5ad out.h5ad --controls {controls} --n-confounders 2 --method pca --key-added new")
        == 0
    )
    expected = cg.pp.scpls(counts(), "ERCC-", n_confounders=2, method="pca", inplace=False)
    assert_near(ad.read_h5ad("out.h5ad").layers["new"], expected, 1e-5)


@pytest.mark.parametrize(("output", "read"), [("out.h5ad", ad.read_h5ad), ("out.zarr", ad.read_zarr)])
def test_no_factors_can_be_written(output, read):
    assert run(f"scpls in.h5ad {output} --controls ERCC- --n-confounders 0 --n-factors 0 --compress") == 0
    assert_near(read(output).X, np.log10(counts().X.toarray() + 1), 1e-6)


def test_missing_controls_are_reported(capsys):
    assert run(f"scpls in.h5ad out.h5ad --controls {' '.join(SPIKE_INS)} Nope") == 0
    assert "warning: 1 of the controls are not in the data: 'Nope'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out.h5ad --controls SIRV", "No controls were found"),
        ("out.h5ad --controls ERCC- --n-confounders 13", "can carry at most 12"),
        ("out.h5ad --controls ERCC- --n-factors -1", "must be a whole number of at least 0"),
        ("out.h5ad --controls ERCC- --size-factors sise", "The closest: 'size'"),
        ("out.h5ad --controls-file absent.txt", "absent.txt"),
        ("out.h5ad --controls-file in.h5ad", "in.h5ad is not a text file"),
        (f"out.h5ad --controls-file {os.devnull}", f"{os.devnull} is empty"),
        ("in.h5ad --controls ERCC- --force", "in.h5ad"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(tmp_path, capsys, arguments, message):
    assert run(f"scpls in.h5ad {arguments} --quiet") == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["in.h5ad"]
