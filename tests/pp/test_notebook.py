"""What users do next in a notebook: scanpy's steps, and the same cell again."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cobra_gpu as cg
from tests import oracles

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIRST, SECOND = {"label_key": "cell_type"}, {"label_key": "cell_type", "covariates": "condition"}


@pytest.fixture
def adata():
    return cg.datasets.atlas(400, 120, n_batches=3, n_types=3, density=0.3)


def fresh(adata, **options):
    return cg.pp.cobra(adata, "batch", **options, inplace=False)


@pytest.mark.parametrize("labels", ["cell_type", None])
def test_scanpys_clustering_tutorial(adata, labels):
    sc = pytest.importorskip("scanpy")
    plain = adata.copy()
    sc.pp.normalize_total(plain, target_sum=1e4)
    sc.pp.log1p(plain)
    cg.pp.cobra(adata, "batch", label_key=labels)
    sc.pp.highly_variable_genes(adata, n_top_genes=60)
    adata = adata[:, adata.var["highly_variable"]].copy()
    sc.pp.pca(adata, n_comps=10)
    sc.pp.neighbors(adata, transformer="sklearn", method="gauss")
    kind, neighbours = adata.obs["cell_type"].to_numpy(), adata.obsp["distances"].tocoo()
    assert np.mean(kind[neighbours.row] == kind[neighbours.col]) > 0.8

    def results(data):
        for method in ("t-test", "wilcoxon"):
            sc.tl.rank_genes_groups(data, "cell_type", method=method)
            yield sc.get.rank_genes_groups_df(data, None).set_index(["group", "names"]).sort_index()
        yield sc.pl.dotplot(data, plain.var_names[:8], "cell_type", return_fig=True).dot_size_df
        sc.tl.score_genes(data, plain.var_names[:8], n_bins=5)
        yield data.obs[["score"]]

    for found, expected in zip(results(adata), results(plain), strict=True):
        assert not found.isna().any(axis=None)
        pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-3)


def test_scanpys_ingest_finds_the_components(adata):
    sc = pytest.importorskip("scanpy")
    adata.X = oracles.log_normalize(adata.X)
    cg.pp.corrected_pca(adata, "batch", **FIRST, n_comps=5, key_added="X_pca")
    query = ad.AnnData(fresh(adata, **FIRST), var=adata.var)
    ingest = sc.tl.Ingest.__new__(
        sc.tl.Ingest
    )  # without its neighbour search, which takes a minute to compile
    ingest._adata_ref, ingest._adata_new = adata, query
    ingest._init_pca(adata)
    oracles.assert_near(ingest._pca(), adata.obsm["X_pca"], 1e-4)


@pytest.mark.parametrize(
    "container", [sp.csr_matrix, sp.csc_matrix, oracles.dense, lambda X: da.from_array(X, (150, -1))]
)
def test_raw_holds_the_normalised_values_in_the_inputs_container(adata, container):
    expected, adata.X = oracles.log_normalize(adata.X), container(adata.X)
    counts = adata.X
    cg.pp.cobra(adata, "batch", **FIRST)
    assert type(adata.raw.X) is type(counts)
    oracles.assert_parity(
        adata.raw.X.compute() if isinstance(counts, da.Array) else adata.raw.X, expected, expected
    )
    assert not sp.issparse(counts) or np.shares_memory(adata.raw.X.indices, counts.indices)


def test_raw_is_a_reference_to_logarithms_and_is_never_replaced(adata):
    logs = adata.X = oracles.log_normalize(adata.X)
    own, without = adata.copy(), adata.copy()
    own.raw = own[:, :3]
    for each in (adata, own, without):
        cg.pp.cobra(each, "batch", **FIRST, keep_raw=each is not without)
    assert (adata.raw.X is logs, own.raw.n_vars, without.raw) == (True, 3, None)


@pytest.mark.parametrize(
    "options", [{"layer": "counts"}, {"key_added": "counts"}, {"layer": "spliced"}, {"key_added": "spliced"}]
)
@pytest.mark.parametrize("function", [cg.pp.cobra, cg.pp.normalize])
def test_counts_in_a_layer_are_never_replaced(adata, function, options):
    counts = adata.layers["counts"] = adata.X.copy()
    adata.layers["spliced"] = spliced = counts * 2
    with pytest.raises(ValueError, match="would replace the counts in layers/.*key_added="):
        function(adata, "batch", **options)
    assert (adata.layers["counts"] is counts, adata.layers["spliced"] is spliced) == (True, True)


def test_counts_in_x_are_kept_beside_other_counts(adata):
    counts, adata.layers["counts"] = adata.X, adata.X * 2
    expected = fresh(adata, **SECOND, normalize="none")
    cg.pp.cobra(adata, "batch", **FIRST)
    assert adata.layers["counts_2"] is counts
    np.testing.assert_array_equal(fresh(adata, **SECOND, normalize="none"), expected)


def scaled(X):
    return np.minimum((X - X.mean(axis=0)) / (X.std(axis=0) + 1e-12), 10)


@pytest.mark.parametrize("start", ["counts", "logarithms", "pp.normalize"])
@pytest.mark.parametrize(
    "between", ["nothing", "a file", "fewer cells", "fewer genes", "scaling", "new names", "concat"]
)
def test_a_second_call_gives_what_a_first_would(adata, tmp_path, start, between):
    if start == "logarithms":
        adata.X = oracles.log_normalize(adata.X)
    elif start == "pp.normalize":
        cg.pp.normalize(adata, "batch", method="log")
    cells = np.s_[399:100:-1] if between == "fewer cells" else np.s_[:]
    genes = np.s_[10:50] if between == "fewer genes" else np.s_[:]
    expected = fresh(adata[cells].copy(), **SECOND)[:, genes]
    cg.pp.cobra(adata, "batch", **FIRST)
    adata = adata[cells, genes].copy()
    if between == "a file":
        adata.write_h5ad(tmp_path / "saved.h5ad")
        adata = ad.read_h5ad(tmp_path / "saved.h5ad")
    elif between == "new names":
        adata.var_names = adata.var_names + "-1"
    elif between == "concat":
        adata = ad.concat([adata[:200], adata[200:]], uns_merge="same")
    elif between == "scaling":
        adata.X = scaled(adata.X)
    for _ in range(2):
        cg.pp.cobra(adata, "batch", **SECOND)
        oracles.assert_parity(adata.X, expected, 4 * expected)


def test_other_calls_do_not_stack_on_the_correction_either(adata):
    expected, scores = fresh(adata, **SECOND), cg.pp.corrected_pca(adata, "batch", **SECOND, inplace=False)
    cg.pp.cobra(adata, "batch", **FIRST)
    cg.pp.cobra(adata, "batch", **SECOND, key_added="other")
    oracles.assert_parity(adata.layers["other"], expected, expected)
    oracles.assert_near(cg.pp.corrected_pca(adata, "batch", **SECOND, inplace=False), scores, 1e-5)


def test_a_cell_that_normalises_and_corrects_can_be_run_again(adata):
    results = []
    for _ in range(2):
        cg.pp.normalize(adata, "batch")
        cg.pp.cobra(adata, "batch", **FIRST)
        results.append(adata.X)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    "restore", [lambda X: X, oracles.log_normalize, lambda X: scaled(oracles.log_normalize(X))]
)
def test_values_that_the_user_has_put_back_are_used(adata, restore):
    other = adata.copy()
    cg.pp.cobra(adata, "batch", **FIRST)
    adata.X = other.X = restore(other.X)
    np.testing.assert_array_equal(fresh(adata, **SECOND), fresh(other, **SECOND))


def test_a_repeat_is_refused_where_the_input_is_gone_or_the_result_was_changed(adata):
    logs = adata.copy()
    logs.X = logs.layers["logs"] = logs.obsm["X_pca"] = oracles.log_normalize(adata.X)
    for options in ({"layer": "logs"}, {"obsm": "X_pca"}, {}):
        cg.pp.cobra(logs, "batch", **FIRST, **options)
        logs.raw = logs  # as older tutorials do: it now holds the corrected values
        with pytest.raises(ValueError, match="its input was not kept.*Put the uncorrected values back"):
            cg.pp.cobra(logs, "batch", **SECOND, **options)
        logs.raw = None
    cg.pp.cobra(adata, "batch", **FIRST)
    adata.X = adata.X - adata.X.mean(axis=1, keepdims=True)
    with pytest.raises(ValueError, match="has changed since.*layers/counts"):
        cg.pp.cobra(adata, "batch", **SECOND)


def test_what_release_0_1_wrote_is_not_stacked_on(adata):
    expected = fresh(adata, **SECOND)
    adata.layers["counts"], adata.X = adata.X, fresh(adata, **FIRST)
    adata.uns = {"cobra": {"source": "X", "target": "X", "normalize": "log"}, "cobra_log": ["X"]}
    for key in ("other", None):
        cg.pp.cobra(adata, "batch", **SECOND, key_added=key)
    np.testing.assert_array_equal(adata.X, expected)


@pytest.mark.parametrize("options", [{"normalize": "paper"}, {"size_factors": np.linspace(0.5, 2, 400)}])
def test_a_repeat_on_fewer_genes_heeds_a_new_normalisation(adata, options):
    expected = fresh(adata[:, 1:].copy(), **FIRST, **options)
    cg.pp.cobra(adata, "batch", **FIRST)
    np.testing.assert_array_equal(fresh(adata[:, 1:].copy(), **FIRST, **options), expected)


def test_raw_follows_new_counts(adata):
    cg.pp.cobra(adata, "batch", **FIRST)
    adata.X = adata.layers["counts"][::-1]
    expected = oracles.log_normalize(adata.X)
    cg.pp.cobra(adata, "batch", **FIRST)
    oracles.assert_parity(adata.raw.X, expected, expected)


def test_a_result_is_recognised_in_another_slot_and_through_a_corrected_origin(adata):
    expected = fresh(adata, **SECOND)
    cg.pp.cobra(adata, "batch", **FIRST, key_added="first")
    moved = adata.copy()
    moved.layers["counts"], moved.X = moved.X, moved.layers["first"]
    np.testing.assert_array_equal(fresh(moved, **SECOND), expected)
    cg.pp.cobra(adata, "condition", **FIRST)
    np.testing.assert_array_equal(fresh(adata, **SECOND, layer="first"), expected)


def test_counts_that_differ_from_the_layer_in_one_cell_are_kept(adata):
    counts, other = adata.X, adata.X.toarray()
    other[-1] += 1  # a cell that no sample looks at
    adata.layers["counts"] = other
    cg.pp.cobra(adata, "batch", **FIRST)
    assert adata.layers["counts_2"] is counts


def test_a_repeat_is_recognised_where_cells_share_names(adata):
    adata.obs_names = [f"cell{i if i >= 200 else i // 2}" for i in range(adata.n_obs)]
    expected = fresh(adata, **SECOND)
    cg.pp.cobra(adata, "batch", **FIRST)
    cg.pp.cobra(adata, "batch", **SECOND)
    np.testing.assert_array_equal(adata.X, expected)
