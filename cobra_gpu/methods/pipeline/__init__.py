"""COBRA from end to end. Arrays, the estimator, `pp` and the command line all go through `fit`.

- `fit`: normalise, find the cell types if they are not given, plan, and estimate the effects.
- `components`: the PCA of the corrected matrix.
- `model`, `genes`, `storage`: a fit that is kept, its genes in another matrix, and its file.
- `query`: a model as a reference, and new cells mapped onto it.
- `absent`, `spelling`: warnings about genes that a batch lacks, and about labels that it spells otherwise.
- `estimator`: the public interface for arrays.
"""
