"""Simulated files that are larger than memory, for the streaming benchmark."""

from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd

import cobra_gpu as cg

PIECE = 1 << 28  # cells x genes drawn at a time


def atlas(folder: Path, n_cells: int, n_genes: int) -> Path:
    """`cg.datasets.atlas`, 10% non-zero, as an .h5ad file. It is kept for the next run."""
    path = folder / f"atlas_{n_cells}x{n_genes}.h5ad"
    if path.exists():
        return path
    partial, tables, height = path.with_suffix(".partial"), [], PIECE // n_genes
    with h5py.File(partial, "w") as file, ad.settings.override(allow_write_nullable_strings=True):
        for start in range(0, n_cells, height):
            piece = cg.datasets.atlas(min(height, n_cells - start), n_genes, first_cell=start)
            tables.append(piece.obs)
            if start:
                ad.io.sparse_dataset(file["X"]).append(piece.X)
            else:
                ad.io.write_elem(file, "X", piece.X, dataset_kwargs={"indptr_dtype": np.int64})
        _annotate(file, pd.concat(tables), piece.var)
    return partial.replace(path)


def repeated(path: Path, tile: ad.AnnData, times: int) -> Path:
    """A CSR file with the tile's cells many times over. Its arrays are virtual, so it takes almost no disk."""
    X, n_cells = tile.X, tile.n_obs * times
    with h5py.File(path, "w") as file, ad.settings.override(allow_write_nullable_strings=True):
        group = file.create_group("X")
        group.attrs.update(
            {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (n_cells, tile.n_vars)}
        )
        group["indptr"] = np.concatenate([[0], np.cumsum(np.tile(np.diff(X.indptr), times), dtype=np.int64)])
        for key in ("data", "indices"):
            once = file.create_dataset(f"X/{key}_once", data=getattr(X, key))
            layout = h5py.VirtualLayout((X.nnz * times,), once.dtype)
            for start in range(0, X.nnz * times, X.nnz):
                layout[start : start + X.nnz] = h5py.VirtualSource(".", once.name, once.shape)
            group.create_virtual_dataset(key, layout)
        obs = pd.concat([tile.obs] * times).set_axis(np.arange(n_cells).astype(str))
        _annotate(file, obs, tile.var)
    return path


def _annotate(file: h5py.File, obs: pd.DataFrame, var: pd.DataFrame) -> None:
    file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    ad.io.write_elem(file, "obs", obs)
    ad.io.write_elem(file, "var", var)
