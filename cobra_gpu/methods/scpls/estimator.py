"""scPLS for arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
import pandas as pd

from cobra_gpu.backend import Array, Device
from cobra_gpu.matrices import Matrix, MatrixLike, open_matrix
from cobra_gpu.matrices.side_by_side import SideBySide
from cobra_gpu.methods.messages import warn
from cobra_gpu.methods.scpls.fit import SOURCES, FactorModel, fit, subtract
from cobra_gpu.methods.scpls.settings import Algorithm, ScPLSSettings
from cobra_gpu.methods.settings import Estimator, Seed


class ScPLS(Estimator):
    """Remove hidden confounders from target genes, with the help of control genes.

    `targets` and `controls` are cells x genes matrices of the same cells: dense or sparse, on the host, on a GPU,
    on disk or in Dask. Their values are used as given, so take logarithms of counts first, or use `pp.scpls`.
    Rarely detected genes are left out of the fit, and then corrected by a regression on its factors.

    Parameters
    ----------
    n_confounders
        The number of factors that act on the controls and the targets, and are removed. None chooses it,
        among the factors that the controls alone can predict and that are specific to them. It may choose 0.
    n_factors
        The number of biological factors, which act on the targets only and are kept. None chooses it,
        and 0 is the paper's reduced model.
    method
        "fast" reaches the maximum of the likelihood in tens of passes. "em" is the paper's plain EM, "chunks"
        its EM-in-chunks, and "pca" its baseline, a regression on the controls' principal components. Numbers
        that are None are always chosen with "fast".
    max_factors
        The most factors that the search may add, of both kinds together.
    chunk_size
        The targets in a chunk, for "chunks".
    max_iter, tol
        The fit ends after `max_iter` passes, with a warning, or once no standardised loading and no logarithm
        of a noise variance moves by `tol`.
    device
        "cpu", "cuda", or "auto" for the data's own GPU, a usable GPU where that is faster, or else the CPU.
    rng
        The seed for the starting values and the chunks.

    Attributes
    ----------
    n_confounders_, n_factors_
        The numbers used.
    confounders_, factors_
        The scores of the fitted cells: cells x confounders, and cells x biological factors.
    control_loadings_, confounder_loadings_, factor_loadings_
        The paper's ``Lx``, ``Ly`` and ``Lu``: genes x factors. To correct the controls too, subtract
        ``confounders_ @ control_loadings_.T``.
    control_noise_, noise_
        The noise variances of the controls and of the targets.
    variance_shares_
        A table of each target's shares of variance from confounders, biology and noise; zeros if it is constant.
    support_
        The shares of the confounders' variance that the controls alone predict, largest first.
    log_likelihood_, converged_
        The log-likelihood of the fitted genes at each pass of the final fit, and whether that reached `tol`.
    bic_
        A table of the models that were compared.

    Examples
    --------
    >>> from cobra_gpu.datasets import hidden_confounders
    >>> X = hidden_confounders(n_targets=1000, n_controls=50, n_confounders=6, n_factors=10).X
    >>> model = ScPLS()
    >>> model.fit_transform(X[:, :1000], X[:, 1000:]).shape
    (200, 1000)
    >>> model.n_confounders_, model.n_factors_
    (6, 10)
    """

    def __init__(
        self,
        n_confounders: int | None = None,
        n_factors: int | None = None,
        *,
        method: Algorithm = "fast",
        max_factors: int = ScPLSSettings.max_factors,
        chunk_size: int = ScPLSSettings.chunk_size,
        max_iter: int = ScPLSSettings.max_iter,
        tol: float = ScPLSSettings.tol,
        device: Device = "auto",
        rng: Seed = 0,
    ) -> None:
        self._store(locals())
        self._model: FactorModel | None = None

    def fit(self, targets: MatrixLike, controls: MatrixLike) -> Self:
        """Estimate the model, and set the attributes."""
        with _open(targets, controls, self.device) as both:
            self._fit(both)
        return self

    def transform(self, targets: MatrixLike, controls: MatrixLike) -> Array:
        """Correct any cells, given the fitted genes in the fitted order.

        Returns
        -------
        The dense corrected targets, where `targets` was: NumPy, CuPy or lazy Dask. float64 stays float64, and
        everything else becomes float32. The fitted cells keep each gene's mean.
        """
        if self._model is None:
            raise ValueError("This ScPLS has not been fitted: call fit first.")
        with _open(targets, controls, self.device) as both:
            _require_genes("controls", both.left, self._control_genes)
            _require_genes("targets", both.right, self._target_genes)
            both.right.require_room()
            for part in (both.left, both.right):
                part.require_finite(part.group_sums())
            confounders = self._model.scores(both)[:, : self.n_confounders_]
            return subtract(both.right, confounders, self.confounder_loadings_).collect()

    def fit_transform(self, targets: MatrixLike, controls: MatrixLike) -> Array:
        """`fit`, then `transform` of the same cells."""
        with _open(targets, controls, self.device) as both:
            both.right.require_room()
            self._fit(both)
            return subtract(both.right, self.confounders_, self.confounder_loadings_).collect()

    def _fit(self, both: SideBySide) -> None:
        settings = ScPLSSettings.pick(self.get_params())
        q, values = both.left.shape[1], both.cached()
        model, scores = fit(values, np.arange(both.shape[1]) < q, settings)
        self._model = model
        self._control_genes, self._target_genes = _genes(both.left), _genes(both.right)
        self.n_confounders_, self.n_factors_ = model.n_confounders, model.n_factors
        self.confounders_, self.factors_ = np.hsplit(scores, [model.n_confounders])
        self.control_loadings_ = model.loadings[:q, : model.n_confounders]
        self.confounder_loadings_, self.factor_loadings_ = np.hsplit(
            model.loadings[q:], [model.n_confounders]
        )
        self.control_noise_, self.noise_ = model.noise[:q], model.noise[q:]
        self.variance_shares_ = pd.DataFrame(model.shares()[q:], self._target_genes, SOURCES)
        self.support_, self.bic_ = model.support, model.bic
        self.log_likelihood_, self.converged_ = model.log_likelihood, model.converged
        warn(model.notes)


@contextmanager
def _open(targets: MatrixLike, controls: MatrixLike, device: Device) -> Iterator[SideBySide]:
    if getattr(controls, "shape", ())[1:] == (0,):
        raise ValueError("No controls were given: the matrix of controls has no genes.")
    with (
        open_matrix(targets, device, compute_bound=True) as right,
        open_matrix(controls, right.backend) as left,
    ):
        if left.shape[0] != right.shape[0]:
            transposed = len({*left.shape} & {*right.shape}) > 0
            hint = " A matrix looks transposed: both must be cells x genes." if transposed else ""
            raise ValueError(
                f"targets has {right.shape[0]:,} cells, but controls has {left.shape[0]:,}.{hint}"
            )
        yield SideBySide(left, right)


def _genes(matrix: Matrix) -> pd.Index:
    return pd.RangeIndex(matrix.shape[1]) if matrix.gene_names is None else pd.Index(matrix.gene_names)


def _require_genes(name: str, matrix: Matrix, fitted: pd.Index) -> None:
    given = _genes(matrix)
    if len(given) != len(fitted):
        raise ValueError(f"{name} has {len(given):,} genes, but {len(fitted):,} were fitted.")
    if not (isinstance(given, pd.RangeIndex) or isinstance(fitted, pd.RangeIndex) or given.equals(fitted)):
        first = int(np.argmax(given != fitted))
        raise ValueError(
            f"Column {first} of {name} is {given[first]!r}, but {fitted[first]!r} was fitted there."
        )
