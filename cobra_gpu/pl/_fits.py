"""What the pseudo-cell types and scPLS recorded while they were fitted."""

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.pl._style import AFTER, ALERT, BEFORE, canvas, open_frame, percent
from cobra_gpu.slots import column, lookup

HISTORY = {"n_clusters": "Clusters", "silhouette": "Silhouette", "bic": "BIC"}
SOURCES = {"confounders": ALERT, "biology": AFTER, "noise": "#d5d8dc"}


def elbow(adata: AnnData, *, figure: Figure | None = None) -> Figure:
    """Plot the variance of each principal component, and mark those that gave the pseudo-cell types.

    Parameters
    ----------
    adata
        After `pp.pseudo_cell_types`, or `pp.cobra` without labels.
    figure
        An empty figure to draw on. The default is a new one from pyplot.

    Returns
    -------
    The figure.
    """
    record = _record(adata, PSEUDO)
    shares, used = np.asarray(record["variance_ratio"]), int(record["n_pcs"])
    figure = canvas(figure, 6, 3.2)
    axes = figure.subplots()
    _steps(axes, shares, "Principal component", "Variance explained", BEFORE)
    axes.plot(np.arange(1, used + 1), shares[:used], "o", color=AFTER, markersize=5)
    axes.yaxis.set_major_formatter(percent)
    axes.set(ylim=(0, None), title=f"The first {used} components were clustered")
    return figure


def convergence(adata: AnnData, key: str = PSEUDO, *, figure: Figure | None = None) -> Figure:
    """Plot the rounds that found the pseudo-cell types, or the passes of an scPLS fit.

    Parameters
    ----------
    adata
        After `pp.pseudo_cell_types`, `pp.cobra` without labels, or `pp.scpls`.
    key
        The record in `uns`: "pseudo_cell_type", or the ``result_key`` of `pp.scpls`, which is "scpls" by default.
    figure
        An empty figure to draw on. The default is a new one from pyplot.

    Returns
    -------
    The figure: the number of clusters, silhouette and BIC, with the round that was kept, or the log-likelihood.
    """
    record = _record(adata, key)
    if "log_likelihood" in record:
        figure = canvas(figure, 6, 3.2)
        axes, trace = figure.subplots(), np.asarray(record["log_likelihood"])
        _steps(axes, trace - trace[:1], "Pass", "Gain in log-likelihood", AFTER)
        axes.set_title("Converged" if record["converged"] else "Stopped before converging")
        return figure
    history, kept = lookup(record, "history", f"uns[{key!r}]"), int(record["round"])
    figure = canvas(figure, 10.5, 2.8)
    for axes, (name, title) in zip(figure.subplots(1, len(HISTORY)), HISTORY.items(), strict=True):
        values = np.asarray(history[name])
        _steps(axes, values, "Round", title, AFTER)
        axes.plot(kept + 1, values[kept], "o", color=ALERT, fillstyle="none", markersize=11, label="kept")
    figure.axes[0].yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    figure.axes[-1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def variance_shares(adata: AnnData, key: str = "scpls", *, figure: Figure | None = None) -> Figure:
    """Plot how scPLS divides each gene's variance among confounders, biology and noise.

    Parameters
    ----------
    adata
        After `pp.scpls`.
    key
        Its ``result_key``.
    figure
        An empty figure to draw on. The default is a new one from pyplot.

    Returns
    -------
    The figure: the distribution of each share over the target genes, and over the controls.
    """
    _record(adata, key)
    role = column(adata.var, f"{key}_role", "var")
    shares = np.column_stack([column(adata.var, f"{key}_share_{source}", "var") for source in SOURCES])
    figure = canvas(figure, 8, 3.4)
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ("target", "control"), strict=True):
        chosen = shares[(role == name).to_numpy()]
        open_frame(axes).set(title=f"{name.capitalize()}s ({len(chosen):,})", ylim=(-0.02, 1.02))
        if len(chosen):
            parts = axes.boxplot(
                chosen, whis=(0, 100), widths=0.5, patch_artist=True, medianprops={"color": "k"}
            )
            for box, colour in zip(parts["boxes"], SOURCES.values(), strict=True):
                box.set_facecolor(colour)
            medians = zip(SOURCES, np.median(chosen, axis=0), strict=True)
            axes.set_xticks(
                [1, 2, 3], [f"{source}\nmedian {median:.1%}" for source, median in medians], size="small"
            )
    figure.axes[0].set_ylabel("Share of a gene's variance")
    figure.axes[0].yaxis.set_major_formatter(percent)
    return figure


def _record(adata: AnnData, key: str) -> Any:
    if not isinstance(adata, AnnData):
        raise TypeError(f"This function takes an AnnData, not {type(adata).__name__}.")
    return lookup(adata.uns, key, "uns")


def _steps(axes: Axes, values: Any, step: str, quantity: str, colour: str) -> None:
    axes.plot(
        np.arange(1, len(values) + 1), values, "o-", color=colour, markersize=4 if len(values) <= 60 else 0
    )
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    open_frame(axes).set(xlabel=step, ylabel=quantity)
