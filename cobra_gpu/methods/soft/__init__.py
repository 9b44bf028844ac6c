"""Batch correction without labels, or with some: soft clusters and shrunken effects.

Each cell gets weights ``R`` over fine clusters, and loses ``Σ_k R[cell, k] * effect[batch, k]``. An effect is the
batch's offset plus its interaction with the cluster. Both are random effects, whose sizes are measured.

1. `frame`: the principal components of the variation within batches, from a sample of the cells.
2. `clustering`: K-means, then weights and effects in turn, on the sample's scores. `populations` decides which
   batches and groups of cells may be joined, and `weights` holds the result and weighs any cell.
3. `regression` and `effects`: from the weighted sums of the genes to the table of effects.
4. `estimate` runs these. `reference` is a fit that is kept, for other cells and for new batches.

What there is per cell or per gene stays on the device. Operators and decisions are made on the host, in a fixed
number of rounds, so that rounding cannot make two devices part ways.
"""
