"""The defaults that guard users' data hold from file to file, where every matrix is lazy."""

import re

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import cobra_gpu as cg
from tests import oracles
from tests.files.samples import DESIGN, assert_corrected, assert_same, counts, load, refusal, run, save


@pytest.fixture
def correct(tmp_path):
    def through_files(adata, *options, design=DESIGN):
        run("correct", save(adata, tmp_path / "in.h5ad"), tmp_path / "out.h5ad", *design, *options, "--force")
        return load(tmp_path / "out.h5ad")

    return through_files


@pytest.fixture
def refused(tmp_path, capsys):
    def line(adata, *options):
        path = save(adata, tmp_path / "in.h5ad")
        return refusal(capsys, tmp_path, "correct", path, tmp_path / "new.h5ad", *DESIGN, *options)

    return line


def test_scanpys_markers_are_those_of_the_uncorrected_values(correct):
    after, plain = correct(counts()), counts()
    plain.X = oracles.log_normalize(plain.X)
    assert after.raw.X.nnz == counts().X.nnz
    for adata in (after, plain):
        sc.tl.rank_genes_groups(adata, "cell_type", method="t-test", pts=True)
    tables = [sc.get.rank_genes_groups_df(adata, None) for adata in (after, plain)]
    pd.testing.assert_frame_equal(*tables, check_dtype=False, atol=1e-4)
    assert correct(counts(), "--no-keep-raw").raw is None


def test_the_only_counts_are_not_replaced(refused):
    adata = counts()
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    assert "--key-added" in refused(adata, "--layer", "counts")


@pytest.mark.parametrize("logarithms", [False, True])
def test_a_second_run_gives_what_a_first_would(correct, logarithms):
    adata = counts()
    adata.X = oracles.log_normalize(adata.X) if logarithms else adata.X
    again = correct(correct(adata), "--covariate", "condition")
    assert_corrected(again.X, counts(), ["condition"])
    assert_same(again.raw.X, correct(adata).raw.X)


def test_corrected_files_are_not_stacked_and_corrected_again(tmp_path, capsys, correct):
    paths = [save(correct(counts(seed=seed)), tmp_path / f"{seed}.h5ad") for seed in range(2)]
    command = ["correct", *paths, tmp_path / "both.h5ad", *DESIGN]
    assert "corrected already" in refusal(capsys, tmp_path, *command)
    run(*command, "--layer", "counts", "--key-added", "again")
    both = ad.concat([counts(seed=seed) for seed in range(2)], index_unique="-")
    assert_corrected(load(tmp_path / "both.h5ad").layers["again"], both)


def test_a_stale_log_record_and_rounding_noise_do_not_hide_counts(correct, refused):
    adata = counts()
    adata.uns["log1p"] = {"base": None}
    adata.X.data[:3] = adata.X.data[:3] + 1e-4
    np.testing.assert_allclose(correct(adata).X, correct(counts()).X, atol=1e-3)
    adata.X = adata.X * 100.37
    assert "--normalize log" in refused(adata)


def test_library_sizes_come_from_all_genes_or_from_the_user(correct):
    whole = counts(n_genes=40)
    whole.obs["size"] = np.asarray(whole.X.sum(axis=1)).ravel()
    expected, part = correct(whole).X[:, :5], whole[:, :5].copy()
    np.testing.assert_allclose(correct(part, "--size-factors", "size").X, expected, atol=1e-5)
    part.obs["total_counts"] = part.obs["size"]
    np.testing.assert_allclose(correct(part).X, expected, atol=1e-5)


def test_genes_that_one_batch_lacks_and_labels_that_it_spells_otherwise_are_named(correct, capsys):
    adata = counts(600, 60)
    in_b = (adata.obs["batch"] == "b").to_numpy()
    adata.X = (adata.X.toarray() + 2) * ~(in_b[:, None] & (np.arange(60) < 25))
    correct(adata, "--quiet")
    assert re.search("warning: .*'b'.*join", capsys.readouterr().err)
    adata = counts(600, 60)
    adata.obs["cell_type"] = np.where(in_b, adata.obs["cell_type"].str.lower(), adata.obs["cell_type"])
    correct(adata, "--quiet")
    assert "'nk'" in capsys.readouterr().err


def test_numbers_stored_as_text_are_a_slope(correct):
    adata = counts()
    adata.obs["text"] = adata.obs["age"].astype(str)
    assert_corrected(correct(adata, "--covariate", "text").X, adata, ["age"])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--batch run", {"batch_key": ["batch", "run"]}),
        ("--reference b", {"reference": "b"}),
        ("--batch run --reference 1", {"batch_key": ["batch", "run"], "reference": 1}),
        ("--label some", {"label_key": "some"}),
        ("--label some --unlabeled-category", {"label_key": "some", "unlabeled_category": []}),
        ("--unlabeled-category NK", {"unlabeled_category": "NK"}),
    ],
)
def test_designs_are_as_in_python(correct, options, keywords):
    adata = counts(300, 30)
    adata.obs["run"] = np.arange(300) % 2
    adata.obs["some"] = np.where(np.arange(300) % 3, adata.obs["cell_type"], "Unknown")
    after = correct(adata, *options.split(), design=DESIGN[:2] if "--label" in options else DESIGN)
    cg.pp.cobra(adata, **{"batch_key": "batch", "label_key": "cell_type"} | keywords)
    oracles.assert_near(after.X, adata.X, 1e-5)
