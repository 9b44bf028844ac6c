"""The tests that a factor must pass to be removed as a confounder.

The targets far outnumber the controls, so the likelihood calls a strong biological factor a confounder once the
controls are slightly correlated with it. So the controls alone must predict half of its variance: its *support*.

That is enough if the controls carry no biology, as the model assumes. But a few hundred ordinary genes predict
any cell type. A factor's *enrichment* is its share of the controls' variance over its share of the targets', and
the *leak* is that of the factors that stay biological. Where there is a leak, a confounder must be enriched too.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg

from cobra_gpu.methods.scpls.correlation import Correlation, Floats
from cobra_gpu.methods.scpls.em import Parameters, control_axes, posterior

MIN_SUPPORT = 0.5
ABOVE_CHANCE = 2
MAX_LEAK = 0.2  # spike-ins have up to 0.1, and lists of a cell's own genes 0.3 or more
FEWEST_LOADINGS = 30  # to measure a leak from: with fewer, a confounder that lacks support looks like one
PURE = 4  # times the leak, or 1; random lists of genes reach about 2
ENRICHED = 1.75  # times the later axes; well expressed genes reach 1.6, and weak cycles have 2
STANDARD_ERRORS = 2.5  # 72 random lists of genes reached 2.2
FEWEST_FACTORS, COUNT_SKEW = 3, 0.5
NEGLIGIBLE = 1e-10


def support(data: Correlation, parameters: Parameters) -> Floats:
    """The squared canonical correlations of ``z`` with ``E[z | x]``, largest first.

    They use the controls' observed correlations, because the model's miss any factor that only the controls
    have, such as the volume of spike-in that was added.
    """
    loadings, noise = parameters.loadings[: data.n_controls], parameters.noise[: data.n_controls, None]
    predictors = np.linalg.qr(loadings[:, parameters.on_controls] / noise).Q
    cross = predictors.T @ loadings[:, : parameters.n_confounders]
    own = predictors.T @ data.controls_times(predictors)
    squares = np.linalg.eigvalsh(cross.T @ np.linalg.pinv(own, NEGLIGIBLE, hermitian=True) @ cross)
    return squares[::-1].clip(0, 1)


def count_supported(data: Correlation, free: Parameters) -> int:
    """The most confounders that a model can have whose factors all load on the controls.

    Per cell, loading on the controls gains a factor at most its signal-to-noise ratio there. That must cover BIC's
    price, and be well above the largest ratio that controls of pure noise would have.
    """
    n, q, k = data.n_cells, data.n_controls, free.n_confounders
    least = max(q * np.log(n) / n, ABOVE_CHANCE * (np.sqrt(q) + np.sqrt(k)) ** 2 / (n - 1 - k))
    return int(min(np.sum(control_axes(free)[0] > least), np.sum(support(data, free) >= MIN_SUPPORT)))


def measure_leak(data: Correlation, free: Parameters, axes: Floats) -> float:
    """The joint enrichment of some `axes` of a model whose factors all load on the controls."""
    on_controls, on_targets = _shares(data, free)
    axes = axes @ np.linalg.eigh(axes.T @ on_targets @ axes)[1]
    weights = posterior(free.loadings, free.noise).weights
    axes = axes[:, data.are_shared(weights @ axes)]  # a noisy cell is no leak
    if axes.shape[1] * data.n_controls < FEWEST_LOADINGS:
        # Measured counts, which are skewed, have biology: if the controls predict every factor, they carry it.
        if axes.size or len(axes) < FEWEST_FACTORS or np.median(data.skews) < COUNT_SKEW:
            return 0.0
        axes = np.eye(len(axes))
    return float(
        np.trace(axes.T @ on_controls @ axes) / max(np.trace(axes.T @ on_targets @ axes), NEGLIGIBLE)
    )


def purest(data: Correlation, free: Parameters, leak: float) -> Parameters:
    """Rotate so that the confounders are the supported mixtures of factors that are far more enriched than chance.

    The axis that loads most on cycle genes is part cell type wherever some types divide more. These are not.
    """
    on_controls, on_targets = _shares(data, free)
    enrichments, mixtures = scipy.linalg.eigh(on_controls, on_targets + NEGLIGIBLE * np.eye(len(on_targets)))
    rotated = replace(free, loadings=free.loadings @ np.linalg.qr(mixtures[:, ::-1]).Q)
    counts = range(int(np.sum(enrichments > PURE * max(1, leak))), -1, -1)
    models = (replace(rotated, n_confounders=count) for count in counts)
    return next(each for each in models if np.all(support(data, each) >= MIN_SUPPORT))


def count_enriched(data: Correlation, free: Parameters, axes: Floats) -> int:
    """How many leading `axes` are enriched above those that follow, and significantly above random genes.

    The first test is for well expressed controls: with little noise, every factor has a large share of them.
    """
    on_controls, on_targets = (np.diag(axes.T @ shares @ axes) for shares in _shares(data, free))
    later = np.cumsum(on_controls[:0:-1])[::-1] / np.maximum(np.cumsum(on_targets[:0:-1])[::-1], NEGLIGIBLE)
    errors = np.std((free.loadings[data.n_controls :] @ axes) ** 2, axis=0) / np.sqrt(data.n_controls)
    least = np.maximum(ENRICHED * np.append(later, 0) * on_targets, on_targets + STANDARD_ERRORS * errors)
    return int(np.cumprod(on_controls > least).sum())


def _shares(data: Correlation, free: Parameters) -> tuple[Floats, Floats]:
    """``L'L`` per control, less its sampling error, and per target: ``a' L'L a`` is the share of the factor ``a``."""
    controls, targets = np.vsplit(free.loadings, [data.n_controls])
    error = np.eye(controls.shape[1]) * free.noise[: data.n_controls].mean() / data.n_cells
    return controls.T @ controls / len(controls) - error, targets.T @ targets / len(targets)
