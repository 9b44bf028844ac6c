"""A low-rank stand-in for the data, so that one pass over many cells pays for many steps.

A step is a step of subspace iteration, which crawls when the last factor kept is hardly stronger than the
first one left out, as on most real data. So each pass multiplies the correlation matrix ``S`` by an
orthonormal basis ``Q`` of the weights and of a few spare directions, which settle on the next strongest
factors. Nystrom's ``S Q inv(Q' S Q) Q' S`` is at most ``S`` and equals it on ``Q``. The likelihood that
it gives is thus a lower bound that is exact at the current parameters: raising it raises the true one.
"""

from dataclasses import dataclass

from array_api_compat import array_namespace

from cobra_gpu.backend import Array
from cobra_gpu.methods.eigen import Operator
from cobra_gpu.methods.scpls.em import Parameters

# Noise alone has eigenvalues near 1. Raising the ones near 0 only lowers the bound.
MIN_EIGENVALUE = 1e-6


@dataclass(frozen=True)
class Sketch:
    """``root @ root.T`` stands for the correlation matrix; `spare` seeds the next sketch."""

    root: Array
    spare: Array

    def times(self, weights: Array) -> Array:
        """Multiply `weights` by the stand-in."""
        return self.root @ (self.root.T @ weights)


def sketch(correlation: Operator, parameters: Parameters, spare: Array) -> Sketch:
    """Sketch the data in one pass, exactly along the weights of `parameters`."""
    xp = array_namespace(spare)
    deviation = xp.sqrt(parameters.noise)[:, None]
    basis = xp.linalg.qr(xp.concat([parameters.loadings, spare], axis=1) / deviation).Q / deviation
    product = correlation(basis)
    values, vectors = xp.linalg.eigh(basis.T @ product)
    root = product @ (vectors / xp.sqrt(xp.maximum(values, MIN_EIGENVALUE)))
    return Sketch(root, spare=product[:, parameters.loadings.shape[1] :])
