"""`pp.cobra`."""

from collections.abc import Sequence

from anndata import AnnData

from cobra_gpu.backend import Array, Device
from cobra_gpu.methods.cobra.settings import ClusterCount, FlavorName, PcCount, Unlabeled
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.normalization import Normalize
from cobra_gpu.methods.settings import Seed
from cobra_gpu.pp.correction import correct_slot
from cobra_gpu.slots import GeneMask


def cobra(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    label_key: str | None = None,
    covariates: str | Sequence[str] = (),
    normalize: Normalize = "auto",
    size_factors: str | Column | None = None,
    layer: str | None = None,
    obsm: str | None = None,
    mask_var: GeneMask = None,
    key_added: str | None = None,
    keep_raw: bool = True,
    orthogonalize: bool = False,
    keep_singletons: bool = True,
    reference: str | int | None = None,
    unlabeled_category: Unlabeled = None,
    flavor: FlavorName = "default",
    n_clusters: ClusterCount = None,
    n_pcs: PcCount = None,
    use_rep: str | None = None,
    device: Device = "auto",
    rng: Seed = 0,
    inplace: bool = True,
) -> Array:
    """Remove cell-type-specific batch effects from every gene, for PCA, clustering and UMAP.

    Calling it again gives what a first call would: it starts from the counts or from `raw`.

    Parameters
    ----------
    adata
        In memory, on a GPU, in Dask, backed or read lazily. No buffer or file of it is ever written to.
    batch_key
        The column of `obs` with the batches, or a list of such columns, whose effects add up within each type.
    label_key
        The column with the cell types. Without it, and for cells that have no label, the correction follows each
        cell's weights over fine, soft clusters.
    covariates
        Columns to preserve. Numbers and dates are slopes, and the others are factors.
    normalize
        "log", "paper" (see `pp.normalize`) or "none". "auto" looks at the values: it gives counts "log", uses
        logarithms, scaled values and residuals as given, and refuses anything else. An embedding is never normalised.
    size_factors
        A column of `obs`, or a value for each cell: the library sizes, or numbers in proportion to them. The
        default is the cell's sum, or ``obs["total_counts"]`` where the matrix holds under half of those counts.
    layer, obsm
        A layer or an embedding to read and replace, instead of `X`. The only copy of counts is never replaced.
    mask_var
        The genes from which clusters are found: a boolean column of `var`, or a mask. The default is
        "highly_variable" where it exists, and otherwise up to 2,000 genes are chosen.
    key_added
        A layer (or, with `obsm`, an embedding) for the result, so that nothing is replaced.
    keep_raw
        Whether a call that replaces `X` puts the normalised, uncorrected values in `raw`, unless that is set.
        scanpy's marker tests, dot plots and gene scores read them there. anndata keeps `raw` on the host.
    orthogonalize
        False estimates the covariates' effects within batches. True is the published method, which keeps each
        type's contrasts exactly as they were, with any batch effect that is confounded with them.
    keep_singletons
        Whether a cell that the design fits exactly, such as the only one of its type in a batch, keeps its
        values. Otherwise it is replaced by its type's mean. Soft clusters have no such cells.
    reference
        A batch that stays as it is, and onto which the others are moved.
    unlabeled_category
        The label, or a list of the labels, that mean "no label", as a missing value does. The default is
        "unknown", "unassigned", "unlabelled", "unlabeled" and "", in any case. With ``[]`` every name is a type.
    flavor
        Without labels: "default" for soft clusters, or "paper" for the published hard ones.
    n_clusters
        How many pseudo-cell types to report, or a pair of the fewest and the most. They only group the soft
        clusters for the reader, and leave the correction as it is unless they need more clusters than it has.
        With "paper", they are the clusters within which cells are corrected.
    n_pcs, use_rep
        What is clustered, as in `pp.pseudo_cell_types`.
    device
        "cpu", "cuda", or "auto" for the data's own GPU, a usable GPU where that is faster, or else the CPU.
    rng
        The seed for the clusters.
    inplace
        False returns the corrected matrix and writes nothing.

    Returns
    -------
    With `inplace`, None. It sets

    - `X`, the layer or the embedding: the dense corrected matrix, where the input was.
    - ``layers["counts"]`` and `raw`: the counts and the normalised values, if `X` is replaced.
    - ``uns["cobra"]``: every setting, the normalisation used, ``n_singletons``, the ``warnings``, and with
      covariates the table ``contrasts`` of how far the batches explain each of them.
    - ``obs["pseudo_cell_type"]`` and ``uns["pseudo_cell_type"]``, unless every cell has a label.
    - ``uns["cobra_log"]`` and ``uns["cobra_history"]``: which slots hold logarithms, and which hold results.
    """
    return correct_slot(adata, locals())[0]
