"""The refusal of an input that is no AnnData file, with the line of Python that converts it."""

from pathlib import Path

import h5py

TO_H5AD = ".write_h5ad('converted.h5ad')"


def require_anndata(path: Path) -> None:
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    names = _names(path)
    if "mod" in names or not {"obs", "var"} <= names:
        line = _conversion(path, names)
        raise ValueError(
            f"{path} is not an AnnData file (.h5ad) or store (.zarr)."
            + (f' This converts it: python -c "{line}"' if line else "")
        )


def _names(path: Path) -> set[str]:
    """What a folder or an HDF5 file holds, and what the groups of a file without obs do."""
    if path.is_dir():
        return {child.name for child in path.iterdir()}
    path.open("rb").close()  # one that may not be read is reported as that
    if not h5py.is_hdf5(path):
        return set()
    try:
        with h5py.File(path, "r") as file:
            groups = [] if "obs" in file else [each for each in file.values() if isinstance(each, h5py.Group)]
            return {*file, *(f"*/{name}" for group in groups for name in group)}
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def _conversion(path: Path, names: set[str]) -> str | None:
    name, suffixes = repr(str(path)), {suffix.lower() for suffix in path.suffixes}
    matrices = sorted(each for each in (path.name, *names) if each.endswith(("matrix.mtx", "matrix.mtx.gz")))
    if "mod" in names:
        return f"import mudata; mudata.read_{'zarr' if path.is_dir() else 'h5mu'}({name})['rna']{TO_H5AD}"
    if "*/barcodes" in names:
        return f"import scanpy; scanpy.read_10x_h5({name}){TO_H5AD}"
    if matrices:
        folder, prefix = str(path if path.is_dir() else path.parent), matrices[0].partition("matrix.mtx")[0]
        return f"import scanpy; scanpy.read_10x_mtx({folder!r}, prefix={prefix!r}){TO_H5AD}"
    if ".mtx" in suffixes:
        return f"import anndata; anndata.io.read_mtx({name}).T{TO_H5AD}"
    if ".loom" in suffixes:
        return f"import anndata; anndata.io.read_loom({name}){TO_H5AD}"
    if ".zip" in suffixes:
        return f"import shutil; shutil.unpack_archive({name}, 'converted.zarr')"
    return None
