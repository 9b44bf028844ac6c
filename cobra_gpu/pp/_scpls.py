"""`pp.scpls`."""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray

from cobra_gpu import __version__
from cobra_gpu.backend import Array, Device
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.messages import listing, warn
from cobra_gpu.methods.scpls.correlation import Floats, spread
from cobra_gpu.methods.scpls.fit import SOURCES, FactorModel, fit, subtract
from cobra_gpu.methods.scpls.logarithm import Normalize, logarithm
from cobra_gpu.methods.scpls.settings import Algorithm, ScPLSSettings
from cobra_gpu.methods.settings import Seed, no_effect
from cobra_gpu.slots import GeneSet, Output, Slot, named_as_spike_ins, open_input, select_genes

type GeneList = str | Iterable[str] | ArrayLike

ROLES = ("control", "target", "constant", "unused")


def scpls(
    adata: AnnData,
    controls: GeneList,
    *,
    n_confounders: int | None = None,
    n_factors: int | None = None,
    targets: GeneList | None = None,
    normalize: Normalize = "auto",
    size_factors: str | Column | None = None,
    spike_ins: GeneList | None = None,
    layer: str | None = None,
    key_added: str | None = None,
    keep_raw: bool = True,
    result_key: str = "scpls",
    method: Algorithm = "fast",
    max_factors: int = ScPLSSettings.max_factors,
    chunk_size: int = ScPLSSettings.chunk_size,
    max_iter: int = ScPLSSettings.max_iter,
    tol: float = ScPLSSettings.tol,
    device: Device = "auto",
    rng: Seed = 0,
    inplace: bool = True,
) -> Array | None:
    """Remove the hidden confounders that control genes share with the other genes, from both.

    Calls can be chained: spike-ins for technical noise, then cell-cycle genes, then `pp.cobra`. A call with mostly
    the same controls as an earlier one starts again from the counts or from `raw`.

    Parameters
    ----------
    adata
        In memory, on a GPU, in Dask, backed or read lazily. No buffer or file of it is ever written to.
    controls
        Gene names, a boolean column of `var`, a mask, or a prefix such as "ERCC-". A string is tried as a column,
        then as one gene's name, then as a prefix. Names that are not in the data get a warning.
    n_confounders, n_factors
        The numbers of confounders, which are removed, and of biological factors, which are kept. None chooses them.
    targets
        The genes to correct besides the controls, given like them. The default is every gene but the spike-ins.
        Other genes, and constant ones, get the logarithm and no correction.
    normalize
        "auto" treats counts as "log" does, uses logarithms and scaled values as given, and refuses anything else.
        "log" is ``log10(count + 1)`` if the controls are spike-ins, which measure the depth themselves, and
        otherwise ``log1p(count / library size * 1e4)``, as in `pp.cobra`. "none" uses the values as given.
    size_factors
        A column of `obs`, or a value for each cell. Counts then become ``log10(count / size factor + 1)``.
    spike_ins
        Which genes are spike-ins, given like `controls`. Neither size factors nor library sizes divide them. The
        default is those named like "ERCC-00002" or "SIRV1", and controls given as a word such as "is_spike_in".
    layer
        A layer to read and replace, instead of `X`. The only copy of counts is never replaced.
    key_added
        A layer for the result, so that nothing is replaced.
    keep_raw
        Whether a call that replaces `X` puts the normalised, uncorrected values in `raw`, unless that is set.
    result_key
        Stands for "scpls" in the names below. Give each call of a chain its own to keep the results of all.
    method, max_factors, chunk_size, max_iter, tol, device, rng
        As in `cobra_gpu.ScPLS`.
    inplace
        False returns the corrected matrix and writes nothing.

    Returns
    -------
    With `inplace`, None. It sets

    - `X` or the layer: the dense corrected matrix, where the input was.
    - ``layers["counts"]`` and `raw`: the counts and the normalised values, if `X` is replaced.
    - ``obsm["X_scpls_confounders"]`` and ``obsm["X_scpls_factors"]``: the cells' scores.
    - ``varm["scpls_confounders"]`` and ``varm["scpls_factors"]``: the genes' loadings.
    - ``var["scpls_role"]``: "control", "target", "constant" or "unused".
    - ``var["scpls_share_confounders"]``, ``var["scpls_share_biology"]`` and ``var["scpls_share_noise"]``: the shares
      of each gene's variance before the correction, or zeros if it is constant or unused.
    - ``uns["scpls"]``: every setting, ``n_confounders`` and ``n_factors`` as used, the ``controls`` and
      ``missing_controls``, the ``log_likelihood`` at each pass, ``converged``, the table ``bic``, the confounders'
      ``support`` and the ``warnings``.
    - ``uns["log1p"]``: the base, for scanpy's fold changes, if `raw` holds logarithms in base 10.
    - ``uns["cobra_log"]`` and ``uns["cobra_history"]``: which slots hold logarithms, and which hold results.
    """
    settings, source = ScPLSSettings.pick(locals()), Slot.of(layer)
    if not isinstance(result_key, str) or not result_key or "/" in result_key:
        raise ValueError(f"result_key= must be a name without '/', which files cannot hold: {result_key!r}.")
    source.read(adata)
    roles = _Roles.of(adata, controls, targets, spike_ins)
    names = pd.Index(adata.var_names).astype(str)[roles.controls.mask]
    with open_input(adata, source, _step(adata, set(names)), device, compute_bound=True) as given:
        given.matrix.require_room()
        output = Output(given, source.target(key_added), inplace, keep_raw)
        library = given.library(size_factors)
        values, base = logarithm(
            given.matrix, normalize, library, roles.controls.mask, roles.spike_ins.mask, logged=given.logged
        )
        values = output.hold(values, normalized=base is not None)
        model, scores = fit(values.genes(roles.used).cached(), roles.controls.mask[roles.used], settings)
        notes = roles.notes() + model.notes
        if spike_ins is not None and targets is not None and base is None:
            notes += no_effect(["spike_ins"], "when targets= is given and the values are used as given")
        warn(notes)
        record = settings.record() | {
            "version": __version__,
            "source": str(source),
            "target": str(output.target),
            "step": given.step,
            "device": values.backend.name,
            "normalize": "none" if base is None else "log",
            "size_factors": size_factors is not None,
            "controls": list(names),
            "missing_controls": roles.controls.missing,
            "warnings": notes,
        }
        fields = _fields(result_key, model, scores, roles, record)
        if output.keep_raw and (base == 10 or (base and "log1p" in adata.uns)):
            fields["uns"]["log1p"] = {"base": base}
        confounders, loadings = scores[:, : model.n_confounders], fields["varm"][f"{result_key}_confounders"]
        return output.deliver(subtract(values, confounders, loadings), fields)


@dataclass(frozen=True)
class _Roles:
    controls: GeneSet
    targets: GeneSet
    spike_ins: GeneSet

    @classmethod
    def of(
        cls, adata: AnnData, controls: GeneList, targets: GeneList | None, spike_ins: GeneList | None
    ) -> Self:
        found = select_genes(adata, controls, "controls")
        says_spike_in = isinstance(controls, str) and bool(
            re.search(r"ercc(?!\d)|spike|sirv", controls, re.I)
        )
        spiked = GeneSet(named_as_spike_ins(adata) | (found.mask & says_spike_in), [])
        spiked = spiked if spike_ins is None else select_genes(adata, spike_ins, "spike_ins")
        others = GeneSet(~spiked.mask, []) if targets is None else select_genes(adata, targets, "targets")
        if not (others.mask & ~found.mask).any():
            raise ValueError("No targets are left: each is a control or a spike-in.")
        return cls(found, others, spiked)

    @property
    def used(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.controls.mask | self.targets.mask)

    def notes(self) -> list[str]:
        return [
            f"{len(genes.missing):,} of the {what} are not in the data: {listing(map(repr, genes.missing))}."
            for what, genes in vars(self).items()
            if genes.missing
        ]


def _step(adata: AnnData, controls: set[str]) -> str:
    """This call's name in a slot's history: that of an earlier call with mostly the same controls, or a new one."""
    for record in adata.uns.values():
        if isinstance(record, Mapping) and str(record.get("step")).startswith("scpls:"):
            earlier = set(record["controls"])
            if len(earlier & controls) > min(len(earlier), len(controls)) / 2:
                return str(record["step"])
    return f"scpls:{zlib.crc32(' '.join(sorted(controls)).encode()):08x}"


def _fields(
    key: str, model: FactorModel, scores: Floats, roles: _Roles, record: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    loadings, shares = (
        spread(rows, roles.used, len(roles.controls.mask)) for rows in (model.loadings, model.shares())
    )
    role = np.select([roles.controls.mask, roles.targets.mask], ROLES[:2], "unused").astype(object)
    role[roles.used[model.noise == 0]] = "constant"
    kinds = {"confounders": slice(model.n_confounders), "factors": slice(model.n_confounders, None)}
    results = ("n_confounders", "n_factors", "log_likelihood", "converged", "bic", "support")
    return {
        "obsm": {f"X_{key}_{kind}": scores[:, part].copy() for kind, part in kinds.items()},
        "varm": {f"{key}_{kind}": loadings[:, part].copy() for kind, part in kinds.items()},
        "var": {f"{key}_role": pd.Categorical(role, ROLES)}
        | {f"{key}_share_{source}": share for source, share in zip(SOURCES, shares.T, strict=True)},
        "uns": {key: record | {name: getattr(model, name) for name in results}},
    }
