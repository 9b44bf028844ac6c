"""`metrics.compare`: the verdict and the scores of a correction, from a bounded sample of the cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.normalization import Normalize, sample_values
from cobra_gpu.methods.pca import pca
from cobra_gpu.methods.settings import Seed, is_count
from cobra_gpu.metrics._embedding import MAX_CELLS, sample
from cobra_gpu.metrics._groups import Floats, Positions, Stage
from cobra_gpu.metrics._stages import Reader, scored_genes
from cobra_gpu.metrics._tables import cell_type_table, score_table
from cobra_gpu.metrics._verdict import Verdict, judge
from cobra_gpu.metrics.labels import codes, read_labels
from cobra_gpu.metrics.results import find_result
from cobra_gpu.slots import column

MAX_GENES = 2000
CONTROL_COMPONENTS = 5


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. It prints as its `verdict` and its `table`, and `cobra_gpu.pl` draws it."""

    table: pd.DataFrame
    by_cell_type: pd.DataFrame
    cells: pd.DataFrame
    before: Floats
    after: Floats
    verdict: Verdict

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.table.to_string(float_format='{:.3f}'.format, na_rep='')}"


def compare(
    adata: AnnData,
    batch_key: str | Sequence[str] | None = None,
    *,
    label_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    before: str | None = None,
    after: str | None = None,
    normalize: Normalize = "auto",
    n_comps: int = 50,
    max_cells: int = MAX_CELLS,
    device: Device = "auto",
    rng: Seed = 0,
) -> Comparison:
    """Judge a correction, and score the principal components from before and after it.

    After `pp.cobra`, `pp.corrected_pca`, `pp.corrected_counts` or `pp.scpls`, `adata` is enough.

    Parameters
    ----------
    adata
        Anything that `pp.cobra` takes. It is not changed.
    batch_key, label_key, covariates
        Columns of `obs`. The defaults are those that the correction used. Cells may lack a label. Batches are
        expected to mix only within each level of the covariates.
    before, after
        "X", "raw", or a key of `layers` or `obsm`, so any method's result can be judged. The defaults are the
        result of the first of the calls above that is on record, and the values that it corrected. For another
        method's result, `before` is `X` or, where that is the result, `raw` or ``layers["counts"]``.
    normalize
        What to do to `before`, as in `pp.cobra`. With the default `before`, "auto" repeats what the call did.
    n_comps
        Principal components, of the 2,000 genes that vary most before the correction.
    max_cells, rng
        Above this many cells a sample is scored, drawn with this seed.
    device
        As in `cobra_gpu.correct`.

    Returns
    -------
    A `Comparison`, with

    - ``verdict``: a `Verdict`, which says whether the correction worked and names the cells at fault.
    - ``table``: a row per score, with the columns ``before``, ``after``, ``mixed`` and ``better``. ``mixed`` is
      the score to aim for: that of ``after`` with the batch labels shuffled within each type and condition.
    - ``by_cell_type``: each type's ``n_cells`` and ``n_batches`` in the sample, and the share of its variance
      that batches explain ``before`` and ``after``, adjusted for chance.
    - ``cells``: the labels of the cells that were scored, indexed by position.
    - ``before`` and ``after``: their principal components.
    """
    if not is_count(n_comps):
        raise ValueError(f"n_comps= must be a whole number of 1 or more, not {n_comps!r}.")
    result = find_result(adata, after)
    labels = read_labels(adata, result, batch_key, label_key, covariates)
    rng = np.random.default_rng(rng)
    cells = sample(adata.n_obs, max_cells, rng)
    seed = int(rng.integers(2**63))  # the same for both stages, so that equal values get equal scores

    reader = Reader(adata, cells, Factor.of("batch", codes(labels.batch)), device)
    (old, has_genes), new = reader.before(result, before, normalize), reader.after(result)
    with old.backend.active():
        controls = None
        if result.is_scpls and has_genes:
            is_control = column(adata.var, f"{result.key}_role", "var") == "control"
            if is_control.any():
                controls = _scores(old.genes(np.flatnonzero(is_control)), CONTROL_COMPONENTS, seed)
        genes = _most_variable(old, scored_genes(adata, result) if has_genes else None)
        old = old.genes(genes).cached()
        values = sample_values(old, np.arange(len(cells))).astype(np.float32) if has_genes else None
        first = Stage(_scores(old, n_comps, seed))
    with new.backend.active():
        shares_genes = has_genes and result.slot.kind != "obsm"
        second = Stage(_scores(new.genes(genes if shares_genes else _most_variable(new)), n_comps, seed))

    labels = labels.take(cells)
    shown = [
        *labels.keys,
        *[labels.cell_type] * bool(labels.cell_type.count()),
        *labels.clusters,
        *labels.covariates,
    ]
    if controls is not None:
        thirds = pd.qcut(pd.Series(controls[:, 0], cells).rank(method="first"), 3, ["low", "middle", "high"])
        shown.append(thirds.rename("controls' PC 1"))
    expression = None if values is None else pd.DataFrame(values, columns=adata.var_names[genes], copy=False)
    table = score_table(first, second, labels, controls, seed)
    return Comparison(
        table,
        cell_type_table(first.points, second.points, labels),
        pd.DataFrame({each.name: each for each in shown}, labels.batch.index),
        first.points,
        second.points,
        judge(expression, first, second, labels, table),
    )


def _most_variable(matrix: Matrix, among: Positions | None = None) -> Positions:
    among = np.arange(matrix.shape[1]) if among is None else among
    sums, squares = (matrix.backend.to_host(matrix.group_sums(squared=s))[0, 0, among] for s in (False, True))
    return np.sort(among[np.argsort(sums**2 / matrix.shape[0] - squares, kind="stable")[:MAX_GENES]])


def _scores(matrix: Matrix, n_comps: int, seed: int) -> Floats:
    matrix = matrix.cached()
    scores = matrix.backend.to_host(matrix.matmul(pca(matrix, n_comps, np.random.default_rng(seed)).loadings))
    return scores - scores.mean(axis=0)
