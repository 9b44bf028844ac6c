"""`pp.scpls`."""

import warnings
from typing import Any

from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.methods.scpls.logarithm import Normalize
from cobra_gpu.methods.scpls.settings import Method, ScPLSSettings
from cobra_gpu.pp._scpls_request import Request
from cobra_gpu.slots import Slot


def scpls(
    adata: AnnData,
    controls: Any,
    *,
    n_confounders: int | None = None,
    n_factors: int | None = None,
    targets: Any = None,
    normalize: Normalize = "auto",
    size_factors: Any = None,
    spike_ins: Any = None,
    layer: str | None = None,
    key_added: str | None = None,
    result_key: str = "scpls",
    method: Method = "fast",
    max_factors: int = ScPLSSettings.max_factors,
    chunk_size: int = ScPLSSettings.chunk_size,
    max_iter: int = ScPLSSettings.max_iter,
    tol: float = ScPLSSettings.tol,
    device: Device = "auto",
    rng: Any = 0,
    inplace: bool = True,
) -> Any:
    """Remove the hidden confounders that control genes share with the other genes.

    Calls can be chained: spike-ins for technical noise, then cell-cycle genes, then `pp.cobra`.

    Parameters
    ----------
    adata
        In memory, on a GPU, in Dask, backed or read lazily. No buffer or file of it is ever written to.
    controls
        Gene names, a boolean column of `var`, a mask, or a prefix such as "ERCC-". A string is tried as a column,
        then as one gene's name, then as a prefix. Names that are not in the data get a warning.
    n_confounders, n_factors
        The numbers of confounders, which are removed, and of biological factors, which are kept. None chooses by
        BIC, among the confounders that the controls alone can predict.
    targets
        The genes to correct, given like `controls`. The default is every gene but the controls and the spike-ins.
        Other genes, and constant ones, get the logarithm and no correction.
    normalize
        "log" is ``log10(count + 1)``, and "none" uses the values as given. "auto" gives whole numbers "log", uses
        negative or logarithmic values as given, and refuses what is neither.
    size_factors
        A column of `obs`, or a value per cell, that divides the counts of all genes but the spike-ins.
    spike_ins
        Which genes are spike-ins, given like `controls`. The default is those named like "ERCC-00002" or "SIRV1".
    layer
        A layer to read and replace, instead of `X`.
    key_added
        A layer for the corrected matrix, so that nothing is replaced.
    result_key
        Stands for "scpls" in the names below. Give each call of a chain its own to keep the results of all.
    method, max_factors, chunk_size, max_iter, tol, device, rng
        As in `cobra_gpu.ScPLS`.
    inplace
        False returns the corrected matrix and writes nothing.

    Returns
    -------
    With `inplace`, None. It sets

    - `X` or the layer: the dense corrected matrix, where the input was.
    - ``layers["counts"]``: the raw counts, if they are replaced in `X` and that layer does not exist.
    - ``obsm["X_scpls_confounders"]`` and ``obsm["X_scpls_factors"]``: the cells' scores.
    - ``varm["scpls_confounders"]`` and ``varm["scpls_factors"]``: the genes' loadings.
    - ``var["scpls_role"]``: "control", "target", "constant" or "unused".
    - ``var["scpls_share_confounders"]``, ``var["scpls_share_biology"]`` and ``var["scpls_share_noise"]``: the shares
      of each gene's variance before the correction, or zeros if it was not fitted.
    - ``uns["scpls"]``: the parameters, ``n_confounders`` and ``n_factors`` as used, the ``log_likelihood`` at each
      pass, ``converged``, the table ``bic``, the confounders' ``support``, ``missing_controls`` and the ``warnings``.
    - ``uns["cobra_log"]``: the slots that hold logarithms, if the values were counts.
    """
    source = Slot.of(layer)
    options = ScPLSSettings.pick(locals())
    request = Request(controls, targets, spike_ins, size_factors, normalize, result_key, options)
    with source.open(adata, device, compute_bound=True) as matrix:
        matrix.require_room()
        outcome = request.outcome(adata, source, source.target(key_added), matrix)
        for note in outcome.fields["uns"][result_key]["warnings"]:
            warnings.warn(note, stacklevel=2)
        return outcome.deliver(adata, inplace=inplace)
