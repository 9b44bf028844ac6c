"""Pieces of HTML. Each function escapes the text that it is given, so that labels stay text."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from html import escape
from importlib.resources import files
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

# Text is left to the browser, which has fonts for every script. The salt makes two runs give the same bytes.
DRAWING: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "cobra_gpu",
    "svg.image_inline": True,
    "text.usetex": False,
}


def element(tag: str, text: Any) -> str:
    return f"<{tag}>{escape(str(text))}</{tag}>"


def banner(outcome: str, summary: str, details: Iterable[str]) -> str:
    """A box in the outcome's colour, with the summary's first sentence as its heading."""
    heading, _, reason = summary.partition(". ")
    items = "".join(element("li", line) for line in details)
    body = element("h2", heading.rstrip(".")) + element("p", reason) + f"<ul>{items}</ul>" * bool(items)
    return f'<div class="verdict {escape(outcome.replace(" ", "-"))}">{body}</div>'


def alerts(texts: Iterable[str]) -> str:
    return "".join(f'<p class="alert">{escape(text)}</p>' for text in texts)


def table(frame: pd.DataFrame, *, header: bool = True) -> str:
    """The index makes the first column."""
    head = "".join(element("th", name) for name in [frame.index.name or "", *frame.columns])
    rows = (
        element("th", name) + "".join(element("td", cell) for cell in cells)
        for name, *cells in frame.itertuples()
    )
    body = "".join(f"<tr>{row}</tr>" for row in [*[head] * header, *rows])
    return f'<div class="scroll"><table class="{"numbers" if header else "facts"}">{body}</table></div>'


def picture(plot: Callable[..., Figure], *arguments: Any, alt: str) -> str:
    """A plot as an inline image. The figure is not pyplot's, so no window opens and nothing stays in memory."""
    drawing = io.BytesIO()
    with rc_context(DRAWING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plot(*arguments, figure=Figure()).savefig(drawing, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
    return f'<img alt="{escape(alt)}" src="{source}">'


def document(title: str, parts: Iterable[str]) -> str:
    """The page. Its policy forbids scripts and requests, whatever it holds."""
    style = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    lines = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
        "style-src 'unsafe-inline'\">",
        f"{element('title', title)}<style>{style}</style></head><body>{element('h1', title)}",
        *parts,
        "</body></html>\n",
    ]
    return "\n".join(lines).encode("ascii", "xmlcharrefreplace").decode()
