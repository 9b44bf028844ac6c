"""What the report says, section by section."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cobra_gpu import pl
from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.metadata import Factor
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.metrics._comparison import Comparison, compare_matrices
from cobra_gpu.metrics._record import Labels, read_labels
from cobra_gpu.metrics._stages import open_stages
from cobra_gpu.report._markup import alerts, document, element, picture, table
from cobra_gpu.slots import lookup

MOST_CONTRASTS = 30
KEY = (
    "PCR is the share of their variance that a column explains, ASW the average silhouette width, and ARI the "
    "agreement with K-means clusters. “Mixed” is the score to aim for: that of the corrected cells with their "
    "batch labels shuffled within each type and condition."
)
BY_CONSTRUCTION = (
    "COBRA equalises the batches' means in each type, so batch PCR within types falls by construction. The "
    "neighbours are the harder test: they also see differences in spread and in subtypes."
)


def html(adata: AnnData, *, before: str | None = None, title: str = "", device: Device = "auto") -> str:
    """Report on the last call of `pp.cobra`, as ``cobra-gpu correct --report`` does.

    Parameters
    ----------
    adata
        After `pp.cobra`. It is not changed.
    before
        The layer or embedding with the uncorrected values, as in `cobra_gpu.metrics.compare`.
    title
        A name for the data, for the heading.
    device
        As in `cobra_gpu.correct`.

    Returns
    -------
    The page, in ASCII, with its pictures inside it. It runs no script and makes no request.
    """
    lookup(adata.uns, "cobra", "uns")
    labels = read_labels(adata, None, None, None)
    with open_stages(adata, before, None, Factor.of("batch", labels.batch), "auto", device) as (old, new):
        return _page(adata, labels, compare_matrices(old, new, labels), title)


def render(
    before: Matrix,
    after: Matrix,
    *,
    obs: pd.DataFrame,
    var: pd.DataFrame,
    uns: Mapping[str, Any],
    title: str = "",
) -> str:
    """The same page from lazy matrices, of which only a sample is held: the normalised and the corrected."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about duplicate names, which the report does not use
        annotations = AnnData(obs=obs, var=var, uns=dict(uns))
    labels = read_labels(annotations, None, None, None)
    return _page(annotations, labels, compare_matrices(before, after, labels), title)


def _page(adata: AnnData, labels: Labels, comparison: Comparison, title: str) -> str:
    record = adata.uns["cobra"]
    sections = [
        _summary(adata, labels),
        _scores(comparison, adata.n_obs, estimated=labels.cell_type.name == PSEUDO),
        _design(adata),
        _contrasts(record["contrasts"], record["orthogonalize"]) if "contrasts" in record else [],
        _pseudo_cell_types(adata)
        if record.get("label_key") in (None, PSEUDO) and PSEUDO in adata.uns
        else [],
        *(_scpls(adata, key) for key in _scpls_keys(adata)),
    ]
    return document(f"Batch correction of {title}" if title else "Batch correction", map("\n".join, sections))


def _summary(adata: AnnData, labels: Labels) -> Iterator[str]:
    record = adata.uns["cobra"]
    facts = {
        "Data": f"{adata.n_obs:,} cells × {adata.n_vars:,} genes",
        "Batches": f"{labels.batch.nunique():,}, in {labels.batch.name!r}",
        "Cell types": f"{labels.cell_type.nunique():,}, in {labels.cell_type.name!r}",
        "Preserved": ", ".join(repr(str(name)) for name in record["covariates"]) or "no covariates",
        "Normalisation": record["normalize"],
        "Estimator": "as published" if record["orthogonalize"] else "within batches (orthogonalize=False)",
        "Cells left as they were": f"{record['n_singletons']:,} (singletons)",
        "Run by": f"cobra_gpu {record['version']}, on {record['device']}",
    }
    yield table(pd.Series(facts).to_frame(), header=False)
    yield alerts(record["warnings"])


def _scores(comparison: Comparison, n_cells: int, *, estimated: bool) -> Iterator[str]:
    scored = len(comparison.cells)
    cells = f"all {n_cells:,} cells" if scored == n_cells else f"a random {scored:,} of the {n_cells:,} cells"
    flattery = (
        "The types here are the correction's own clusters, so their scores cannot show whether real types were merged."
        if estimated
        else "The correction was given these cell types, which flatters every score that uses them."
    )
    yield element("h2", "Scores")
    yield table(
        comparison.table.map(lambda v: v if isinstance(v, str) else "" if np.isnan(v) else f"{v:.3f}")
    )
    yield element("p", f"From {comparison.after.shape[1]} principal components of {cells}. {KEY}")
    yield element("p", f"{flattery} {BY_CONSTRUCTION}")
    yield element("h2", "Before and after")
    yield picture(pl.embeddings, comparison, alt="The first two principal components, before and after")
    yield picture(pl.batch_effects, comparison, alt="The batch effect in each cell type, before and after")


def _design(adata: AnnData) -> Iterator[str]:
    yield element("h2", "Batches and cell types")
    yield element(
        "p",
        "Each group is moved onto its type's mean. In a tiny group that also removes some of the cells' own "
        "variation, and a type that lies in one batch is not corrected at all.",
    )
    yield picture(pl.group_sizes, adata, alt="The number of cells of each type in each batch")


def _contrasts(contrasts: pd.DataFrame, orthogonalize: bool) -> Iterator[str]:
    worst = contrasts.nlargest(MOST_CONTRASTS, "batch_share")
    shown = pd.DataFrame(
        {
            "covariate": worst["covariate"],
            "level": worst["level"],
            "cells": worst["n_cells"].map("{:,}".format),
            "explained by batches": worst["batch_share"].map("{:.1%}".format),
            "by chance": ((worst["n_batches"] - 1) / (worst["n_cells"] - 1)).map("{:.1%}".format),
            "variance inflation": worst["variance_inflation"].map("{:,.2f}".format).replace("inf", "nested"),
        }
    )
    kept = (
        "Each contrast is kept as it was, with the batch effects that follow it."
        if orthogonalize
        else "Each contrast is estimated within batches, at the price of this inflation, unless it is nested."
    )
    part = f" These are the worst {len(worst)} of {len(contrasts):,}." if len(worst) < len(contrasts) else ""
    advice = "To test one, use the uncorrected values with the batch in the model."
    yield element("h2", "Confounding")
    yield element("p", f"{kept} {advice}{part}")
    yield table(shown.set_axis(pd.Index(worst["cell_type"], name="cell type")))


def _pseudo_cell_types(adata: AnnData) -> Iterator[str]:
    yield element("h2", "Pseudo-cell types")
    yield picture(pl.elbow, adata, alt="The variance of each principal component")
    yield picture(
        pl.convergence, adata, alt="The number of clusters, the silhouette and the BIC in each round"
    )


def _scpls_keys(adata: AnnData) -> list[str]:
    return [key for key in adata.uns if f"{key}_share_confounders" in adata.var]


def _scpls(adata: AnnData, key: str) -> Iterator[str]:
    yield element("h2", f"Hidden confounders ({key})")
    yield picture(pl.variance_shares, adata, key, alt="The shares of the genes' variance")
    yield picture(pl.convergence, adata, key, alt="The log-likelihood at each pass")
