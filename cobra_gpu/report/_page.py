"""What the report says, section by section."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from cobra_gpu import pl
from cobra_gpu.backend import Device
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.metrics import Comparison, compare
from cobra_gpu.metrics.labels import Labels, read_labels
from cobra_gpu.metrics.results import Result, find_result, recorded_results
from cobra_gpu.report._markup import alerts, banner, document, element, picture, table

MOST_CONTRASTS = 30
METHOD = (
    "The verdict follows the populations that each batch had on its own, before the correction, so no correction "
    "can meet it by construction. Two populations count as the same cells where their genes vary together in the "
    "same way and they have the same place in their batches, or where their labels agree."
)
KEY = (
    "PCR is the share of their variance that a column explains, ASW the average silhouette width, and ARI the "
    "agreement with K-means clusters. “Mixed” is the score to aim for: that of the corrected cells with their "
    "batch labels shuffled within each type and condition."
)
FLATTERY = (
    "The correction was given these cell types, which flatters every score that uses them: batch PCR within types "
    "falls by construction."
)


def html(
    adata: AnnData,
    batch_key: str | Sequence[str] | None = None,
    *,
    label_key: str | None = None,
    covariates: str | Sequence[str] | None = None,
    before: str | None = None,
    after: str | None = None,
    title: str = "",
    layout: pl.Layout = "auto",
    device: Device = "auto",
) -> str:
    """Report on a correction, by this package or by any other method, as ``--report`` does.

    Parameters
    ----------
    adata, batch_key, label_key, covariates, before, after, device
        As in `cobra_gpu.metrics.compare`. After one of this package's corrections, `adata` is enough.
    title
        A name for the data, for the heading.
    layout
        As in `cobra_gpu.pl.embeddings`.

    Returns
    -------
    The page, in ASCII, with its pictures inside it. It runs no script and makes no request.
    """
    comparison = compare(
        adata,
        batch_key,
        label_key=label_key,
        covariates=covariates,
        before=before,
        after=after,
        device=device,
    )
    result, verdict = find_result(adata, after), comparison.verdict
    labels, record = read_labels(adata, result, batch_key, label_key, covariates), result.record
    was_clustered = "batch_key" in record and (record.get("label_key") in (None, PSEUDO) or labels.clusters)
    sections = [
        [banner(verdict.outcome, verdict.summary, verdict.details), alerts(record.get("warnings", []))],
        _summary(adata, result, labels, len(comparison.cells)),
        _cells(comparison, layout),
        _scores(comparison, labels, is_flattered=record.get("label_key") == labels.cell_type.name),
        _design(adata, labels),
        _contrasts(record["contrasts"], record["orthogonalize"]) if "contrasts" in record else [],
        _pseudo_cell_types(adata) if was_clustered and PSEUDO in adata.uns else [],
        *(_scpls(adata, each.key) for each in recorded_results(adata) if each.is_scpls),
    ]
    heading = "Batch correction" if labels.keys else "Correction"
    return document(f"{heading} of {title}" if title else heading, map("\n".join, sections))


def _summary(adata: AnnData, result: Result, labels: Labels, n_scored: int) -> Iterator[str]:
    record, types = result.record, labels.cell_type
    sampled = f", of which a random {n_scored:,} cells are scored and counted here" * (n_scored < adata.n_obs)
    unlabelled = f", and {types.isna().sum():,} cells without a label" * bool(types.hasnans)
    facts = {
        "Data": f"{adata.n_obs:,} cells × {adata.n_vars:,} genes{sampled}",
        "Result": str(result.slot),
        "Batches": "; ".join(f"{key.nunique():,}, in {key.name!r}" for key in labels.keys),
        "Cell types": f"{types.nunique():,}, in {types.name!r}{unlabelled}" if types.count() else "no labels",
        "Preserved": ", ".join(repr(each.name) for each in (*labels.covariates, *labels.slopes)),
    }
    if record:
        facts["Normalisation"] = record.get("normalize", "")
        facts["Reference batch"] = record.get("reference", "")
        if facts["Preserved"] and "orthogonalize" in record:
            facts["Covariates"] = "as published" if record["orthogonalize"] else "estimated within batches"
        if record.get("n_singletons"):
            facts["Cells left as they were"] = f"{record['n_singletons']:,} (singletons)"
        if result.is_scpls:
            facts["Factors"] = f"{record['n_confounders']} removed, {record['n_factors']} kept"
        facts["Run by"] = f"cobra_gpu {record['version']}, on {record.get('device', 'cpu')}"
    yield table(pd.Series({name: fact for name, fact in facts.items() if fact}).to_frame(), header=False)


def _cells(comparison: Comparison, layout: pl.Layout) -> Iterator[str]:
    yield element("h2", "Before and after")
    yield picture(partial(pl.embeddings, layout=layout), comparison, alt="The cells, before and after")
    if comparison.verdict.populations["after"].notna().any():
        yield element("h2", "Populations")
        yield element("p", METHOD)
        yield picture(pl.mixing, comparison, alt="How far each population mixes with another batch")


def _scores(comparison: Comparison, labels: Labels, *, is_flattered: bool) -> Iterator[str]:
    scores = comparison.table.dropna(axis=1, how="all")
    yield element("h2", "Scores")
    yield table(scores.map(lambda v: v if isinstance(v, str) else "" if np.isnan(v) else f"{v:.3f}"))
    yield element("p", f"From {comparison.after.shape[1]} principal components. {KEY * bool(labels.keys)}")
    if is_flattered:
        yield element("p", FLATTERY)
    elif labels.keys and labels.cell_type.count() and labels.cell_type.name != PSEUDO:
        yield picture(
            pl.batch_effects, comparison, alt="The batch effect in each cell type, before and after"
        )


def _design(adata: AnnData, labels: Labels) -> Iterator[str]:
    types = [labels.cell_type] if labels.cell_type.count() else labels.clusters
    if labels.keys and types:
        yield element("h2", "Batches and cell types")
        yield element("p", "A batch effect that is estimated from a tiny group is noisy.")
        names = [key.name for key in labels.keys], types[0].name
        yield picture(pl.group_sizes, adata, *names, alt="The number of cells of each type in each batch")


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
    yield picture(pl.convergence, adata, alt="The rounds of the clustering")


def _scpls(adata: AnnData, key: str) -> Iterator[str]:
    if f"{key}_share_confounders" in adata.var:
        yield element("h2", f"Hidden confounders ({key})")
        yield picture(pl.variance_shares, adata, key, alt="The shares of the genes' variance")
        yield picture(pl.convergence, adata, key, alt="The log-likelihood at each pass")
