"""Corrected counts: COBRA's design on the count scale, applied by thinning and adding counts."""
