from unittest import mock

import anndata as ad
import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import cobra_gpu as cg
from cobra_gpu.backend import cpu
from cobra_gpu.matrices import transposed
from cobra_gpu.matrices.sources import SparseRows
from tests.files.samples import assert_corrected, counts, save


def columns(X):
    return SparseRows(X.data, X.indices, X.indptr.astype(np.int64), X.shape[::-1], cpu(), X.dtype)


@given(st.integers(1, 40), st.integers(1, 20), st.sampled_from([0, 0.05, 0.5, 1]), st.integers(5, 200))
def test_the_copy_is_scipys_csr(n_cells, n_genes, density, run):
    X = scipy.sparse.random(n_cells, n_genes, density, "csc", random_state=run)
    with mock.patch.object(transposed, "RUN", run):
        block = transposed.transposed(columns(X)).read(0, n_cells)
    for name in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(block, name), getattr(X.tocsr(), name))


def test_an_entry_outside_the_cells_is_refused():
    X = scipy.sparse.csc_array(np.eye(3))
    X.indices[-1] = 3
    with pytest.raises(ValueError, match="outside its 3 cells"):
        transposed.transposed(columns(X))


def test_a_backed_csc_anndata_is_corrected_and_its_file_left_alone(tmp_path, tier):
    adata = counts()
    adata.X = adata.X.tocsc()
    before = (path := save(adata, tmp_path / "in.h5ad")).read_bytes()
    backed = ad.read_h5ad(path, backed="r")
    cg.pp.cobra(backed, "batch", label_key="cell_type", device=tier)
    assert_corrected(backed.X, adata)
    with h5py.File(path) as file:
        cells = ad.AnnData(ad.io.sparse_dataset(file["X"]), adata.obs)
        assert cg.pp.normalize(cells, "batch", device=tier, inplace=False).format == "csc"
    assert path.read_bytes() == before
