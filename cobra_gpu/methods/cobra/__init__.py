"""COBRA (paper, section 2.1.1) in two passes over the matrix.

The paper's ``y - X'ψ`` equals ``y - P_full y + P_bio y``, with the least-squares projections onto

    full: ~ batch * cell_type * (covariates)        bio: ~ cell_type * (covariates)

Within a *stratum*, a combination of batch, type and categorical covariates, both fits are a mean plus a slope
on each numeric covariate. So they depend on the data only through a few weighted sums per stratum, and the
cells x terms design matrix is never built:

1. `strata`, `design`: from the metadata alone, on the host, give each cell its stratum and weights, and
   build the projections that act on the table of sums. All ranks are decided here.
2. `effects`: sum the rows of each stratum, project the table (`projection`) to get the batch effects, and
   subtract them from each row.

Several batch keys add up within a type: ``batch`` above is then ``(batch_1 + batch_2 + ...)``.

`tables` keeps a fit for other cells and new batches.
`confounding` measures how far a covariate follows the batches, and holds the within-batch estimator.
"""
