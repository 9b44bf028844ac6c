"""What a correction did to each batch's own populations: mixed them, left them apart, or merged them wrongly."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.metrics._groups import (
    APART,
    DISTINCT,
    SMALLEST,
    Floats,
    Positions,
    Stage,
    contacts,
    separations,
)
from cobra_gpu.metrics._populations import Populations

type Kind = Literal["mixed", "own", "undecided", "unproven", "unmixed", "merged"]

ALIKE, UNLIKE = 0.5, 0.35
"""Cosines above the first speak for the same cells, and those below the second against."""
AGAINST_LABELS = 0.6
"""It takes more to overrule labels that differ, as they do where they are clusters of the uncorrected data."""
CONTINUES = 0.8
OVERLAPPING = 2.5
"""Groups with a smaller separation form one cloud."""
MINOR = 0.25
"""A population is neither mixed nor lost by taking in one of less than this share of its size."""
MOST_COMPARED = 6
"""The partners, largest first, that one population is compared with."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    others: Positions
    """The populations that it was mixed with, left apart from or merged with."""


class Examination:
    """The populations, as they lie before and after a correction."""

    def __init__(
        self,
        populations: Populations,
        before: Stage,
        after: Stage,
        batch: NDArray[np.int64],
        condition: NDArray[np.int64],
        cell_type: NDArray[np.int64],
    ) -> None:
        """The last three are codes per cell. A cell without a type has -1."""
        self._populations, members = populations, populations.members
        batch, condition = batch[populations.first_cells], condition[populations.first_cells]
        self._same_batch = batch[:, None] == batch
        self.comparable = ~self._same_batch & (condition[:, None] == condition)
        self.contacts = tuple(contacts(stage.nearest, members) for stage in (before, after))
        self._gap, gap_after = (separations(stage.points, members) for stage in (before, after))
        self._overlap = gap_after < OVERLAPPING
        self._met = self.comparable & (self.contacts[1] >= np.where(self._overlap, APART, 2 * APART))
        # Samples in which nothing has met may still have been pulled most of the way onto each other.
        same_sample = (populations.sample[:, None] == populations.sample).astype(np.float32)
        strangers = self.comparable & (same_sample @ self._met @ same_sample == 0)
        together = self._met | (self._same_batch & self._overlap) | (strangers & (self._gap >= 3 * gap_after))
        is_major = populations.sizes >= MINOR * populations.sizes[:, None]
        self._joined = together & is_major & (self._gap >= np.maximum(2 * gap_after, OVERLAPPING))
        self._well_met = self._met & is_major
        self._shared_labels = _overlaps(cell_type, members)

    def finding(self, p: int) -> Finding:
        return self._merged_within(p) or self._merged_across(p) or self._mixing(p)

    def _mixing(self, p: int) -> Finding:
        """A population is at fault where it lies apart from most of the other samples that hold its like."""
        populations, sample = self._populations, self._populations.sample
        candidates = self.comparable[p] & ~np.isin(sample, sample[self._well_met[p]])
        sizes = np.bincount(sample[candidates], populations.sizes[candidates])
        unmet = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        counterparts = [populations.counterpart(p, each) for each in unmet[:MOST_COMPARED]]
        # A counterpart that has mixed with another population of this sample belongs to that one.
        free = [
            q for q in counterparts if not (self._met[p, q] or self._well_met[q, sample == sample[p]].any())
        ]
        answers, n_met = {q: self._are_same(p, q) for q in free}, len(np.unique(sample[self._well_met[p]]))
        kinds: dict[Kind, bool | None] = {"unmixed": True, "undecided": None}
        for kind, answer in kinds.items():
            others = [q for q in answers if answers[q] is answer]
            if len(others) * len(unmet) > n_met * len(counterparts):
                return Finding(kind, np.array(others))
        return Finding("mixed" if self._met[p].any() else "own", np.flatnonzero(self._met[p]))

    def _merged_within(self, p: int) -> Finding | None:
        """With populations of its own batch, which no batch effect had set apart."""
        sample = self._populations.sample
        others = [
            q
            for q in np.flatnonzero(self._joined[p] & self._same_batch[p] & (self._gap[p] >= DISTINCT))
            if not (sample[p] == sample[q] and self._shared_labels[p, q] >= 1 / 2)
        ]
        return Finding("merged", np.array(others)) if others else None

    def _merged_across(self, p: int) -> Finding | None:
        """With populations of other batches, leaving out those that were joined to their like in this one."""
        populations, joined = self._populations, self._joined & self.comparable
        siblings = (populations.sample == populations.sample[p]) & (np.arange(len(joined)) != p)
        answers = {
            q: self._were_alike(p, q)
            for q in self._largest(joined[p])
            if self._were_alike(p, q)
            or not any(self._were_alike(s, q) for s in self._largest((joined[q] | joined[:, q]) & siblings))
        }
        unlike, unknown = ([q for q in answers if answers[q] is each] for each in (False, None))
        if unlike and 2 * populations.sizes[unlike].sum() >= populations.sizes[list(answers)].sum():
            return Finding("merged", np.array(unlike))
        alone = [q for q in unknown if self._gap[p, q] >= DISTINCT and np.isnan(self._position(p, q))]
        return Finding("unproven", np.array(alone)) if alone and len(alone) == len(answers) else None

    def _are_same(self, p: int, q: int) -> bool | None:
        """For populations that were left apart. None says that the data cannot tell."""
        populations, labels = self._populations, self._shared_labels[p, q]
        if self._overlap[p, q]:
            return None  # they differ in spread or in their finer states, and either may be real
        if self._gap[p, q] < OVERLAPPING:
            return True
        if populations.continuation(p, q) >= CONTINUES:
            return False
        position, coexpression = populations.position(p, q), populations.coexpression(p, q)
        needed = AGAINST_LABELS if labels < 1 / 2 else ALIKE
        if position >= ALIKE and np.nanmean([position, coexpression]) >= needed:
            return True
        if labels >= 1 / 2:  # where the type has mixed elsewhere, these may be states that one batch lacks
            kin = self._shared_labels[p] >= 1 / 2
            return not self._well_met[
                np.ix_(*(kin & (populations.sample == populations.sample[e]) for e in (p, q)))
            ].any()
        return False if labels < 1 / 2 or self._are_unlike(p, q) else None

    def _were_alike(self, p: int, q: int) -> bool | None:
        """For populations that were joined, where one witness for the same cells is enough."""
        populations, labels = self._populations, self._shared_labels[p, q]
        if labels >= 1 / 2:
            return True
        if populations.continuation(p, q) >= CONTINUES:
            return False
        if self._position(p, q) >= ALIKE:
            return True
        if not labels < 1 / 4 and populations.coexpression(p, q) >= ALIKE:
            return True
        return False if self._gap[p, q] >= DISTINCT and (labels < 1 / 4 or self._are_unlike(p, q)) else None

    def _are_unlike(self, p: int, q: int) -> bool:
        """Position alone cannot say so, since a batch effect may be peculiar to one type."""
        position, coexpression = self._position(p, q), self._populations.coexpression(p, q)
        return coexpression < UNLIKE and not position + coexpression >= 2 * UNLIKE

    def _position(self, p: int, q: int) -> float:
        """The better of two: among the populations that are nearest before, and among those that met."""
        populations, sample = self._populations, self._populations.sample
        ours, theirs = np.nonzero(self._met & np.outer(sample == sample[p], sample == sample[q]))
        return float(np.fmax(populations.position(p, q), populations.position_among(p, q, ours, theirs)))

    def _largest(self, mask: NDArray[np.bool_]) -> list[int]:
        chosen = np.flatnonzero(mask)
        return chosen[np.argsort(-self._populations.sizes[chosen], kind="stable")][:MOST_COMPARED].tolist()


def _overlaps(cell_type: NDArray[np.int64], groups: list[Positions]) -> Floats:
    """Groups x groups: how far their mixes of types agree, from 0 to 1. NaN where too few cells have a label."""
    counts = np.stack([np.bincount(cell_type[c] + 1, minlength=cell_type.max() + 2)[1:] for c in groups])
    totals = counts.sum(axis=1, keepdims=True)
    shares, known = counts / np.maximum(totals, 1), totals >= SMALLEST / 2
    return np.where(known & known.T, [np.minimum(row, shares).sum(axis=1) for row in shares], np.nan)
