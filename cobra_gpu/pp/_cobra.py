"""`pp.cobra`."""

from collections.abc import Sequence
from typing import Any

from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.methods import normalization
from cobra_gpu.methods.messages import report
from cobra_gpu.methods.pseudo.options import ClusterCount, FlavorName, Options, PcCount
from cobra_gpu.pp._cobra_request import Request
from cobra_gpu.pp._pseudo import Clustering
from cobra_gpu.slots import Slot, keys


def cobra(
    adata: AnnData,
    batch_key: str,
    *,
    label_key: str | None = None,
    covariates: str | Sequence[str] = (),
    normalize: normalization.Request = "auto",
    layer: str | None = None,
    obsm: str | None = None,
    mask_var: Any = None,
    key_added: str | None = None,
    orthogonalize: bool = True,
    keep_singletons: bool = True,
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    use_rep: str | None = None,
    device: Device = "auto",
    rng: Any = 0,
    inplace: bool = True,
) -> Any:
    """Remove cell-type-specific batch effects from every gene.

    Parameters
    ----------
    adata
        In memory, on a GPU, in Dask, backed or read lazily. No buffer or file of it is ever written to.
    batch_key
        The column of `obs` with the batches.
    label_key
        The column with the cell types. None estimates pseudo-cell types.
    covariates
        Columns to preserve. Numeric ones are slopes, and the others are factors.
    normalize
        "log", "paper" (see `pp.normalize`) or "none". "auto" gives whole numbers "log", uses negative or
        logarithmic values as given, and refuses what is neither. An embedding is never normalised.
    layer, obsm
        A layer or an embedding to read and replace, instead of `X`.
    mask_var
        The genes from which pseudo-cell types are found: a boolean column of `var`, or a mask. The default is
        "highly_variable" where it exists, and otherwise up to 2,000 genes are chosen.
    key_added
        A layer (or, with `obsm`, an embedding) for the result, so that nothing is replaced.
    orthogonalize, keep_singletons, device, rng
        As in `cobra_gpu.correct`.
    flavor, n_clusters, n_pcs, use_rep
        How pseudo-cell types are found, as in `pp.pseudo_cell_types`.
    inplace
        False returns the corrected matrix and writes nothing.

    Returns
    -------
    With `inplace`, None. It sets

    - `X`, the layer or the embedding: the dense corrected matrix, where the input was.
    - ``layers["counts"]``: the raw counts, if they are replaced in `X` and that layer does not exist.
    - ``uns["cobra"]``: the parameters, the normalisation used, ``n_singletons``, the ``warnings``, and with
      covariates the table ``contrasts`` of how far the batches explain each of them.
    - ``obs["pseudo_cell_type"]`` and ``uns["pseudo_cell_type"]``, without `label_key`: see `pp.pseudo_cell_types`.
    - ``uns["cobra_log"]``: the slots that hold logarithms, if the counts were normalised.

    Notes
    -----
    Any correction breaks the ties at zero, so rank tests such as Wilcoxon's find false differences in the
    result. Use a t-test on it, or test ``layers["counts"]`` with the batch in the model.
    """
    source = Slot.of(layer, obsm)
    target = source.target(key_added)
    clustering = Clustering(Options(flavor, n_clusters, n_pcs), use_rep)
    request = Request(
        batch_key,
        label_key,
        keys(covariates),
        normalize,
        mask_var,
        orthogonalize,
        keep_singletons,
        rng,
        clustering,
    )
    with source.open(adata, device, compute_bound=label_key is None) as matrix:
        matrix.require_room()
        fit = request.fit(adata, source, matrix, will_collect=True)
        report(fit.record["warnings"], fit.correction.n_singletons)
        return fit.outcome(adata, source, target).deliver(adata, inplace=inplace)
