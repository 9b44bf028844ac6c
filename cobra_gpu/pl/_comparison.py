"""The cells before and after a correction."""

import numpy as np
from matplotlib.figure import Figure

from cobra_gpu.metrics import Comparison
from cobra_gpu.pl._style import AFTER, BEFORE, canvas, legend, open_frame, palette, percent, plain

MOST_TYPES = 60


def embeddings(comparison: Comparison, *, figure: Figure | None = None) -> Figure:
    """Plot the first two principal components before and after, by batch, by cell type and by covariate.

    Parameters
    ----------
    comparison
        From `cobra_gpu.metrics.compare`.
    figure
        An empty figure to draw on. The default is a new one from pyplot.

    Returns
    -------
    The figure, with a row of two axes for each column of ``comparison.cells``.
    """
    cells = _checked(comparison).cells
    figure = canvas(figure, 10.5, 3.9 * cells.shape[1])
    order = np.random.default_rng(0).permutation(len(cells))  # so that no level is drawn over the others
    area = np.clip(15_000 / len(cells), 4, 25)
    for row, (name, labels) in zip(
        figure.subplots(cells.shape[1], 2, squeeze=False), cells.items(), strict=True
    ):
        colours = palette(len(labels.cat.categories))[labels.cat.codes.to_numpy()[order]]
        for axes, stage, scores in zip(
            row, ("Before", "After"), (comparison.before, comparison.after), strict=True
        ):
            x, y = np.pad(scores[order], [(0, 0), (0, 1)]).T[:2]
            axes.scatter(x, y, area, colours, linewidths=0, alpha=0.8, rasterized=True)
            open_frame(axes).set(
                title=f"{stage}, by {plain(name)}", xlabel="PC 1", ylabel="PC 2", xticks=[], yticks=[]
            )
        legend(row[1], str(name), list(labels.cat.categories))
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
