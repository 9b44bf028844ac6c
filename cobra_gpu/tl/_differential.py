"""Differential expression for an AnnData."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu.backend import Device
from cobra_gpu.methods.columns import Column, Factor
from cobra_gpu.methods.counts.marks import has_marks
from cobra_gpu.methods.differential.comparisons import Grouping
from cobra_gpu.methods.differential.pipeline import Measurements, Tested, TestSettings, compare
from cobra_gpu.methods.messages import listing, logger, warn
from cobra_gpu.methods.metadata import Metadata
from cobra_gpu.methods.normalization import normalize
from cobra_gpu.methods.settings import no_effect
from cobra_gpu.slots import annotate, column, counts_slot, keys, measured_kind, read_library

COLUMNS = {"scores": "t", "logfoldchanges": "log2_fold_change", "pvals": "p_values", "pvals_adj": "q_values"}
SAMPLE_NAMES = re.compile("donor|patient|subject|individual|sample|replicate|mouse|animal", re.IGNORECASE)


def differential_expression(
    adata: AnnData,
    groupby: str,
    *,
    batch_key: str | Sequence[str] | None = None,
    within: str | None = None,
    sample_key: str | None = None,
    groups: str | int | Sequence[str | int] | None = None,
    reference: str | int = "rest",
    layer: str | None = None,
    size_factors: str | Column | None = None,
    min_cells: int = 10,
    key_added: str | None = None,
    device: Device = "auto",
) -> pd.DataFrame:
    """Test each gene for a difference between groups of cells, on the measured counts, with the batch in the model.

    Where batches hold several groups, cells are the replicates: their log-normalised counts are compared inside
    each batch. Where the group is constant in each batch, or `sample_key` is given, samples are the replicates:
    their summed counts get a moderated t-test. A comparison that the design cannot make is left out with a
    warning, and is an error if no other remains.

    Parameters
    ----------
    adata
        Cells x genes, in any container that `cobra_gpu.pp.cobra` takes.
    groupby
        The obs column of the groups: cell types for markers, or a condition. Cells without a value are left out.
    batch_key
        One obs column of batches, or several.
    within
        An obs column, such as the cell type, in each of whose levels the groups are compared apart.
    sample_key
        The obs column of the donors or other biological replicates. Samples that hold both sides are paired.
    groups
        The groups to test. By default, all.
    reference
        The group to compare with, or ``"rest"`` for all other cells.
    layer
        Where the counts are. By default ``layers["counts"]`` if it exists, and otherwise ``X``.
    size_factors
        As in `cobra_gpu.pp.cobra`, where cells are the replicates. The sums of samples get their own.
    min_cells
        Where samples are the replicates, sums of fewer cells are left out.
    key_added
        Also write the result to this key of ``uns``, as `scanpy.tl.rank_genes_groups` does. scanpy's plots read
        ``"rank_genes_groups"`` by default.
    device
        As in `cobra_gpu.pp.cobra`.

    Returns
    -------
    A row per comparison and gene, from the highest score down: the level of `within` under that column's name,
    ``group``, ``names``, ``scores`` (t), ``logfoldchanges`` (base 2), ``pvals`` and ``pvals_adj``
    (Benjamini-Hochberg within the comparison). Its ``attrs`` record the test: ``replicate`` (``"cells"`` or
    ``"samples"``), ``method``, ``sample_key``, the other arguments, ``warnings``, and the sizes of the ``comparisons``.
    """
    source = counts_slot(adata, layer)
    source.read(adata)
    if reference is None:
        raise TypeError("reference= must name a group, or be 'rest'.")
    batch_keys, (reference,) = keys(batch_key), _labels("reference", [reference])
    if groups is not None:
        groups = _labels(
            "groups", groups if np.iterable(groups) and not isinstance(groups, str) else [groups]
        )
        if groups == ["all"] and not (column(adata.obs, groupby).astype(str) == "all").any():
            groups = None  # as scanpy spells it
    settings = TestSettings.pick(locals())
    if key_added is not None:
        source.target(key_added)
        if not _is_replaceable(adata.uns.get(key_added)):
            raise ValueError(f"uns[{key_added!r}] is not the result of a test. Name another with key_added=.")
    grouping, present = _read_grouping(adata, groupby, batch_keys, within, sample_key)
    with source.open(adata, device) as matrix:
        is_copy = has_marks(matrix, adata.uns.get("cobra_counts", {}).get("marks", {}))
        kind = "corrected counts" if is_copy else measured_kind(adata, source, matrix)
        if kind in ("corrected counts", "negative values") or (
            kind == "logarithms" and matrix.survey().negative
        ):
            what = "negative values" if kind == "logarithms" else kind
            raise ValueError(
                f"{source} holds {what}, but the test needs the measured counts: name them with layer=."
            )
        library = read_library(adata, matrix, size_factors)
        library_sizes = normalize(
            matrix, grouping.group, "none" if kind == "logarithms" else "log", library
        ).sizes
        plan, results = compare(
            Measurements(matrix, library_sizes, kind == "counts"), grouping, present, settings
        )

    notes = list(plan.notes)
    if plan.sample_name is None:
        notes += no_effect(settings.changed("min_cells"), "where cells are the replicates")
        notes += _unnamed_samples(adata, [groupby, within, *batch_keys], grouping.group, present)
    elif size_factors is not None:
        notes += no_effect(["size_factors"], "where samples are the replicates")
    record = {
        "groupby": groupby,
        "reference": reference,
        "method": "t-test" if plan.sample_name is None else "moderated t-test",
        "replicate": "cells" if plan.sample_name is None else "samples",
        "sample_key": plan.sample_name,
        "batch_key": batch_keys,
        "within": within,
        "min_cells": min_cells,
        "layer": source.key or None,
        "corr_method": "benjamini-hochberg",
        "warnings": notes,
    }
    logger.info("A %s, with %s as the replicates.", record["method"], plan.sample_name or "cells")
    warn(notes)
    ranked = _ranked(results, adata.var_names)
    sizes = pd.DataFrame(map(_sizes, results))
    if key_added is not None:
        # scanpy's violin plots show X unless told otherwise, and after a correction X has no zeros.
        use_raw = adata.raw is not None and bool(adata.var_names.isin(adata.raw.var_names).all())
        annotate(adata, {"uns": {key_added: _scanpy_layout(ranked, sizes, record | {"use_raw": use_raw})}})
    table = pd.DataFrame({name: values.ravel() for name, values in ranked.items()})
    table.insert(0, "group", _repeated(sizes["group"], adata.n_vars))
    if within is not None:
        table.insert(0, "within" if within in table else within, _repeated(sizes["within"], adata.n_vars))
    table.attrs = record | {"comparisons": sizes.to_dict("list")}
    return table


def _is_replaceable(entry: Any) -> bool:
    return entry is None or (isinstance(entry, Mapping) and {"params", "names"} <= {*entry})


def _labels(name: str, values: Iterable[Any]) -> list[str]:
    """Labels as a column's levels spell them, so that 1 finds "1"."""
    return list(Factor.of(f"{name}=", listed).levels) if (listed := list(values)) else []


def _read_grouping(
    adata: AnnData, groupby: str, batch_keys: list[str], within: str | None, sample_key: str | None
) -> tuple[Grouping, NDArray[np.bool_]]:
    """The columns, for the cells that have a group and a level of `within`, and the mask of those cells."""
    roles = [*(("batch_key", key) for key in batch_keys), ("within", within), ("sample_key", sample_key)]
    for name, key in roles:
        if isinstance(key, str) and isinstance(groupby, str) and key == groupby:
            raise ValueError(f"{groupby!r} holds the groups to compare, so it cannot also be {name}=.")
    defining = [groupby] if within is None else [groupby, within]
    present = np.all([column(adata.obs, key).notna() for key in defining], axis=0)
    if not present.any():
        raise ValueError(f"No cell has a value for {' and '.join(map(repr, defining))}.")
    if not present.all():
        logger.info(
            "Cells with no value for %s are left out: %s.", listing(defining), f"{np.sum(~present):,}"
        )

    def read(key: str) -> Factor:
        values = column(adata.obs, key)
        values = values if present.all() else values[present]
        if key == sample_key:  # each row may be a sample already
            return Factor.of(key, values)
        return Metadata.of((len(values), 0), values).require_groups().batch

    optional = (None if key is None else read(key) for key in (within, sample_key))
    return Grouping(read(groupby), tuple(map(read, batch_keys)), *optional), present


def _unnamed_samples(adata: AnnData, used: list[Any], group: Factor, present: NDArray[np.bool_]) -> list[str]:
    """The note, if obs seems to hold donors in each of which the group is constant. Only the name can tell."""
    for key in adata.obs.keys():  # noqa: SIM118  (a lazy obs is not iterable)
        if key not in used and SAMPLE_NAMES.search(str(key)):
            samples = pd.factorize(column(adata.obs, key))[0][present]
            groups = pd.Series(group.codes).groupby(samples).nunique()
            if groups.max() == 1 and len(group.levels) < len(groups) < len(group) / 2:
                return [
                    f"Cells were taken as the replicates, but {group.name!r} is constant within each {key!r}. If "
                    f"those are the biological replicates, these p-values are far too small: give sample_key={key!r}."
                ]
    return []


def _ranked(results: list[Tested], genes: pd.Index) -> dict[str, NDArray[Any]]:
    """Each column of the table as comparisons x genes, from the highest score down."""
    columns = {name: np.stack([getattr(each, field) for each in results]) for name, field in COLUMNS.items()}
    order = np.argsort(-columns["scores"], axis=1, kind="stable")
    names = genes.to_numpy(object)[order]
    return {"names": names} | {name: np.take_along_axis(values, order, 1) for name, values in columns.items()}


def _sizes(result: Tested) -> dict[str, Any]:
    comparison = result.comparison
    sides = {"group": comparison.in_group, "reference": ~comparison.in_group}
    sizes: dict[str, Any] = {"within": comparison.within, "group": comparison.group}
    sizes |= {f"n_{side}_cells": int(comparison.sizes[rows].sum()) for side, rows in sides.items()}
    if comparison.design is not None:
        sizes |= {f"n_{side}_samples": int(rows.sum()) for side, rows in sides.items()}
        sizes["paired"] = comparison.paired
    return sizes


def _repeated(labels: pd.Series, times: int) -> pd.Categorical:
    codes, levels = pd.factorize(labels)
    return pd.Categorical.from_codes(np.repeat(codes, times), levels)


def _scanpy_layout(
    ranked: dict[str, NDArray[Any]], sizes: pd.DataFrame, record: dict[str, Any]
) -> dict[str, Any]:
    """A field per comparison. One group tested within cell types is filed by type, so that dot plots work."""
    fields, params = sizes["group"], record
    if record["within"] is not None and fields.nunique() == 1:
        fields, params = (
            sizes["within"],
            record | {"groupby": record["within"], "compared": record["groupby"]},
        )
    elif record["within"] is not None:
        fields = sizes["within"] + ": " + fields
    arrays = {
        name: np.rec.fromarrays(values, dtype=[(field, values.dtype) for field in fields])
        for name, values in ranked.items()
    }
    return {"params": dict(params), "comparisons": sizes.rename(index=str), **arrays}
