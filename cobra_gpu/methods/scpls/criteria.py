"""How a fit is judged: by BIC, and by whether the controls support its confounders.

BIC alone is not safe. It calls a factor a confounder once the controls are slightly correlated with it, and
the correction then removes all of it. So a model is admitted only if the controls, without the targets,
predict at least half of the variance of each of its confounders.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.methods.scpls.correlation import Correlation
from cobra_gpu.methods.scpls.em import Parameters
from cobra_gpu.methods.scpls.passes import Fit

MIN_SUPPORT = 0.5
NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class Candidate:
    """A fit, its BIC for standardised genes, and the support of its confounders."""

    fit: Fit
    bic: float
    support: NDArray[np.float64]

    @property
    def numbers(self) -> tuple[int, int]:
        return self.fit.parameters.n_confounders, self.fit.parameters.n_factors

    @property
    def least_support(self) -> float:
        return float(self.support.min(initial=1.0))

    @property
    def admitted(self) -> bool:
        return self.least_support >= MIN_SUPPORT


def assess(data: Correlation, fit: Fit) -> Candidate:
    kz, ku = fit.parameters.n_confounders, fit.parameters.n_factors
    n_loadings = data.n_genes * kz + (data.n_genes - data.n_controls) * ku
    n_rotations = math.comb(kz, 2) + math.comb(ku, 2)
    penalty = (n_loadings - n_rotations + data.n_genes) * math.log(data.n_cells)
    return Candidate(fit, penalty - 2 * data.n_cells * fit.trace[-1], support(data, fit.parameters))


def support(data: Correlation, parameters: Parameters) -> NDArray[np.float64]:
    """The squared canonical correlations of ``z`` with ``E[z | x]``, largest first.

    They use the controls' observed correlations, because the model's miss any factor that the controls keep to
    themselves, such as the volume of spike-in that was added.
    """
    q, kz = parameters.n_controls, parameters.n_confounders
    if not kz:
        return np.empty(0)
    loadings = parameters.loadings[:q, :kz]
    predictors = data.backend.xp.linalg.qr(loadings / parameters.noise[:q, None]).Q
    cross = data.backend.to_host(predictors.T @ loadings)
    own = data.backend.to_host(predictors.T @ data.controls.times(predictors))
    return np.linalg.eigvalsh(cross.T @ np.linalg.pinv(own, NEGLIGIBLE, hermitian=True) @ cross)[::-1].clip(
        0, 1
    )
