"""The cells before and after a correction."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from cobra_gpu.metrics import Comparison
from cobra_gpu.pl._layout import AXES, Layout, choose_layout, lay_out
from cobra_gpu.pl._style import AFTER, ALERT, BEFORE, canvas, legend, open_frame, palette, percent, plain

MOST_TYPES = 60
MOST_POPULATIONS = 30
MISSING = "#d5d8dc"
FINDINGS = {
    "mixed": ("mixed", "#8db6e2"),
    "own": ("in its own population", "#4d9f6c"),
    "undecided": ("perhaps left unmixed", "#e9b949"),
    "unproven": ("perhaps merged wrongly", "#c49bd6"),
    "unmixed": ("left unmixed", ALERT),
    "merged": ("merged wrongly", "#7b2d90"),
}


def embeddings(comparison: Comparison, *, layout: Layout = "auto", figure: Figure | None = None) -> Figure:
    """Plot the cells before and after, by batch, cell type and covariate, and by the verdict's findings.

    Parameters
    ----------
    comparison
        From `cobra_gpu.metrics.compare`.
    layout
        "umap", which needs umap-learn and compiles on its first use; "quick", a like layout that takes about a
        second; or "pca", the first two components. "auto" is UMAP where it is installed, and otherwise "quick".
    figure
        An empty figure to draw on. The default is a new one from pyplot.

    Returns
    -------
    The figure, with a row of two axes for each column of ``comparison.cells``, and one for the findings unless
    all cells are mixed.
    """
    cells, findings = _checked(comparison).cells, comparison.verdict.cells.cat.remove_unused_categories()
    layout = choose_layout(layout, len(cells))
    rows: list[tuple[str, pd.Series, list[str], Any]]
    rows = [(name, c, list(c.cat.categories), palette(len(c.cat.categories))) for name, c in cells.items()]
    if not rows or set(findings.cat.categories) - {"mixed"}:
        shown = [FINDINGS[kind] for kind in findings.cat.categories]
        rows.append(("finding", findings, [text for text, _ in shown], [colour for _, colour in shown]))
    order = np.random.default_rng(0).permutation(len(cells))  # so that no level is drawn over the others
    places = [lay_out(points, layout)[order] for points in (comparison.before, comparison.after)]
    figure, area = canvas(figure, 10.5, 3.7 * len(rows)), np.clip(12_000 / len(cells), 3, 25)
    for row, (name, labels, levels, colours) in zip(
        figure.subplots(len(rows), 2, squeeze=False), rows, strict=True
    ):
        dots = to_rgba_array([*colours, MISSING])[labels.cat.codes.to_numpy()[order]]
        for axes, stage, (x, y) in zip(row, ("Before", "After"), map(np.transpose, places), strict=True):
            axes.scatter(x, y, area, dots, linewidths=0, alpha=0.8, rasterized=True)
            open_frame(axes).set(title=f"{stage}, by {plain(name)}", xticks=[], yticks=[])
        missing = int(labels.isna().any())
        legend(row[1], str(name), levels + ["(none)"] * missing, [*colours, *[MISSING] * missing])
    figure.axes[-2].set(xlabel=f"{AXES[layout]} 1", ylabel=f"{AXES[layout]} 2")
    return figure


def mixing(comparison: Comparison, *, figure: Figure | None = None) -> Figure:
    """Plot how far each batch's own populations mix with another batch, before and after.

    Parameters
    ----------
    comparison
        From `cobra_gpu.metrics.compare`.
    figure
        An empty figure to draw on. The default is a new one from pyplot.

    Returns
    -------
    The figure, with a line for each row of ``comparison.verdict.populations``, those at fault first, up to 30.
    """
    table = _checked(comparison).verdict.populations
    part = f": {MOST_POPULATIONS} of {len(table):,}" if len(table) > MOST_POPULATIONS else ""
    rank = table["finding"].map(list(FINDINGS).index)
    table = table.loc[rank.sort_values(ascending=False, kind="stable").index[:MOST_POPULATIONS]]
    figure = canvas(figure, 10.5, 1.5 + 0.22 * len(table))
    axes, rows = open_frame(figure.subplots()), np.arange(len(table))
    axes.hlines(rows, table["before"], table["after"], MISSING, zorder=1)
    axes.scatter(table["before"], rows, 14, BEFORE, label="before")
    for kind, (text, colour) in FINDINGS.items():
        if (chosen := (table["finding"] == kind).to_numpy()).any():
            axes.scatter(table["after"][chosen], rows[chosen], 40, colour, label=f"after: {text}")
    names = [f"{plain(p.cells or p.markers)} in {plain(p.batch)} ({p.n_cells:,})" for p in table.itertuples()]
    axes.set_yticks(rows, names, size="small")
    axes.set(title=f"Each batch's own populations{part}", xlim=(-0.03, 1.03), ylim=(len(table), -1))
    axes.set_xlabel("Mixing with the nearest population of another batch (0 apart, 1 mixed)")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return figure


def batch_effects(comparison: Comparison, *, figure: Figure | None = None) -> Figure:
    """Plot the share of each cell type's variance that the batches explain, before and after.

    Parameters
    ----------
    comparison
        From `cobra_gpu.metrics.compare`.
    figure
        An empty figure to draw on. The default is a new one from pyplot.

    Returns
    -------
    The figure, with a pair of bars for each row of ``comparison.by_cell_type``, the largest effect first, up to 60.
    """
    table = _checked(comparison).by_cell_type.sort_values("before", ascending=False, kind="stable")
    part = f": the largest {MOST_TYPES} of {len(table):,}" if len(table) > MOST_TYPES else ""
    table = table.head(MOST_TYPES)
    figure = canvas(figure, 8, 1.3 + 0.32 * len(table))
    axes, rows = open_frame(figure.subplots()), np.arange(len(table))
    for stage, offset, colour in (("before", -0.2, BEFORE), ("after", 0.2, AFTER)):
        bars = axes.barh(rows + offset, table[stage].fillna(0), 0.4, color=colour, label=stage)
        texts = ["" if np.isnan(share) else f"{share:.1%}" for share in table[stage]]
        axes.bar_label(bars, texts, padding=3, fontsize="x-small")
    for row in rows[table["before"].isna()]:
        reason = "in one batch only" if table["n_batches"].iloc[row] == 1 else "too few cells"
        axes.text(0, row, f"  {reason}", va="center", fontsize="small", style="italic")
    axes.set_yticks(rows, [f"{plain(name)} ({size:,})" for name, size in table["n_cells"].items()])
    axes.xaxis.set_major_formatter(percent)
    axes.set(
        title=f"Batch effect by cell type{part}",
        xlabel="Variance within the type that batches explain, beyond chance",
        ylabel="Type (cells)",
        xlim=(0, 1.12 * max(0.01, table[["before", "after"]].fillna(0).max(axis=None))),
        ylim=(len(table) - 0.4, -0.6),
    )
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _checked(comparison: Comparison) -> Comparison:
    if not isinstance(comparison, Comparison):
        raise TypeError(f"This plot takes the result of metrics.compare, not {type(comparison).__name__}.")
    return comparison
