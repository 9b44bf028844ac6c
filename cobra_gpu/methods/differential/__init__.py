"""Differential expression: a test of the measured counts, with the batch in the model."""
