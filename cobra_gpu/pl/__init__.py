"""Plots that show whether a correction worked. Each returns a matplotlib figure."""

from cobra_gpu.pl._comparison import batch_effects, embeddings, mixing
from cobra_gpu.pl._design import group_sizes
from cobra_gpu.pl._fits import convergence, elbow, variance_shares
from cobra_gpu.pl._layout import Layout

__all__ = [
    "Layout",
    "batch_effects",
    "convergence",
    "elbow",
    "embeddings",
    "group_sizes",
    "mixing",
    "variance_shares",
]
