import io
from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.neighbors import NearestNeighbors

import cobra_gpu as cg

AWKWARD = ["_hidden", r"$\oops{$", "CD4/CD8\x00", "start " + "x" * 200 + " end"]


def texts(figure):
    """Everything that is written on the figure, once it has been drawn."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return [text.get_text() for text in figure.findobj(Text)]


def annotations(batch, cell_type):
    return ad.AnnData(obs=pd.DataFrame({"batch": batch, "type": cell_type}).rename(index=str))


@pytest.fixture(autouse=True)
def without_umap(monkeypatch):
    """It takes seconds to compile, so one test alone draws with it."""
    monkeypatch.setattr("cobra_gpu.pl._layout.has_umap", lambda: False)


@pytest.fixture(scope="module")
def labelled():
    adata = cg.datasets.cell_types(150, 30)
    cg.pp.cobra(adata, "batch", label_key="cell_type")
    return adata


@pytest.fixture(scope="module")
def comparison(labelled):
    return cg.metrics.compare(labelled)


def test_embeddings_colour_each_cell_as_the_legend_says(comparison):
    figure = cg.pl.embeddings(comparison, layout="pca", figure=Figure())
    assert [axes.get_title() for axes in figure.axes[1:3]] == ["After, by batch", "Before, by cell_type"]
    dots, legend = figure.axes[3].collections[0], figure.axes[3].get_legend()
    for handle, name in zip(legend.legend_handles, legend.get_texts(), strict=True):
        drawn = dots.get_offsets()[(dots.get_facecolors()[:, :3] == handle.get_color()[:3]).all(axis=1)]
        expected = comparison.after[comparison.cells["cell_type"] == name.get_text(), :2]
        np.testing.assert_array_equal(np.sort(drawn, axis=0), np.sort(expected, axis=0))


@pytest.mark.parametrize("layout", ["quick", "umap"])
def test_a_neighbour_layout_parts_types_that_two_components_hide(comparison, layout, monkeypatch):
    if layout == "umap":
        pytest.importorskip("umap")
        monkeypatch.undo()
    kinds = np.arange(150) // 15
    points = 8 * np.eye(10)[kinds] + np.random.default_rng(0).normal(size=(150, 10))
    cells = pd.DataFrame({"kind": pd.Categorical(kinds)})
    figure = cg.pl.embeddings(replace(comparison, after=points, cells=cells), figure=Figure())
    dots = figure.axes[1].collections[0]
    nearest = NearestNeighbors(n_neighbors=5).fit(dots.get_offsets()).kneighbors(return_distance=False)
    assert (dots.get_facecolors()[nearest] == dots.get_facecolors()[:, None]).all(axis=2).mean() > 0.95
    assert figure.axes[-2].get_xlabel() == {"quick": "Neighbour layout 1", "umap": "UMAP 1"}[layout]


def test_mixing_puts_the_faults_first():
    adata = cg.datasets.cell_types(300, 200)
    comparison = cg.metrics.compare(adata, "batch", label_key="cell_type", before="X")
    axes = cg.pl.mixing(comparison, figure=Figure()).axes[0]
    assert [label.get_text()[:6] for label in axes.get_yticklabels()[:3]] == ["type_2", "type_2", "type_3"]
    unmixed = comparison.verdict.populations.query("finding == 'unmixed'")
    assert axes.collections[-1].get_offsets().tolist() == [
        [after, row] for row, after in enumerate(unmixed["after"])
    ]


def test_batch_effects_are_the_tables_largest_first(comparison):
    figure = cg.pl.batch_effects(comparison, figure=Figure())
    axes = figure.axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        "type_2 (50)",
        "type_1 (50)",
        "type_3 (50)",
    ]
    assert axes.containers[0][0].get_width() == comparison.by_cell_type.loc["type_2", "before"]
    assert "  in one batch only" in texts(figure)


def test_group_sizes_mark_the_empty_and_the_tiny():
    adata = annotations(["b10"] * 12 + ["b2"] * 13, ["T"] * 12 + ["T"] * 10 + ["B"] * 3)
    figure = cg.pl.group_sizes(adata, "batch", "type", figure=Figure())
    axes = figure.axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["b2", "b10"]
    assert axes.images[0].get_array().tolist() == [[3, 10], [None, 12]]
    assert axes.collections[0].get_offsets().tolist() == [[0, 1]]
    assert {"empty (1)", "under 10 cells (1)"} <= set(texts(figure))


def test_a_thousand_batches_stay_on_a_page():
    adata = annotations(np.arange(3000) % 1000, np.arange(3000) % 3)
    figure = cg.pl.group_sizes(adata, "batch", "type", figure=Figure())
    assert figure.get_figheight() < 16
    assert len(figure.axes[0].get_yticklabels()) == 100


def test_labels_are_drawn_as_plain_text(comparison):
    labels = pd.Categorical.from_codes(np.arange(150) % 4, AWKWARD)
    figure = cg.pl.embeddings(replace(comparison, cells=pd.DataFrame({"$a^$": labels})), figure=Figure())
    assert {"_hidden", r"\$\oops{\$", "CD4/CD8 ", "start xxxxxxxxx…xxxxxxxxxx end"} <= set(texts(figure))
    assert "_hidden" in texts(
        cg.pl.group_sizes(annotations(labels, labels), "batch", "type", figure=Figure())
    )


def test_the_pseudo_cell_types_record_is_plotted():
    adata = cg.datasets.atlas(300, 100, n_batches=2, n_types=3, density=0.5)
    cg.pp.pseudo_cell_types(adata, "batch")
    record = adata.uns["pseudo_cell_type"]
    every, used = cg.pl.elbow(adata, figure=Figure()).axes[0].lines
    np.testing.assert_array_equal(every.get_ydata(), record["variance_ratio"])
    assert len(used.get_xdata()) == record["n_pcs"]
    rounds, kept = cg.pl.convergence(adata, figure=Figure()).axes[2].lines
    np.testing.assert_array_equal(rounds.get_ydata(), record["history"]["bic"])
    assert list(kept.get_xdata()) == [record["round"] + 1]


@pytest.mark.parametrize("n_confounders", [0, 2])
def test_the_scpls_record_is_plotted(n_confounders):
    adata = cg.datasets.hidden_confounders(100, 60, n_controls=20, n_confounders=2, n_factors=1)
    cg.pp.scpls(adata, "is_control", n_confounders=n_confounders, n_factors=1, result_key="spikes")
    median = adata.var.loc[~adata.var.is_control, "spikes_share_confounders"].median()
    written = texts(cg.pl.variance_shares(adata, "spikes", figure=Figure()))
    assert {"Targets (60)", "Controls (20)", f"confounders\nmedian {median:.1%}"} <= set(written)
    trace = adata.uns["spikes"]["log_likelihood"]
    line = cg.pl.convergence(adata, "spikes", figure=Figure()).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), trace - trace[0])


def test_the_default_figure_is_pyplots(labelled):
    pyplot.switch_backend("agg")
    figure = cg.pl.group_sizes(labelled)
    assert pyplot.gcf() is figure
    pyplot.close(figure)


@pytest.mark.parametrize("plot", [cg.pl.elbow, cg.pl.convergence, cg.pl.variance_shares])
def test_a_missing_record_is_named(labelled, plot):
    with pytest.raises(KeyError, match="is not in uns"):
        plot(labelled)


@pytest.mark.parametrize("plot", [cg.pl.embeddings, cg.pl.mixing, cg.pl.batch_effects])
def test_an_anndata_in_place_of_a_comparison_is_explained(labelled, plot):
    with pytest.raises(TypeError, match="metrics.compare"):
        plot(labelled)
