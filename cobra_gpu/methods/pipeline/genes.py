"""Which of a fit's genes another matrix holds."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.columns import on_host
from cobra_gpu.methods.messages import listing, warn


def gene_names(matrix: Matrix, genes: Any) -> NDArray[Any] | None:
    """The given names, or the matrix's own, as integers or as text. A mask stands for its positions."""
    if genes is None and matrix.gene_names is None:
        return None
    names = np.atleast_1d(np.asarray(matrix.gene_names if genes is None else on_host(genes)))
    names = np.flatnonzero(names) if names.dtype == bool else names
    if len(names) != matrix.shape[1]:
        raise ValueError(f"genes names {len(names):,} genes, but the matrix has {matrix.shape[1]:,}.")
    return np.array(list(map(int if _are_integers(names) else str, names)), object)


def fitted_columns(
    matrix: Matrix, genes: Any, fitted: NDArray[Any] | None, n_genes: int
) -> NDArray[Any] | slice:
    """The positions of a matrix's genes among the fitted ones.

    Integers are positions, unless the fitted names are integers too, as Entrez identifiers are.
    """
    wanted = None if genes is None and fitted is None else gene_names(matrix, genes)
    if wanted is None:
        if matrix.shape[1] != n_genes:
            raise ValueError(
                f"The matrix has {matrix.shape[1]:,} genes, but {n_genes:,} were fitted. "
                "Say which they are with genes=."
            )
        return slice(None)
    if genes is not None and _are_integers(wanted) and (fitted is None or not _are_integers(fitted)):
        if outside := [gene for gene in wanted if not 0 <= gene < n_genes]:
            raise KeyError(f"{n_genes:,} genes were fitted, so none has position {listing(outside)}.")
        return wanted.astype(np.int64)
    if fitted is None:
        raise KeyError("The fit was given no gene names, so give the genes as positions.")
    return positions([str(name) for name in wanted], [str(name) for name in fitted])


def without_other_genes(matrix: Matrix, genes: Any, fitted: NDArray[Any] | None) -> tuple[Matrix, Any]:
    """Drop the named genes that were not fitted, with a warning, unless that would be all."""
    names = None if fitted is None else gene_names(matrix, genes)
    if names is None or fitted is None or (_are_integers(names) and not _are_integers(fitted)):
        return matrix, genes
    is_other = ~pd.Index(names).astype(str).isin(pd.Index(fitted).astype(str))
    if is_other.all() or not is_other.any():
        return matrix, genes
    warn(
        f"{is_other.sum():,} genes were not fitted, and are left out: {listing(map(repr, names[is_other]), 3)}."
    )
    return matrix.genes(np.flatnonzero(~is_other)), names[~is_other]


def _are_integers(names: NDArray[Any]) -> bool:
    return pd.api.types.infer_dtype(names) == "integer"


def positions(wanted: list[str], fitted: list[str]) -> NDArray[Any] | slice:
    """The positions of these names among the fitted ones."""
    if wanted == fitted:
        return slice(None)
    index = pd.Index(fitted)
    if repeated := sorted(set(wanted) & set(index[index.duplicated()])):
        raise KeyError(
            f"Several fitted genes are named {listing(map(repr, repeated))}: give positions instead."
        )
    known = {name: position for position, name in enumerate(fitted)}
    if unknown := [name for name in wanted if name not in known]:
        raise KeyError(f"These genes were not fitted: {listing(map(repr, unknown))}.")
    return np.array([known[name] for name in wanted], np.int64)
