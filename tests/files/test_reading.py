import shutil
import warnings

import anndata as ad
import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.sparse
import zarr

from tests.files.samples import DESIGN, assert_corrected, assert_same, counts, load, refusal, run, save


def untidy(X):
    """Each entry in two halves, in reverse order, beside explicit zeros, with int64 indices."""
    rows = [(np.r_[r.data[::-1] - 1, np.ones(r.nnz), 0], np.r_[r.indices[::-1], r.indices, 0]) for r in X]
    data, indices = map(np.concatenate, zip(*rows, strict=True))
    X = scipy.sparse.csr_matrix(
        (data, indices, np.r_[0, np.cumsum([len(d) for d, _ in rows])]), X.shape, "f4"
    )
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


LAYOUTS = {
    "csc": lambda X: X.tocsc(),
    "csc of uint16": lambda X: X.tocsc().astype(np.uint16),
    "csr of float64": lambda X: X.astype(np.float64),
    "untidy csr": untidy,
    "untidy csc": lambda X: untidy(X.T.tocsr()).T,
    "fortran int64": lambda X: X.toarray("F").astype(np.int64),
    "float16": lambda X: X.toarray().astype(np.float16),
    "big-endian": lambda X: X.toarray().astype(">f8"),
}


@pytest.mark.parametrize(
    ("layout", "suffix"), [*((name, ".h5ad") for name in LAYOUTS), ("csc", ".zarr"), ("float16", ".zarr")]
)
def test_every_layout_gives_the_same_result(tmp_path, layout, suffix):
    adata = counts()
    adata.X = LAYOUTS[layout](adata.X)
    path = save(adata, tmp_path / f"in{suffix}", **({"compression": "gzip"} if suffix == ".h5ad" else {}))
    run("correct", path, tmp_path / "out.h5ad", *DESIGN)
    after = load(tmp_path / "out.h5ad")
    assert after.X.dtype == (np.float64 if adata.X.dtype.name == "float64" else np.float32)
    assert_corrected(after.X, counts())
    assert_same(after.layers["counts"], load(path).X)


def write_sparse(file, key, X, attributes):
    group = file.create_group(key)
    group.attrs.update(attributes)
    for name in ("data", "indices", "indptr"):
        group[name] = getattr(X, name)


def write_as_0_6(file, adata):
    old = {"h5sparse_format": "csr", "h5sparse_shape": adata.shape}
    write_sparse(file, "X", adata.X, old)
    write_sparse(file, "raw.X", adata.X.tocsc(), old | {"h5sparse_format": "csc"})
    codes = [adata.obs[key].cat.codes for key in ("batch", "cell_type")]
    file["obs"] = np.rec.fromarrays([np.array(adata.obs_names, "S"), *codes], names="index,batch,cell_type")
    file["var"] = file["raw.var"] = np.rec.fromarrays([np.array(adata.var_names, "S")], names="index")
    file["obsm"] = np.ones(adata.n_obs, [("X_pca", "f4", (3,))])
    file["uns/note"] = np.array([b"old"])
    for key in ("batch", "cell_type"):
        file[f"uns/{key}_categories"] = np.array(adata.obs[key].cat.categories, "S")


def write_as_0_7(file, adata):
    text, version = h5py.string_dtype(), {"encoding-version": "0.1.0"}
    for key in ("X", "raw/X"):
        write_sparse(file, key, adata.X, {"encoding-type": "csr_matrix", "shape": adata.shape} | version)
    for key, table in [
        ("obs", adata.obs[["batch", "cell_type"]]),
        ("var", adata.var),
        ("raw/var", adata.var),
    ]:
        group = file.create_group(key)
        group.attrs.update(
            {"encoding-type": "dataframe", "_index": "_index", "column-order": [*table]} | version
        )
        group["_index"] = np.array(table.index, text)
        for name, column in table.items():
            group[name], group[f"__categories/{name}"] = (
                column.cat.codes,
                np.array(column.cat.categories, text),
            )
            group[f"__categories/{name}"].attrs["ordered"] = False
            group[name].attrs["categories"] = group[f"__categories/{name}"].ref
    file["obsm/X_pca"], file["uns/note"] = np.ones((adata.n_obs, 3), "f4"), "old"


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("write", [write_as_0_6, write_as_0_7])
def test_old_encodings_come_out_as_anndata_reads_them(tmp_path, capsys, write, suffix):
    with h5py.File(tmp_path / "in.h5ad", "w") as file:
        write(file, counts())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        before = ad.read_h5ad(tmp_path / "in.h5ad")
    run("correct", tmp_path / "in.h5ad", out := tmp_path / f"out{suffix}", *DESIGN, "--quiet")
    after = load(out)
    assert not capsys.readouterr().err
    assert_corrected(after.X, counts())
    assert after.obs.to_dict() == before.obs.to_dict() == counts().obs[["batch", "cell_type"]].to_dict()
    assert set(after.uns) == {"note", "cobra", "cobra_log", "cobra_history"}
    assert [*after.raw.var_names] == [*after.var_names] == [*before.var_names]
    for actual, expected in [(after.raw.X, before.raw.X), (after.obsm, before.obsm), (after.uns, before.uns)]:
        assert_same(actual, expected)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-3000])


def garble_a_chunk(path):
    with h5py.File(path, "r+") as file:
        file["X/data"].id.write_direct_chunk((0,), b"not gzip")


def lose_a_chunk(path):
    shutil.copytree(path / "X/indices", kept := path.parent / "kept", ignore=shutil.ignore_patterns("c", "0"))
    shutil.rmtree(path / "X/indices")
    kept.rename(path / "X/indices")


def edit(key, value):
    def change(path):
        with h5py.File(path, "r+") as file:
            del file[key]
            if value is not None:
                file[key] = value

    return change


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("in.h5ad", truncate, "truncated"),
        ("in.h5ad", garble_a_chunk, "Cannot read X"),
        ("in.h5ad", lambda path: path.unlink(), "does not exist"),
        ("in.h5ad", lambda path: path.write_text("cell,gene\n"), "not an AnnData"),
        ("in.h5ad", lambda path: path.write_text(""), "not an AnnData"),
        ("in.h5ad", edit("obs", None), "not an AnnData"),
        ("in.h5ad", edit("X", None), "--layer"),
        ("in.h5ad", edit("X", np.ones((12, 90))), "transposed"),
        ("in.h5ad", edit("X", np.ones((89, 12))), "(89, 12), but its cells x genes are (90, 12)"),
        ("in.h5ad", edit("X", np.full((90, 12), b"a")), "real numbers"),
        ("in.h5ad", edit("X/indices", np.full(2000, 12)), "outside its"),
        ("in.h5ad", edit("X/data", np.ones(5)), "damaged"),
        ("in.zarr", lose_a_chunk, "missing"),
        ("in.zarr", lambda path: zarr.open_group(path, mode="w"), "not an AnnData"),
        ("in.zarr", lambda path: (shutil.rmtree(path), path.mkdir()), "not an AnnData"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_by_name(tmp_path, capsys, name, damage, words):
    damage(path := save(counts(), tmp_path / name, **({"compression": "gzip"} if "h5ad" in name else {})))
    line = refusal(capsys, tmp_path, "correct", path, tmp_path / "out.h5ad", *DESIGN)
    assert str(path) in line
    assert words in line


@pytest.mark.parametrize("layout", ["untidy csr", "float16"])
def test_gzip_is_unpacked_in_the_first_pass_only(tmp_path, monkeypatch, layout):
    adata, read, sizes = counts(), h5py.Dataset.__getitem__, []
    adata.X = LAYOUTS[layout](adata.X)
    path = save(adata, tmp_path / "in.h5ad", compression="gzip")

    def counted(dataset, *arguments, **options):
        values = read(dataset, *arguments, **options)
        sizes.extend([values.size] if dataset.name in ("/X", "/X/data") else [])
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    run("correct", path, tmp_path / "out.h5ad", *DESIGN, "--normalize", "paper")
    assert sum(sizes) == adata.X.size


@pytest.mark.parametrize("codec", ["zstd", "blosc"])
def test_hdf5s_plugin_filters(tmp_path, codec):
    with h5py.File(path := save(counts(), tmp_path / "in.h5ad"), "r+") as file:
        ad.io.write_elem(file, "X", counts().X, dataset_kwargs={"compression": hdf5plugin.FILTERS[codec]})
    run("correct", path, tmp_path / "out.h5ad", *DESIGN)
    assert_corrected(load(tmp_path / "out.h5ad").X, counts())


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_an_index_that_is_also_a_column_as_seuratdisk_writes_it(tmp_path, suffix):
    with h5py.File(path := tmp_path / "in.h5ad", "w") as file:
        write_as_0_7(file, counts())
        file["raw/var"].attrs["column-order"] = ["_index"]
        file["var/symbol"], file["var"].attrs["_index"] = np.array(list("ABCDEFGHIJKL"), "S"), "symbol"
        file["var"].attrs["column-order"] = ["_index"]
    run("correct", path, out := tmp_path / f"out{suffix}", *DESIGN)
    after = load(out)
    assert [*after.raw.var_names] == [*after.var["_index_"]] == [*counts().var_names]
    assert_corrected(after.X, counts())


def test_what_cannot_be_written_is_named_before_the_fit(tmp_path, capsys):
    adata = counts()
    adata.X.data[0], adata.obs["CD4/CD8"] = np.nan, 1.0  # any pass would complain of the first
    line = refusal(
        capsys, tmp_path, "correct", save(adata, tmp_path / "in.h5ad"), tmp_path / "o.zarr", *DESIGN
    )
    assert "CD4/CD8" in line
