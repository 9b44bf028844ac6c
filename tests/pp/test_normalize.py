import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cobra_gpu as cg
from tests import oracles


def awkward_counts(container, dtype=np.float32):
    """With an empty cell, a batch of one cell, and genes that are zero or constant overall or in one batch."""
    rng = np.random.default_rng(0)
    batch = np.array(["a"] * 20 + ["b"] * 19 + ["alone"])
    counts = rng.poisson(1.5, (40, 9))
    counts[:, 0] = 0
    counts[:20, 1] = 0
    counts[20:39, 2] = 7
    counts[:, 3] = batch == "alone"
    counts[20:39, 8] = 100 - counts[20:39, :8].sum(axis=1)
    counts[5] = 0
    obs = pd.DataFrame({"batch": batch, "type": "T"}, index=map(str, range(40)))
    return ad.AnnData(container(counts.astype(dtype)), obs=obs)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix, sp.csc_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["log", "paper"])
def test_equals_the_formula(tier, container, dtype, method):
    adata = awkward_counts(container, dtype)
    counts = adata.X
    expected = (
        oracles.log_normalize(counts)
        if method == "log"
        else oracles.paper_normalize(counts, adata.obs["batch"])
    )
    cg.pp.normalize(adata, "batch", method=method, device=tier)
    assert type(adata.X) is type(counts)
    assert adata.layers["counts"] is counts
    oracles.assert_parity(adata.X, expected, expected)


def test_log_is_scanpys():
    sc = pytest.importorskip("scanpy")
    adata = awkward_counts(sp.csr_matrix, np.float64)[6:].copy()
    result = cg.pp.normalize(adata, "batch", method="log", inplace=False)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    oracles.assert_parity(result, adata.X, adata.X)


@pytest.mark.parametrize(
    ("change", "uns", "expected"),
    [
        (lambda X: X, {}, "log"),
        (lambda X: X, {"log1p": {"base": None}}, "log"),
        (lambda X: X - 1, {}, "none"),
        (np.log1p, {}, "none"),
        (lambda X: np.minimum(X * 1.37, 20), {}, "none"),
        (lambda X: X - 1e-9, {}, "log"),
        (lambda X: X * (1 + 1e-6), {"log1p": {"base": None}}, "log"),
        (lambda X: X + 0.5 * (np.arange(X.size) == 17).reshape(X.shape), {}, "log"),
        (lambda X: np.log2(X + 1), {}, "none"),
    ],
)
def test_auto_decides_once_for_the_whole_matrix(change, uns, expected):
    adata = awkward_counts(change)
    adata.uns |= uns
    cg.pp.cobra(adata, "batch", label_key="type")
    assert adata.uns["cobra"]["normalize"] == expected
    assert ("counts" in adata.layers) == (expected == "log")


def test_auto_refuses_fractions_just_above_twenty():
    with pytest.raises(ValueError, match="reach 20.5"):
        cg.pp.cobra(awkward_counts(lambda X: np.minimum(X, 20.5)), "batch", label_key="type")


@pytest.mark.parametrize("uns", [{}, {"log1p": {"base": None}}, {"cobra_log": ["X"]}])
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * 20.3,
        lambda X: X / np.maximum(X.sum(axis=1, keepdims=True), 1) * 10,
        lambda X: np.where((np.arange(X.size) == 17).reshape(X.shape), -1, X),
        lambda X: np.vstack([X[:30], np.log1p(X[30:])]),
        lambda X: np.vstack([np.log1p(X[:20]) - 0.5, X[20:]]),
    ],
    ids=[
        "scaled",
        "divided by the library only",
        "a stray -1",
        "counts above logarithms",
        "corrected above counts",
    ],
)
def test_a_count_scale_is_never_taken_for_logarithms(change, uns):
    adata = awkward_counts(change)
    adata.uns |= uns
    with pytest.raises(ValueError, match="count scale.*normalize='log'"):
        cg.pp.cobra(adata, "batch", label_key="type")


def test_the_papers_scale_is_recognised_without_a_record():
    adata = cg.datasets.atlas(1500, 100, n_batches=2)
    adata.X[0, 0] = 1  # a gene in one cell only reaches the square root of the batch's size
    adata.X[1:, 0] = 0
    adata.X = cg.pp.normalize(adata, "batch", inplace=False)
    assert adata.X.max() > 20
    cg.pp.cobra(adata, "batch", label_key="cell_type")
    assert adata.uns["cobra"]["normalize"] == "none"


@pytest.mark.parametrize("where", ["total_counts", "nCount_RNA", "raw", "size_factors"])
def test_chosen_genes_get_the_whole_librarys_size(where):
    adata = cg.datasets.atlas(200, 100)
    expected, totals = oracles.log_normalize(adata.X)[:, :20], np.maximum(np.ravel(adata.X.sum(axis=1)), 1)
    adata.raw, adata.obs[where] = adata if where == "raw" else None, totals
    options = {"size_factors": totals} if where == "size_factors" else {}
    result = cg.pp.normalize(adata[:, :20], "batch", method="log", inplace=False, **options)
    oracles.assert_parity(result, expected, expected)


def test_a_few_filtered_genes_leave_the_library_sizes_as_scanpys():
    adata = cg.datasets.atlas(200, 100)
    adata.obs["total_counts"] = np.ravel(adata.X.sum(axis=1))
    expected = oracles.log_normalize(adata.X[:, 5:])
    oracles.assert_parity(
        cg.pp.normalize(adata[:, 5:], "batch", method="log", inplace=False), expected, expected
    )


def test_relative_size_factors_keep_the_scale():
    adata = awkward_counts(np.asarray)[6:].copy()
    adata.obs["size"], expected = (
        adata.X.sum(axis=1) / adata.X.sum(axis=1).mean(),
        oracles.log_normalize(adata.X),
    )
    oracles.assert_parity(
        cg.pp.normalize(adata, "batch", method="log", size_factors="size", inplace=False), expected, expected
    )
    with pytest.raises(ValueError, match="not a positive number, for 34"):
        cg.pp.normalize(adata, "batch", size_factors=-adata.obs["size"])


@pytest.mark.parametrize("method", ["log", "paper"])
def test_negative_values_are_not_counts(method):
    with pytest.raises(ValueError, match="not counts"):
        cg.pp.cobra(awkward_counts(lambda X: X - 1), "batch", label_key="type", normalize=method)


def test_logarithms_are_not_normalised_again():
    adata = awkward_counts(np.asarray)
    adata.X, adata.uns["log1p"] = np.log1p(adata.X), {"base": None}
    with pytest.raises(ValueError, match="not counts.*log transform is recorded"):
        cg.pp.normalize(adata, "batch")


def test_scanpys_record_does_not_vouch_for_a_layer():
    adata = awkward_counts(np.log1p)
    adata.uns["log1p"], adata.layers["estimated"] = {"base": None}, np.expm1(adata.X) * 1.37
    with pytest.raises(ValueError, match="neither raw counts nor logarithms"):
        cg.pp.cobra(adata, "batch", label_key="type", layer="estimated")


def test_the_largest_recorded_totals_are_the_whole_library():
    adata = cg.datasets.atlas(200, 100)
    expected, adata.obs["n_counts"] = oracles.log_normalize(adata.X)[:, :20], np.ravel(adata.X.sum(axis=1))
    adata.obs["total_counts"] = np.ravel(adata.X[:, :20].sum(axis=1))  # computed after the cut
    result = cg.pp.normalize(adata[:, :20], "batch", method="log", inplace=False)
    oracles.assert_parity(result, expected, expected)


def test_totals_below_a_cells_own_sum_are_not_its_library():
    adata = cg.datasets.atlas(200, 100, density=0.5)
    adata.obs["total_counts"] = np.ravel(adata.X.sum(axis=1)) * np.repeat([0.1, 10], 100)
    expected = oracles.log_normalize(adata.X)
    oracles.assert_parity(cg.pp.normalize(adata, "batch", method="log", inplace=False), expected, expected)


def test_one_cell_of_logarithms_among_counts_is_refused():
    X = np.random.default_rng(0).poisson(30, (120, 50)).astype(float)
    X[7] = np.log1p(X[7])
    with pytest.raises(ValueError, match="neither raw counts nor logarithms"):
        cg.pp.cobra(ad.AnnData(X, {"batch": [0, 1] * 60, "type": ["T"] * 120}), "batch", label_key="type")
