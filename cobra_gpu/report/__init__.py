"""One self-contained HTML page on a correction: its warnings, scores and plots."""

from cobra_gpu.report._page import html, render

__all__ = ["html", "render"]
