"""All the scores of an embedding, before and after a correction, from a bounded sample of the cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.metadata import Factor
from cobra_gpu.methods.normalization import Normalize
from cobra_gpu.methods.pca import pca
from cobra_gpu.metrics._embedding import MAX_CELLS, sample
from cobra_gpu.metrics._record import Labels, read_labels
from cobra_gpu.metrics._stages import open_stages
from cobra_gpu.metrics._tables import cell_type_table, score_table

MAX_GENES = 2000
N_COMPS = 50


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. It prints as its `table`, and `cobra_gpu.pl` draws it."""

    table: pd.DataFrame
    by_cell_type: pd.DataFrame
    cells: pd.DataFrame
    before: NDArray[np.float64]
    after: NDArray[np.float64]

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.3f}".format, na_rep="")


def compare(
    adata: AnnData,
    batch_key: str | None = None,
    *,
    label_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    before: str | None = None,
    after: str | None = None,
    normalize: Normalize = "auto",
    n_comps: int = N_COMPS,
    max_cells: int = MAX_CELLS,
    device: Device = "auto",
    rng: Any = 0,
) -> Comparison:
    """Score the principal components from before and after a correction. After `pp.cobra`, `adata` is enough.

    Parameters
    ----------
    adata
        Anything that `pp.cobra` takes. It is not changed.
    batch_key, label_key, covariates
        Columns of `obs`. The defaults are those in ``uns["cobra"]``, and the pseudo-cell types. Labels that the
        correction used flatter it, so name others where you have them. Numeric covariates are not scored.
    before, after
        "X", or a key of `layers` or `obsm`, so any method's result can be scored. The defaults are what
        `pp.cobra` read, or the counts that it kept, and what it wrote.
    normalize
        What to do to `before`, as in `pp.cobra`. With the default `before`, "auto" repeats what that call did.
    n_comps
        Principal components, of the 2,000 genes that vary most before the correction.
    max_cells, rng
        Above this many cells a sample is scored, drawn with this seed.
    device
        As in `cobra_gpu.correct`.

    Returns
    -------
    A `Comparison`, with

    - ``table``: a row per score, with the columns ``before``, ``after``, ``mixed`` and ``better``. ``mixed`` is
      the score to aim for: that of ``after`` with the batch labels shuffled within each type and condition.
    - ``by_cell_type``: each type's ``n_cells`` and ``n_batches`` in the sample, and the share of its variance
      that batches explain ``before`` and ``after``, adjusted for chance.
    - ``cells``: the labels of the cells that were scored, indexed by position.
    - ``before`` and ``after``: their principal components.
    """
    if n_comps < 1:
        raise ValueError(f"n_comps must be at least 1, not {n_comps}.")
    labels = read_labels(adata, batch_key, label_key, covariates)
    with open_stages(adata, before, after, Factor.of("batch", labels.batch), normalize, device) as (old, new):
        return compare_matrices(old, new, labels, n_comps=n_comps, max_cells=max_cells, rng=rng)


def compare_matrices(
    before: Matrix,
    after: Matrix,
    labels: Labels,
    *,
    n_comps: int = N_COMPS,
    max_cells: int = MAX_CELLS,
    rng: Any = 0,
) -> Comparison:
    """Read each matrix once, and keep only the sample."""
    rng = np.random.default_rng(rng)
    cells = sample(before.shape[0], max_cells, rng)
    old = before.cells(cells)
    genes = _variable_genes(old)
    new = after.genes(genes).cells(cells) if after.shape == before.shape else after.cells(cells)
    seed = int(rng.integers(2**63))  # the same for both stages, so that equal values get equal scores
    first, second = (_scores(m.genes(_variable_genes(m)), n_comps, seed) for m in (old, new))
    labels = labels.take(cells)
    columns = [labels.batch, *[labels.cell_type] * (labels.cell_type.nunique() > 1), *labels.covariates]
    return Comparison(
        score_table(first, second, labels, seed),
        cell_type_table(first, second, labels),
        pd.concat([column.cat.remove_unused_categories() for column in columns], axis=1),
        first,
        second,
    )


def _variable_genes(matrix: Matrix) -> NDArray[np.int64]:
    sums, squares = (matrix.backend.to_host(matrix.group_sums(squared=s))[0, 0] for s in (False, True))
    return np.sort(np.argsort(sums**2 / matrix.shape[0] - squares, kind="stable")[:MAX_GENES])


def _scores(matrix: Matrix, n_comps: int, seed: int) -> NDArray[np.float64]:
    matrix = matrix.cached()
    scores = matrix.backend.to_host(matrix.matmul(pca(matrix, n_comps, np.random.default_rng(seed)).loadings))
    return scores - scores.mean(axis=0)
