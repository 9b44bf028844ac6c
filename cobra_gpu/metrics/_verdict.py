"""Whether a correction worked, in plain words."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import cross
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.metrics._findings import Examination
from cobra_gpu.metrics._groups import SMALLEST, Positions, Stage, members_of
from cobra_gpu.metrics._populations import Populations
from cobra_gpu.metrics._tables import CONTROLS
from cobra_gpu.metrics.labels import Labels, codes

type Outcome = Literal["worked", "partly worked", "unclear", "failed"]

MUCH = 0.1
"""The share of the cells that decides the outcome."""
MOST_DETAILS = 6
MARKERS = 3
COLUMNS = ["batch", "cells", "markers", "n_cells", "finding", "others", "before", "after"]
FINDINGS = {  # what is said of a share of the cells, and of one population
    "unmixed": (
        "did not mix with their counterparts in other batches",
        "did not mix with their counterparts in",
    ),
    "merged": ("were merged with cells of another kind", "were merged with"),
    "undecided": (
        "lie apart from other batches, which may be biology or a batch effect",
        "lie apart from what may be their counterparts in",
    ),
    "unproven": (
        "were merged with distinct cells that may or may not be their counterparts",
        "were merged, perhaps wrongly, with",
    ),
    "own": ("have no counterpart in another batch, and were kept apart", ""),
}
FAULTS, DOUBTS = ["unmixed", "merged"], ["undecided", "unproven"]


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """Whether a correction worked, judged by the populations that each batch had before it. It prints in full.

    Attributes
    ----------
    outcome
        "failed" if a tenth of the cells are unmixed or wrongly merged, and "partly worked" if fewer are. "unclear"
        if the data cannot tell for a tenth of them, or the batches share no population. Otherwise "worked".
    summary
        The outcome and its reason.
    details
        A sentence on each of the largest populations that are at fault or in doubt.
    populations
        A row for each: its ``batch``, the label of its ``cells``, its ``markers``, ``n_cells``, the ``finding``,
        the ``others`` that it concerns, and its mixing with other batches ``before`` and ``after``, from 0 to 1.
    cells
        Each scored cell's finding, by position: "mixed", "own" (it has no counterpart), "unmixed",
        "merged" (with cells of another kind), "undecided" (perhaps unmixed) or "unproven" (perhaps merged
        wrongly). It is missing for stray cells.
    """

    outcome: Outcome
    summary: str
    details: list[str]
    populations: pd.DataFrame
    cells: pd.Series

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(f"- {line}" for line in self.details)])


def judge(
    expression: pd.DataFrame | None, before: Stage, after: Stage, labels: Labels, scores: pd.DataFrame
) -> Verdict:
    """Judge a correction. `expression` holds the uncorrected cells x genes, unless there is only an embedding."""
    batch, condition, cell_type = codes(labels.batch), labels.condition, codes(labels.cell_type)
    if labels.cell_type.name == PSEUDO:  # the correction's own clusters are no evidence
        cell_type = np.full_like(cell_type, -1)
    if labels.slopes:
        before, after = (_without_slopes(stage, labels, cell_type) for stage in (before, after))
    values = None if expression is None else expression.to_numpy()
    populations = Populations(values, before.points, cross(batch, condition))
    table, findings = pd.DataFrame(columns=COLUMNS), np.full(len(batch), None)
    if populations.members:
        examination = Examination(populations, before, after, batch, condition, cell_type)
        table = _table(populations, examination, expression, labels)
    for cells, finding in zip(populations.members, table["finding"], strict=True):
        findings[cells] = finding
    by_cell = pd.Series(pd.Categorical(findings, ["mixed", *FINDINGS]), labels.batch.index, name="finding")
    table = table.sort_values("n_cells", ascending=False, kind="stable", ignore_index=True)
    outcome, summary = _conclusion(by_cell, labels.batch, scores)
    return Verdict(outcome, summary, _details(table, has_batches=bool(labels.keys)), table, by_cell)


def _without_slopes(stage: Stage, labels: Labels, cell_type: Positions) -> Stage:
    """Remove what the numeric covariates explain in each type, since batches may differ along them."""
    points, slopes = stage.points.copy(), np.column_stack(labels.slopes)
    for cells in members_of(cell_type):
        centred = slopes[cells] - slopes[cells].mean(axis=0)
        points[cells] -= centred @ np.linalg.lstsq(centred, points[cells])[0]
    return Stage(points)


def _table(
    populations: Populations, examination: Examination, expression: pd.DataFrame | None, labels: Labels
) -> pd.DataFrame:
    batches = labels.batch.iloc[populations.first_cells].tolist()
    names = [
        _name(codes(labels.cell_type)[cells], labels.cell_type.cat.categories)
        for cells in populations.members
    ]
    markers = [""] * len(names) if expression is None else _markers(expression, populations.members)
    rows = []
    for p, size in enumerate(populations.sizes):
        found, comparable = examination.finding(p), examination.comparable[p]
        kind, others = found.kind, [repr(batches[q]) for q in found.others]
        if kind == "merged" and not labels.keys and not names[p]:
            kind = "unproven"  # without batches, it may have been a confounder that set them apart
        if kind in ("merged", "unproven"):
            others = [
                _describe(names[q], markers[q], batches[q] if labels.keys else None) for q in found.others
            ]
        mixing = [
            min(each[p, comparable].max(), 1) if comparable.any() else np.nan for each in examination.contacts
        ]
        rows.append(
            (batches[p], names[p], markers[p], size, kind, listing(dict.fromkeys(others), 3), *mixing)
        )
    return pd.DataFrame(rows, columns=COLUMNS)


def _name(cell_type: Positions, levels: pd.Index) -> str:
    """The labels that a third of the labelled cells have, or else the commonest."""
    if not (counts := np.bincount(cell_type[cell_type >= 0], minlength=len(levels))).any():
        return ""
    return " and ".join(levels[counts >= min(counts.sum() / 3, counts.max())])


def _markers(expression: pd.DataFrame, groups: list[Positions]) -> list[str]:
    """The genes that are highest in each group, against the mean of the groups."""
    means = np.stack([expression.to_numpy()[cells].mean(axis=0) for cells in groups])
    highest = np.argsort(means.mean(axis=0) - means, axis=1, kind="stable")[:, :MARKERS]
    return [", ".join(map(str, expression.columns[genes])) for genes in highest]


def _describe(name: str, markers: str, batch: str | None) -> str:
    cells = f"cells labelled {name!r}" if name else f"cells high in {markers}" if markers else "cells"
    return cells if batch is None else f"{cells} of batch {batch!r}"


def _details(table: pd.DataFrame, *, has_batches: bool) -> list[str]:
    """Populations of one batch with the same label and finding get one sentence."""
    concerns = pd.concat([table[table["finding"].isin(kinds)] for kinds in (FAULTS, DOUBTS)])
    kind = concerns["cells"].where(concerns["cells"] != "", concerns["markers"])
    lines = []
    for (finding, batch, _), rows in concerns.groupby(["finding", "batch", kind], sort=False):
        first = rows.iloc[0]
        cells = _describe(first["cells"], first["markers"], batch if has_batches else None)
        lines.append(f"{rows['n_cells'].sum():,} {cells} {FINDINGS[finding][1]} {first['others']}.")
    rest = len(lines) - MOST_DETAILS
    return lines[:MOST_DETAILS] + [f"Other populations at fault or in doubt: {rest:,}."] * (rest > 0)


def _conclusion(findings: pd.Series, batch: pd.Series, scores: pd.DataFrame) -> tuple[Outcome, str]:
    shares = findings.value_counts() / len(findings)

    def sentences(kinds: list[str]) -> str:
        said = []
        for kind in (kind for kind in kinds if shares[kind]):
            counts = batch[findings == kind].value_counts()
            where = (
                f" (from {listing(map(repr, counts.index[counts > 0]), 4)})" if batch.nunique() > 1 else ""
            )
            share = f"{shares[kind]:.0%}" if shares[kind] >= 0.01 else "Under 1%"
            said.append(f" {share} of the cells{where} {FINDINGS[kind][0]}.")
        return "".join(said)

    unclear = "It is unclear whether the correction worked."
    if shares[FAULTS].sum() >= MUCH:
        return "failed", f"The correction failed.{sentences(FAULTS)}"
    if shares.sum() < 1 / 2:
        return "unclear", f"{unclear} Most of the scored cells are in groups of under {SMALLEST} per batch."
    if shares[DOUBTS].sum() >= MUCH:
        return "unclear", f"{unclear}{sentences(FAULTS + DOUBTS)}"
    if shares[FAULTS].sum():
        return "partly worked", f"The correction partly worked.{sentences(FAULTS)}"
    if batch.nunique() == 1:
        old, new = scores.reindex([CONTROLS]).loc[CONTROLS, ["before", "after"]]
        if not new < (1 - MUCH) * old:
            reason = (
                "There is one batch" if np.isnan(old) else "What the control genes predict has hardly fallen"
            )
            return "unclear", f"{unclear} {reason}, and no distinct populations were merged."
        fall = f"The variance that the control genes predict fell from {old:.1%} to {new:.1%}"
        return "worked", f"The correction worked. {fall}, and no distinct populations were merged."
    if not shares["mixed"]:
        return (
            "unclear",
            f"{unclear} The batches share no population within any condition, and were kept apart.",
        )
    mixed = (
        f"{shares['mixed']:.0%} of the cells mix with other batches, and no distinct populations were merged."
    )
    return "worked", f"The correction worked. {mixed}{sentences([*DOUBTS, 'own'])}"
