"""One self-contained HTML page on a correction: its verdict, warnings, scores and plots."""

from cobra_gpu.report._page import html

__all__ = ["html"]
