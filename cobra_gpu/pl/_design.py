"""Which batches hold which cell types."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cobra_gpu.metrics.labels import read_labels
from cobra_gpu.metrics.results import find_result
from cobra_gpu.pl._style import MOST_TICKS, canvas, plain, ticks

TINY = 10
"""Estimating a group's mean from fewer cells than this removes over a tenth of their own variance."""
TINY_COLOUR = "#f6b26b"
MOST_NUMBERED_COLUMNS = 18
MOST_NUMBERED_ROWS = 40


def group_sizes(
    adata: AnnData,
    batch_key: str | Sequence[str] | None = None,
    label_key: str | None = None,
    *,
    figure: Figure | None = None,
) -> Figure:
    """Plot the number of cells of each type in each batch, with the empty and the tiny groups marked.

    A type's batch effect is estimated from each group alone, so it is noisy in a group of under ten cells.

    Parameters
    ----------
    adata
        Only `obs` and `uns` are read.
    batch_key, label_key
        Columns of `obs`. The defaults are those that the correction used, or else its pseudo-cell types.
    figure
        An empty figure to draw on. The default is a new one from pyplot.

    Returns
    -------
    The figure. The column with more levels runs down the page.
    """
    labels = read_labels(adata, find_result(adata, None), batch_key, label_key, ())
    types = labels.clusters[0] if labels.clusters and labels.cell_type.isna().all() else labels.cell_type
    if types.isna().any():
        types = types.cat.set_categories(types.cat.categories.union(["(none)"], sort=False)).fillna("(none)")
    across, down = sorted((types, labels.batch), key=lambda column: len(column.cat.categories))
    sizes = np.zeros((len(down.cat.categories), len(across.cat.categories)), np.int64)
    np.add.at(sizes, (down.cat.codes, across.cat.codes), 1)
    numbered = sizes.shape[1] <= MOST_NUMBERED_COLUMNS and sizes.shape[0] <= MOST_NUMBERED_ROWS
    height, width = np.minimum(sizes.shape, MOST_TICKS) * ((0.27, 0.55) if numbered else (0.125, 0.3))
    figure = canvas(figure, np.clip(3.5 + width, 6.5, 14), 2.4 + height)
    axes, tiny = figure.subplots(), (sizes > 0) & (sizes < TINY)

    blues = ListedColormap(colormaps["Blues"](np.linspace(0.15, 0.65, 64)))
    colours = blues.with_extremes(under=TINY_COLOUR, bad="white")
    scale = LogNorm(TINY, max(int(sizes.max()), 10 * TINY))
    image = axes.imshow(np.ma.masked_equal(sizes, 0), colours, scale, aspect="auto", interpolation="none")
    y, x = np.nonzero(sizes == 0)
    axes.scatter(x, y, 20 if numbered else 8, "0.5", marker="x", linewidths=0.8)
    if numbered:
        for row, column in np.argwhere(sizes):
            axes.text(column, row, f"{sizes[row, column]:,}", ha="center", va="center", fontsize="small")
    else:
        figure.colorbar(image, label="Cells", format="{x:,.0f}", shrink=min(1, 3 / height))

    size = "small" if numbered else "x-small"
    axes.set_xticks(
        *ticks(list(across.cat.categories)), rotation=40, ha="right", rotation_mode="anchor", size=size
    )
    axes.set_yticks(*ticks(list(down.cat.categories)), size=size)
    axes.set(xlabel=plain(across.name), ylabel=plain(down.name))
    figure.legend(
        [Line2D([], [], marker="x", linestyle="", color="0.5"), Patch(color=TINY_COLOUR)],
        [f"empty ({np.sum(sizes == 0):,})", f"under {TINY} cells ({tiny.sum():,})"],
        loc="outside upper center",
        ncols=2,
        frameon=False,
        title="Cells in each group",
    )
    return figure
