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
        (lambda X: X * 1.37, {"log1p": {"base": None}}, "none"),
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


def test_auto_knows_which_slots_we_have_normalised():
    adata = awkward_counts(np.asarray)
    adata.layers["tpm"] = adata.X * 1.37
    cg.pp.normalize(adata, "batch")
    adata.X *= 10
    cg.pp.cobra(adata, "batch", label_key="type")
    assert adata.uns["cobra"]["normalize"] == "none"
    with pytest.raises(ValueError, match=f"reach {adata.layers['tpm'].max():.6g}.*normalize='log'"):
        cg.pp.cobra(adata, "batch", label_key="type", layer="tpm")


@pytest.mark.parametrize("method", ["log", "paper"])
def test_negative_values_are_not_counts(method):
    with pytest.raises(ValueError, match="not counts"):
        cg.pp.cobra(awkward_counts(lambda X: X - 1), "batch", label_key="type", normalize=method)


def test_logarithms_are_not_normalised_again():
    adata = awkward_counts(np.asarray)
    cg.pp.normalize(adata, "batch", method="log")
    with pytest.raises(ValueError, match="not counts.*log transform is recorded"):
        cg.pp.normalize(adata, "batch")


def test_scanpys_record_does_not_vouch_for_a_layer():
    adata = awkward_counts(np.log1p)
    adata.uns["log1p"], adata.layers["estimated"] = {"base": None}, np.expm1(adata.X) * 1.37
    with pytest.raises(ValueError, match="neither raw counts nor logarithms"):
        cg.pp.cobra(adata, "batch", label_key="type", layer="estimated")
