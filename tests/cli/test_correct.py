import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest

import cobra_gpu as cg
from cobra_gpu.backend import choice
from tests import oracles
from tests.files.samples import DESIGN, assert_corrected, assert_same, counts, load, refusal, run, save

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")


def with_design(options):
    pairs = zip(DESIGN[::2], DESIGN[1::2], strict=True)
    return [*(word for pair in pairs if pair[0] not in options for word in pair), *options]


@pytest.fixture
def correct(tmp_path):
    def through_files(adata, *options):
        path = save(adata, tmp_path / "in.h5ad", convert_strings_to_categoricals=False)
        run("correct", path, tmp_path / "out.h5ad", *with_design(options), "--force")
        return load(tmp_path / "out.h5ad")

    return through_files


@pytest.mark.parametrize("keep_singletons", [True, False])
@pytest.mark.parametrize("orthogonalize", [True, False])
def test_the_options_reach_the_method(correct, orthogonalize, keep_singletons):
    adata = counts(60)
    options = [f"--{'' if orthogonalize else 'no-'}orthogonalize"]
    options += ["--no-keep-singletons"] * (not keep_singletons)
    after = correct(adata, "--covariate", "condition", "--covariate", "age", "condition", *options)
    expected = cg.pp.cobra(
        adata,
        "batch",
        label_key="cell_type",
        covariates=["condition", "age"],
        orthogonalize=orthogonalize,
        keep_singletons=keep_singletons,
        inplace=False,
    )
    oracles.assert_parity(after.X, expected, oracles.log_normalize(adata.X))
    assert after.uns["cobra"]["n_singletons"] > 0
    assert [*after.uns["cobra"]["covariates"]] == ["condition", "age"]


def test_the_papers_normalisation(correct):
    adata = counts()
    values = oracles.paper_normalize(adata.X, adata.obs["batch"])
    expected = oracles.cobra(values, adata.obs["batch"], adata.obs["cell_type"])
    oracles.assert_parity(correct(adata, "--normalize", "paper").X, expected, values)


def test_a_device_other_than_the_host(correct, tier, monkeypatch):
    monkeypatch.setattr(choice, "why_no_gpu", lambda: None)
    monkeypatch.setattr(choice, "cuda", lambda: tier)
    after = correct(counts(), "--device", "cuda")
    assert after.uns["cobra"]["device"] == tier.name
    assert_corrected(after.X, counts())


def test_counts_go_to_a_layer_only_if_they_leave_x_and_none_is_there(correct):
    adata = counts()
    added = correct(adata, "--key-added", "cobra")
    assert_corrected(added.layers["cobra"], adata)
    assert_same(added.X, adata.X)
    assert "counts" not in added.layers
    assert_same(correct(adata, "--normalize", "none").layers["counts"], adata.X)
    assert "counts" not in correct(ad.AnnData(adata.X.log1p(), adata.obs)).layers
    adata.layers["counts"] = adata.X * 2
    assert_same(correct(adata).layers["counts"], adata.X * 2)


def test_a_layer_is_read_from_a_file_without_x(correct):
    adata = counts()
    after = correct(
        ad.AnnData(obs=adata.obs, var=adata.var, layers={"umi": adata.X}),
        "--layer",
        "umi",
        "--key-added",
        "new",
    )
    assert after.X is None
    assert_corrected(after.layers["new"], adata)


@pytest.mark.parametrize("as_table", [False, True])
def test_an_embedding_is_corrected_as_given(correct, as_table):
    adata = counts()
    values = adata.X[:, :4].toarray().astype(np.float64)
    adata.obsm["pcs"] = pd.DataFrame(values, adata.obs_names, list("abcd")) if as_table else values
    after = correct(adata, "--obsm", "pcs", "--key-added", "fixed")
    expected = oracles.cobra(values, adata.obs["batch"], adata.obs["cell_type"])
    oracles.assert_parity(after.obsm["fixed"], expected, values)
    assert_same(after.obsm, adata.obsm)


@pytest.mark.parametrize("n_inputs", [1, 2])
def test_a_table_that_is_replaced_keeps_its_column_names(tmp_path, n_inputs):
    adata = counts()
    values = adata.X[:, :4].toarray().astype(np.float64)
    adata.obsm["pcs"] = pd.DataFrame(values, adata.obs_names, list("abcd"))
    parts = np.array_split(np.arange(len(adata)), n_inputs)
    inputs = [save(adata[cells].copy(), tmp_path / f"in{cells[0]}.h5ad") for cells in parts]
    run("correct", *inputs, tmp_path / "out.h5ad", *DESIGN[:4], "--obsm", "pcs")
    table = load(tmp_path / "out.h5ad").obsm["pcs"]
    assert list(table) == list("abcd")
    oracles.assert_parity(
        table.to_numpy(), oracles.cobra(values, adata.obs["batch"], adata.obs["cell_type"]), values
    )


@pytest.mark.parametrize(
    "recode",
    [
        lambda codes: codes * 10,
        lambda codes: codes / 2,
        lambda codes: np.array(["CD4/CD8", "Müller", "NA"], object)[codes],
        lambda codes: pd.array(codes.astype(str), "string"),
        lambda codes: pd.Categorical(codes, [7, 2, 0, 1]),
    ],
)
def test_labels_of_any_type_and_repeated_names(correct, recode):
    adata = counts()
    adata.obs_names, adata.var_names = ["cell"] * 90, ["gene"] * 12
    for key, name in [("batch", "batch type"), ("cell_type", "e")]:
        adata.obs[name] = recode(adata.obs[key].cat.codes.to_numpy())
    adata.obs["batch"], adata.obs["is case"] = "decoy", (adata.obs["condition"] == "case").to_numpy()
    after = correct(adata, "--batch", "batch type", "--label", "e", "--covariate", "is case")
    assert_corrected(after.X, counts(), ["condition"])


def test_labels_stored_as_bytes(tmp_path):
    path = save(counts(), tmp_path / "in.h5ad")
    with h5py.File(path, "r+") as file:
        del file["obs/batch"]
        file["obs/batch"] = np.array(counts().obs["batch"], "S")
    run("correct", path, tmp_path / "out.zarr", *DESIGN)
    assert_corrected(load(tmp_path / "out.zarr").X, counts())


def test_absent_types_singletons_empty_cells_and_a_timestamp(correct):
    adata = counts()
    adata = adata[(adata.obs["batch"] != "a") | (adata.obs["cell_type"] != "T")].copy()
    adata.obs["batch"] = ["alone", *adata.obs["batch"][1:]]
    adata.X = adata.X.toarray()
    adata.X[3], adata.X[:, 5] = 0, 0
    adata.obs["age"] = np.round(adata.obs["age"])
    adata.obs["time"] = adata.obs["age"] + 1.7e9
    assert_corrected(correct(adata, "--covariate", "time").X, adata, ["age"])


@pytest.mark.parametrize(
    ("batch", "words"),
    [(lambda obs: "one", "nothing to correct"), (lambda obs: obs["condition"], "'condition'")],
)
def test_a_warning_is_one_plain_line_even_if_quiet(correct, capsys, batch, words):
    adata = counts()
    adata.obs["batch"] = batch(adata.obs)
    correct(adata, "--covariate", "condition", "--quiet")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("warning: ")
    assert words in line


def spoiled():
    adata = counts()
    adata.obs["barcode"], adata.obs["gaps"] = adata.obs_names, adata.obs["batch"].where(np.arange(90) > 3)
    dense = adata.X.toarray()
    adata.layers.update(scaled=dense - 1, tpm=dense * 100.25, holes=dense.copy())
    adata.layers["holes"][7, 2] = np.nan
    return adata


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--batch", "gaps"], "'gaps' has a missing value for 4 of"),
        (["--covariate", "gaps"], "'gaps' has a missing value for 4 of"),
        (["--layer", "holes"], "cell 'cell7' has nan for gene 'gene2'"),
        (["--layer", "holes", "--normalize", "none"], "cell 'cell7' has nan for gene 'gene2'"),
        (["--label", "celltype"], "error: 'celltype' is not in obs. The closest: 'cell_type'"),
        (["--layer", "scale"], "The closest: 'scaled'"),
        (["--obsm", "X_pca"], "not in obsm"),
        (["--layer", "tpm", "--obsm", "X_pca"], "not both"),
        (["--covariate", "batch"], "both removed and preserved"),
        (["--batch", "barcode"], "'barcode' has 90 levels"),
        (["--layer", "scaled", "--normalize", "log"], "not counts"),
        (["--layer", "tpm"], "--normalize"),
        (["--key-added", "a/b"], "without '/'"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, capsys, options, words):
    path = save(spoiled(), tmp_path / "in.h5ad")
    assert words in refusal(capsys, tmp_path, "correct", path, tmp_path / "out.h5ad", *with_design(options))


def test_one_input_needs_a_batch_column(tmp_path, capsys):
    assert "--batch" in refusal(capsys, tmp_path, "correct", "in.h5ad", tmp_path / "out.h5ad")


@pytest.mark.filterwarnings("ignore:'condition' is unevenly")
def test_real_counts_as_in_python(tmp_path, real_path):
    path = real_path("kang_ifnb")
    run("correct", path, tmp_path / "out.h5ad", *DESIGN, "--covariate", "condition")
    cg.pp.cobra(adata := load(path), "batch", label_key="cell_type", covariates="condition")
    assert np.abs(load(tmp_path / "out.h5ad").X - adata.X).max() <= 2.0**-22 * np.log1p(1e4)


def test_the_report_is_checked_like_the_output_and_written_beside_it(tmp_path, capsys):
    command = ["correct", save(counts(), tmp_path / "in.h5ad"), tmp_path / "out.h5ad", *DESIGN, "--report"]
    (page := tmp_path / "report.html").write_text("older")
    assert f"{page} exists" in refusal(capsys, tmp_path, *command, page)
    assert "must end in .html" in refusal(capsys, tmp_path, *command, tmp_path / "out.h5ad")
    run(*command, page, "--force")
    assert "Batch correction of in.h5ad" in page.read_text()
    assert_corrected(load(tmp_path / "out.h5ad").X, counts())


@pytest.mark.parametrize(
    ("names", "options", "keywords"),
    [
        (["in.h5ad", "out.zarr"], ["--seed", 3, "--mask-var", "chosen"], {"rng": 3, "mask_var": "chosen"}),
        (
            ["in.h5ad", "out.h5ad"],
            ["--flavor", "paper", "--n-clusters", "3-4", "--n-pcs", 5],
            {"flavor": "paper", "n_clusters": (3, 4), "n_pcs": 5},
        ),
        (
            ["a.h5ad", "b.h5ad", "out.h5ad"],
            ["--use-rep", "pcs", "--n-clusters", 3],
            {"use_rep": "pcs", "n_clusters": 3},
        ),
    ],
)
def test_without_labels_as_in_python(tmp_path, names, options, keywords):
    adata, paths = counts(200, 30), [tmp_path / name for name in names]
    adata.var["chosen"], adata.obsm["pcs"] = np.arange(30) % 3 > 0, oracles.log_normalize(adata.X)[:, :6]
    adata.obs["pseudo_cell_type"] = "stale"
    for path, cells in zip(paths, np.array_split(np.arange(200), len(paths) - 1), strict=False):
        save(adata[cells].copy(), path)
    run("correct", *paths, "--batch", "batch", *options)
    after = load(paths[-1])
    cg.pp.cobra(adata, "batch", **keywords)
    assert after.obs["pseudo_cell_type"].to_dict() == adata.obs["pseudo_cell_type"].to_dict()
    assert after.uns["pseudo_cell_type"]["n_genes"] == adata.uns["pseudo_cell_type"]["n_genes"]
    oracles.assert_parity(after.X, adata.X, oracles.log_normalize(adata.layers["counts"]))


def test_without_labels_a_handful_of_repeated_cells_stays_finite(tmp_path):
    adata = counts(4, 3)[[0, 1, 2, 3, 0, 1]].copy()
    adata.obs["batch"] = list("ababba")
    run(
        "correct",
        save(adata, tmp_path / "in.h5ad"),
        tmp_path / "out.h5ad",
        "--batch",
        "batch",
        "--n-clusters",
        9,
    )
    assert np.isfinite(load(tmp_path / "out.h5ad").X).all()
