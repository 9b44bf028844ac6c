import anndata as ad
import numpy as np
import pandas as pd
import pytest

from tests.files.samples import assert_corrected, assert_same, counts, load, refusal, run, save

LABEL = ["--label", "cell_type"]


@pytest.fixture
def whole():
    adata = counts()
    adata.layers["large"] = adata.X.toarray().astype(np.int64) + 2**30
    adata.obsm["X_pca"], adata.obsm["table"] = np.arange(180.0).reshape(90, 2), adata.obs[["age"]]
    adata.var["length"], adata.uns["species"] = range(12), "human"
    adata.raw = counts(n_genes=20)
    return adata[np.argsort(adata.obs["batch"], kind="stable")].copy()


@pytest.fixture
def parts(whole):
    return [whole[whole.obs["batch"] == name].copy() for name in "abc"]


def saved(parts, folder):
    return [
        save(part, folder / name) for part, name in zip(parts, ["a.h5ad", "b.h5ad", "c.zarr"], strict=True)
    ]


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_files_are_the_batches_whatever_their_layout_and_gene_order(tmp_path, whole, parts, suffix):
    parts[1], parts[2] = parts[1][:, ::-1].copy(), parts[2][:, np.roll(range(12), 5)].copy()
    parts[1].X, parts[2].X = parts[1].X.toarray(), parts[2].X.tocsc()
    run("correct", *saved(parts, tmp_path), out := tmp_path / f"out{suffix}", *LABEL)
    after = load(out)
    assert_corrected(after.X, whole)
    assert after.obs["input_file"].to_dict() == whole.obs["batch"].to_dict()
    assert_same(after.layers["counts"], whole.X)
    assert_same(after.raw.X, whole.raw.X)
    for name in ("layers", "obsm", "var", "uns"):
        assert_same(getattr(after, name), getattr(whole, name))


def test_different_genes_are_refused_unless_the_shared_ones_are_asked_for(tmp_path, capsys, whole, parts):
    parts[0], parts[2] = parts[0][:, 1:].copy(), parts[2][:, :-1].copy()
    command = ["correct", *saved(parts, tmp_path), tmp_path / "out.h5ad", *LABEL]
    assert "gene11. Pass --shared-genes to keep the 10" in refusal(capsys, tmp_path, *command)
    run(*command, "--shared-genes")
    after = load(tmp_path / "out.h5ad")
    assert_corrected(after.X, whole[:, 1:-1])
    assert_same(after.layers["counts"], whole.X[:, 1:-1])


@pytest.mark.parametrize(
    ("names", "words"),
    [([f"ENSG{i}" for i in range(12)], "no gene name in common"), (["gene0"] * 12, "repeats 'gene0'")],
)
def test_genes_that_cannot_be_matched_are_refused(tmp_path, capsys, parts, names, words):
    parts[1].var_names = names
    assert words in refusal(capsys, tmp_path, "correct", *saved(parts, tmp_path), tmp_path / "o.h5ad", *LABEL)


def test_counts_are_never_stacked_on_logarithms(tmp_path, capsys, parts):
    parts[1].X = parts[1].X.log1p()
    line = refusal(capsys, tmp_path, "correct", *saved(parts, tmp_path), tmp_path / "o.h5ad", *LABEL)
    assert "a.h5ad holds counts" in line
    assert "b.h5ad" in line


def test_what_is_not_shared_is_named_and_clashes_are_resolved(tmp_path, capsys, whole, parts):
    for part, donor in zip(parts, [1, "x", True], strict=True):
        part.obs_names, part.obs["donor"] = [f"AAC{i}" for i in range(part.n_obs)], donor
        part.var_names = ["twice"] * 12
    parts[0].layers["extra"], parts[0].obs["flag"], parts[0].uns["species"] = parts[0].X, True, "mouse"
    run("correct", *saved(parts, tmp_path), tmp_path / "out.h5ad", *LABEL, "--batch", "donor")
    assert "do not share them: layers/extra, uns/species." in capsys.readouterr().err
    with pytest.warns(UserWarning, match="Variable names"):
        after = ad.read_h5ad(tmp_path / "out.h5ad")
    assert_corrected(after.X, whole)
    assert after.obs_names.is_unique
    assert after.obs["flag"].notna().sum() == parts[0].n_obs


def test_a_file_given_twice_is_refused(tmp_path, capsys):
    path = save(counts(), tmp_path / "in.h5ad")
    assert "given twice" in refusal(capsys, tmp_path, "correct", path, path, tmp_path / "o.h5ad", *LABEL)


def test_a_factor_of_numbers_stays_a_factor(tmp_path, parts):
    for part, highest in zip(parts, [30, 40, 50], strict=True):
        part.obs["dose"] = pd.Categorical(np.resize([1, 2, highest], part.n_obs))
    run("correct", *saved(parts, tmp_path), tmp_path / "out.h5ad", *LABEL)
    assert list(load(tmp_path / "out.h5ad").obs["dose"].cat.categories) == [1, 2, 30, 40, 50]
