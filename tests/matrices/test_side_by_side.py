import numpy as np
import scipy.sparse as sp

from cobra_gpu.matrices import open_matrix
from cobra_gpu.matrices.side_by_side import SideBySide


def test_two_matrices_multiply_as_one(tier):
    rng = np.random.default_rng(0)
    X, right = rng.poisson(1, (30, 9)).astype(float), rng.normal(size=(9, 2))
    with open_matrix(sp.csr_array(X[:, :4]), tier) as first, open_matrix(X[:, 4:], tier) as second:
        both = SideBySide(first, second).cached()
        np.testing.assert_allclose(tier.to_host(both.gram(tier.asarray(right))), X.T @ X @ right)
        np.testing.assert_allclose(tier.to_host(both.gram()), X.T @ X)
        for genes in ([1, 3], [0, 5, 8]):
            moments = both.genes(np.array(genes)).group_moments(np.zeros(30, int), 1)
            np.testing.assert_allclose(tier.to_host(moments)[0, 1], (X[:, genes] ** 2).sum(axis=0))
