"""scPLS (Chen and Zhou 2017): remove hidden confounders, which control genes give away.

With each gene centred, a cell's controls are ``x = Lx z + e`` and its targets ``y = Ly z + Lu u + e``. The
confounders ``z`` and the biological factors ``u`` are standard normal, and the noise is independent between
genes. The corrected targets are ``y - Ly E[z | x, y]``.

- `correlation`: the data, as a product with the genes' correlation matrix, which is never built.
- `em`: the parameters, and the E and M steps.
- `start`, `passes`, `sketch`: starting values, the iteration, and what keeps its passes few.
- `variants`: the paper's plain EM, EM-in-chunks and control-gene PCA.
- `search`: the numbers of factors.
- `fitting`, `model`, `estimator`: options to a fit, a fit to a correction, and the public class.
"""
