"""Seeded simulations with a known truth, shared by the demo, the tests and the benchmarks."""

from cobra_gpu.datasets._atlas import atlas
from cobra_gpu.datasets._confounders import hidden_confounders
from cobra_gpu.datasets._paper import case_control, cell_types, trajectory

__all__ = ["atlas", "case_control", "cell_types", "hidden_confounders", "trajectory"]
