"""Pseudo-cell types (paper, section 2.1.2): PCA, then K-means and batch correction in turn.

1. `space`: choose the genes and find the principal components, on a sample of the cells.
2. `loop`: cluster, correct, and repeat. A flavor makes the choices within that frame: `paper` as published, and
   `default` with a start that allows for composition (`offsets`) and a K found by `merging` fine clusters.
3. `classifier`: assign every cell, now or later, to the nearest centre as its batch shows it.

`estimate` runs the three. What there is per cell stays on the device; tables per cluster are on the host, so
every decision is taken by the same code whatever the device.
"""
