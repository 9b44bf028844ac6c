"""The plan of a test, from the metadata alone: what the replicate is, and which sums each comparison needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from natsort import index_natsorted
from numpy.typing import NDArray

from cobra_gpu.methods.columns import Factor
from cobra_gpu.methods.differential import cells, samples
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import cross
from cobra_gpu.methods.summing import summing

REST = "rest"


@dataclass(frozen=True)
class Grouping:
    """The columns that a test reads, for the cells that have a group."""

    group: Factor
    batches: tuple[Factor, ...] = ()
    within: Factor | None = None
    sample: Factor | None = None


@dataclass(frozen=True)
class Comparison:
    """One group against its reference, in one level of `within`."""

    within: str
    group: str
    rows: Any
    """Sparse, rows x strata: it adds up each row's strata. Where cells are the replicates, the rows are the
    group in each batch and then the reference in each batch."""
    sizes: NDArray[np.float64]  # the cells of each row
    in_group: NDArray[np.bool_]
    design: samples.Design | None = None
    paired: bool = False


@dataclass(frozen=True)
class Plan:
    stratum: NDArray[np.int64]  # of each cell
    sample_name: str | None
    """What the replicates are the levels of, unless they are cells."""
    comparisons: list[Comparison]
    notes: list[str]


def plan(grouping: Grouping, groups: Sequence[str] | None, reference: str, min_cells: int) -> Plan:
    """Lay out the comparisons. Those that cannot be made are noted, and refused if they leave a named group none."""
    group, within = grouping.group, grouping.within or _one_level(len(grouping.group))
    tested, base = _chosen(group, groups, reference)
    sample, batches = _replicate(grouping, within, tested, base)
    unit = sample.codes if sample else cross(*(batch.codes for batch in batches or [within]))
    stratum = cross(within.codes, unit, group.codes, *(batch.codes for batch in batches if sample))
    member = np.empty(stratum.max() + 1, np.int64)
    member[stratum] = np.arange(len(stratum))
    strata = _Strata(np.bincount(stratum), unit[member], [batch.codes[member] for batch in batches])

    made, failed = [], []
    for level in index_natsorted(within.levels):
        inside, label = within.codes[member] == level, group.codes[member]
        for code in tested:
            names = within.levels[level], group.levels[code]
            sides = inside & (label == code), inside & (label != code if base is None else label == base)
            found = strata.of_samples(names, *sides, min_cells) if sample else strata.of_cells(names, *sides)
            if isinstance(found, str):
                failed.append((names, found))
            else:
                made.append(found)

    def describe(names: tuple[str, str]) -> str:
        against = "the rest" if base is None else repr(reference)
        return f"{names[1]!r} against {against}" + (f" in {names[0]!r}" if grouping.within else "")

    context = _context(grouping, sample, batches)
    lost = set(groups or ()) - {comparison.group for comparison in made}
    if fatal := [f"{describe(names)}: {why}" for names, why in failed if not made or names[1] in lost]:
        raise ValueError(f"{group.name!r} cannot be tested. {listing(fatal, 2)}. {context}")
    notes = [f"{describe(names)} ({why})" for names, why in failed]
    notes = [f"These comparisons were left out: {listing(notes, 4)}. {context}"] if notes else []
    if not sample and (thin := [describe((c.within, c.group)) for c in made if _mostly_unmatched(c)]):
        notes.append(
            f"These comparisons rest on under half of the group's cells, since the others are in batches with no "
            f"cell to compare them with: {listing(thin, 4)}. Give sample_key= to compare whole samples instead."
        )
    return Plan(stratum, sample.name if sample else None, made, notes)


@dataclass(frozen=True)
class _Strata:
    """The observed combinations of labels. Each method gives a comparison, or the reason why there is none."""

    sizes: NDArray[np.int64]
    unit: NDArray[np.int64]  # the sample, or without one, the combination of batches
    batches: list[NDArray[np.int64]]

    def of_cells(self, names: tuple[str, str], group: NDArray[Any], rest: NDArray[Any]) -> Comparison | str:
        if not (group.any() and rest.any()):
            return "one side has no cells"
        rows, in_group = self._rows(group, rest)
        sizes = rows @ self.sizes
        return cells.why_not(sizes[in_group], sizes[~in_group]) or Comparison(*names, rows, sizes, in_group)

    def of_samples(
        self, names: tuple[str, str], group: NDArray[Any], rest: NDArray[Any], min_cells: int
    ) -> Comparison | str:
        if not (group.any() and rest.any()):
            return "one side has no cells"
        rows, in_group = self._rows(group, rest)
        kept = (rows @ self.sizes >= min_cells).reshape(2, -1)
        if kept.sum(axis=1).min() < 2:
            return (
                f"too few samples, {kept[0].sum()} against {kept[1].sum()}, where each side needs 2 that have "
                f"min_cells={min_cells} cells"
            )
        # Pairing drops the samples that have one side only. Not pairing is safe too, and loses less if those are most.
        pairs = kept.all(axis=0)
        if paired := bool(pairs.sum() >= max(2, kept.any(axis=0).sum() / 2)):
            kept &= pairs
        rows, in_group = rows[np.flatnonzero(kept)], in_group[kept.ravel()]
        sizes = rows @ self.sizes
        factors = [
            ((rows * self.sizes) @ summing(codes).T).toarray() / sizes[:, None] for codes in self.batches
        ]
        if paired:
            factors.append(np.tile(np.eye(pairs.sum()), (2, 1)))
        if (design := samples.Design.of(in_group, factors)) is None:
            return "no batch holds samples of both, so the difference cannot be told from a batch effect"
        if design.freedom < 1:
            return "too few samples to estimate the noise beside the batch effects"
        return Comparison(*names, rows, sizes, in_group, design, paired)

    def _rows(self, group: NDArray[Any], rest: NDArray[Any]) -> tuple[Any, NDArray[np.bool_]]:
        """A row for the group in each unit that has either side, and then one for the reference in each."""
        units = np.unique(self.unit[group | rest])
        row = np.where(group | rest, np.searchsorted(units, self.unit) + rest * len(units), 2 * len(units))
        return summing(row, 2 * len(units) + 1)[:-1], np.arange(2 * len(units)) < len(units)


def _chosen(group: Factor, groups: Sequence[str] | None, reference: str) -> tuple[list[int], int | None]:
    """The codes of the groups to test, and of the reference unless it is the rest."""
    codes = {group.levels[code]: code for code in index_natsorted(group.levels)}
    if unknown := [name for name in [*(groups or ()), *{reference} - {REST}] if name not in codes]:
        raise ValueError(
            f"{group.name!r} has no group {listing(map(repr, unknown))}. It has {listing(map(repr, codes))}."
        )
    if len(codes) < 2:
        raise ValueError(
            f"{group.name!r} has only one group, {group.levels[0]!r}: there is nothing to compare."
        )
    base = None if reference == REST else codes[reference]
    if not (tested := [codes[name] for name in (codes if groups is None else groups) if codes[name] != base]):
        raise ValueError("groups= must name a group other than the reference.")
    return tested, base


def _replicate(
    grouping: Grouping, within: Factor, tested: list[int], base: int | None
) -> tuple[Factor | None, list[Factor]]:
    """The samples, or None for cells, and the batch keys that enter the model."""
    batches = [batch for batch in grouping.batches if len(batch.levels) > 1]
    if sample := grouping.sample:  # batches that only subdivide the samples are part of their noise
        return sample, [batch for batch in batches if not _decides(batch.codes, sample.codes)]
    compared = np.isin(np.arange(len(grouping.group.levels)), tested if base is None else [*tested, base])
    side = np.where(compared, np.arange(len(compared)), len(compared))[grouping.group.codes]
    involved = slice(None) if base is None else side < len(compared)

    def separates(*keys: Factor) -> bool:
        return _decides(cross(within.codes, *(key.codes for key in keys))[involved], side[involved])

    if not batches or not separates(*batches) or separates():
        return None, batches
    if nested := [batch for batch in batches if separates(batch)]:
        others = [batch for batch in batches if not any(batch is each for each in nested)]
        return min(nested, key=lambda batch: len(batch.levels)), others
    codes = cross(*(batch.codes for batch in batches))
    return Factor(" and ".join(batch.name for batch in batches), codes, np.arange(codes.max() + 1)), batches


def _decides(codes: NDArray[np.int64], other: NDArray[np.int64]) -> bool:
    """Whether `other` is constant within each code."""
    value = np.empty(codes.max() + 1, other.dtype)
    value[codes] = other
    return bool((value[codes] == other).all())


def _mostly_unmatched(comparison: Comparison) -> bool:
    own, other = comparison.sizes.reshape(2, -1)
    return bool(own[other == 0].sum() > own.sum() / 2)


def _context(grouping: Grouping, sample: Factor | None, batches: list[Factor]) -> str:
    names = listing(repr(batch.name) for batch in batches)
    if sample is None:
        return "The replicates are cells" + (f", compared within {names}." if batches else ".")
    why = "" if grouping.sample else ", in each of which the group is constant"
    return f"The replicates are the levels of {sample.name!r}{why}" + (
        f", with {names} in the model." if batches else "."
    )


def _one_level(n_cells: int) -> Factor:
    return Factor("", np.zeros(n_cells, np.int64), np.array([""], object))
