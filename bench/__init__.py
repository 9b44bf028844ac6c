"""Benchmarks and experiments. Run each from the project root as ``python -m bench.NAME``."""
