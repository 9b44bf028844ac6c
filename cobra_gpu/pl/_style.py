"""What the plots share: a figure, colours, and labels that stay plain text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

BEFORE, AFTER, ALERT = "#9aa0a6", "#1f66b3", "#d95f02"
LONGEST_LABEL = 30
MOST_LEGEND_ENTRIES = 20
MOST_TICKS = 100


def canvas(figure: Figure | None, width: float, height: float) -> Figure:
    """The caller's figure, or a new one that pyplot can show, at this size in inches."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")
    return figure


def plain(label: Any) -> str:
    """A user's label, short enough to fit and safe from being read as a formula."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    if len(text) > LONGEST_LABEL:  # long labels tend to differ at one of their ends
        text = f"{text[: LONGEST_LABEL // 2]}…{text[1 - LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")


def ticks(labels: Sequence[Any]) -> tuple[list[int], list[str]]:
    """Positions and labels for an axis of levels: all of them, or as many as can be read."""
    positions = list(range(0, len(labels), -(-len(labels) // MOST_TICKS)))
    return positions, [plain(labels[position]) for position in positions]


def palette(n_levels: int) -> NDArray[np.float64]:
    if n_levels <= 20:  # the ten strong colours, then their pale partners
        return colormaps["tab20"](np.r_[0:20:2, 1:20:2][:n_levels])
    return colormaps["turbo"](np.linspace(0.03, 0.97, n_levels))


def legend(axes: Axes, title: str, levels: Sequence[str], colours: Sequence[Any]) -> None:
    """Name the colours beside the axes, or as many of them as fit."""
    shown = np.unique(np.linspace(0, len(levels) - 1, min(len(levels), MOST_LEGEND_ENTRIES)).astype(int))
    dots = [Line2D([], [], marker="o", linestyle="", color=colours[level]) for level in shown]
    part = f" ({len(shown)} of {len(levels):,})" if len(shown) < len(levels) else ""
    box = axes.legend(
        dots,
        ["level"] * len(dots),
        title=plain(title) + part,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        alignment="left",
        labelspacing=0.25,
    )
    for text, level in zip(box.get_texts(), shown, strict=True):
        text.set_text(plain(levels[level]))  # set late, since a legend drops labels that start with "_"


def percent(share: float, position: float) -> str:
    return f"{100 * share:.4g}%"


def open_frame(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    return axes
