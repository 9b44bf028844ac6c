"""scPLS (Chen and Zhou 2017): remove hidden confounders, which are identified by control genes.

With each gene centred, a cell's controls are ``x = Lx z + e`` and its targets ``y = Ly z + Lu u + e``. The
confounders ``z`` and the biological factors ``u`` are standard normal, and the noise is independent between
genes. The corrected targets are ``y - Ly E[z | x, y]``.

- `settings`, `fit`, `estimator`: the options, the function that fits a `FactorModel`, and the public class.
- `logarithm`: from counts to the values that are corrected.
- `correlation`: products with the genes' correlation matrix. Only these run on the device.
- `em`, `start`, `passes`: the E and M steps, starting values, and the iteration.
- `variants`: the paper's plain EM, EM-in-chunks and control-gene PCA.
- `search`, `controls`: the numbers of factors, and the tests that a confounder must pass.
"""
