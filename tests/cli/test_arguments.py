import inspect
import re
import shutil

import anndata as ad
import h5py
import numpy as np
import pytest
import scipy.io

import cobra_gpu as cg
from cobra_gpu.cli import _parser, main
from cobra_gpu.cli.messages import with_flags
from tests.files.samples import DESIGN, assert_same, counts, refusal, run, save

CALLS = {
    "correct": ("pp", "cobra", []),
    "pca": ("pp", "corrected_pca", []),
    "scpls": ("pp", "scpls", ["--controls", "ERCC-"]),
    "map": ("pp", "map_query", ["--model", "file"]),
    "counts": ("pp", "corrected_counts", []),
    "de": ("tl", "differential_expression", ["--groupby", "type"]),
}


def keywords(command):
    return _parser().parse_args([command, "in", "out", *CALLS[command][2]]).keywords


@pytest.mark.parametrize("command", CALLS)
def test_the_options_are_the_python_keywords(command):
    module, name, _ = CALLS[command]
    parameters = set(inspect.signature(getattr(getattr(cg, module), name)).parameters)
    python_only = {"adata", "query", "model", "inplace"} | ({"key_added"} if command == "de" else set())
    assert {option.dest for option in keywords(command)} == parameters - python_only


@pytest.mark.parametrize(
    ("batches", "key"), [(["batch"], "batch"), (["batch", "condition"], ["batch", "condition"])]
)
def test_only_the_options_that_were_given_are_passed_on(tmp_path, monkeypatch, batches, key):
    calls = []
    monkeypatch.setattr(cg.pp, "cobra", lambda adata, **options: calls.append(options))
    flags = [word for name in batches for word in ("--batch", name)]
    run("correct", save(counts(), tmp_path / "in.h5ad"), tmp_path / "out.h5ad", *flags, "--seed", 0)
    assert calls == [{"batch_key": key, "rng": 0}]


@pytest.mark.parametrize(
    "line",
    [
        "correct a b --label x --label y",
        "pca a b --seed 0 --seed=0",
        "scpls a b --controls x --layer p --lay q",
        "correct a b --report a.html --report b.html",
        "demo --cells 10000 --cells 5",
        "correct a b --orthogonalize --no-orthogonalize",
    ],
)
def test_a_second_value_is_refused(capsys, line):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert re.search("given twice|not allowed with", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("python", "flags"),
    [
        ("Set normalize='log' or normalize=\"none\".", "Set --normalize log or --normalize none."),
        ("Pass orthogonalize=False, or orthogonalize=True.", "Pass --no-orthogonalize, or --orthogonalize."),
        (
            "n_clusters must be 2 (see label_key=), with rng=3.",
            "--n-clusters must be 2 (see --label), with --seed 3.",
        ),
        ("With keep_singletons=True or label_key=None", "With no --no-keep-singletons or no --label"),
        ("A type's layer='my counts' isn't use_rep.", "A type's --layer 'my counts' isn't --use-rep."),
        ("'n_pcs' is not in obs of /data/n_pcs or n_pcs.h5ad, a layer. chunk_size=3", None),
    ],
)
def test_messages_name_flags_and_leave_the_users_names(python, flags):
    assert with_flags(python, keywords("correct")) == (flags or python)


def test_a_forgotten_output_is_not_offered_up(tmp_path, capsys):
    paths = [save(counts(), tmp_path / f"{name}.h5ad") for name in "abc"]
    line = refusal(capsys, tmp_path, "correct", *paths)
    assert "last name is the output" in line
    assert "--force" not in line


def as_10x_h5(adata, path):
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"matrix/{name}"] = getattr(adata.X, name)
        file["matrix/shape"], file["matrix/barcodes"] = adata.shape[::-1], np.array(adata.obs_names, "S")
        for name, values in {"id": adata.var_names, "name": adata.var_names}.items():
            file[f"matrix/features/{name}"] = np.array(values, "S")
        for name, value in {"feature_type": b"Gene Expression", "genome": b"GRCh38"}.items():
            file[f"matrix/features/{name}"] = np.array([value] * adata.n_vars)


def as_10x_folder(adata, path):
    path.mkdir()
    scipy.io.mmwrite(path / "matrix.mtx", adata.X.T)
    (path / "barcodes.tsv").write_text("\n".join(adata.obs_names))
    (path / "genes.tsv").write_text("\n".join(f"{name}\t{name}" for name in adata.var_names))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("filtered.h5", as_10x_h5),
        ("filtered", as_10x_folder),
        ("umi.mtx", lambda adata, path: scipy.io.mmwrite(path, adata.X.T)),
        (
            "a.zarr.zip",
            lambda adata, path: shutil.make_archive("a.zarr", "zip", save(adata, path.with_suffix(""))),
        ),
    ],
)
def test_another_format_gets_a_line_that_converts_it(tmp_path, capsys, monkeypatch, name, write):
    monkeypatch.chdir(tmp_path)
    write(counts(), tmp_path / name)
    line = refusal(capsys, tmp_path, "correct", name, "out.h5ad", *DESIGN)
    exec(re.search('python -c "(.*)"', line)[1], {})
    converted = ad.read_zarr("converted.zarr") if "zip" in name else ad.read_h5ad("converted.h5ad")
    assert_same(converted.X, counts().X)


def test_a_mudata_is_told_apart(tmp_path, capsys):
    with h5py.File(path := save(counts(), tmp_path / "in.h5mu"), "a") as file:
        file.create_group("mod/rna")
    assert "mudata.read_h5mu(" in refusal(capsys, tmp_path, "correct", path, tmp_path / "out.h5ad", *DESIGN)
