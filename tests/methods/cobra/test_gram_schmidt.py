import numpy as np

from cobra_gpu.methods.cobra.gram_schmidt import Grouping, orthonormalize


def test_nearly_collinear_columns_become_orthonormal_to_rounding_error():
    rng = np.random.default_rng(0)
    columns, codes = rng.normal(size=100) + 1e-5 * rng.normal(size=(4, 100)), np.arange(100) % 2
    basis, maps = orthonormalize(columns, Grouping(codes), np.zeros((4, 2)))
    for group in (0, 1):
        own = basis[:, codes == group]
        np.testing.assert_allclose(own @ own.T, np.eye(4), atol=1e-14)
        np.testing.assert_allclose(maps[group].T @ columns[:, codes == group], own, atol=1e-9)
