"""Tools that read an AnnData and give a table."""

from cobra_gpu.tl._differential import differential_expression

__all__ = ["differential_expression"]
