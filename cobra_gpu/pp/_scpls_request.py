"""What `pp.scpls` and the command line share: from an AnnData's annotations and matrix to what is written."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from cobra_gpu import __version__
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.metadata import on_host
from cobra_gpu.methods.normalization import look_like_counts
from cobra_gpu.methods.scpls.correlation import spread
from cobra_gpu.methods.scpls.fit import SOURCES, Model, fit, subtract
from cobra_gpu.methods.scpls.logarithm import Normalize, logarithm, wants_logarithm
from cobra_gpu.methods.scpls.settings import ScPLSSettings
from cobra_gpu.slots import GeneSet, Outcome, Slot, column, named_as_spike_ins, select_genes

ROLES = ("control", "target", "constant", "unused")


@dataclass(frozen=True)
class Roles:
    controls: GeneSet
    targets: GeneSet
    spike_ins: GeneSet

    @property
    def used(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.controls.mask | self.targets.mask)

    def notes(self) -> list[str]:
        return [
            f"{len(genes.missing):,} of the {what} are not in the data: {listing(map(repr, genes.missing))}."
            for what, genes in vars(self).items()
            if genes.missing
        ]


@dataclass(frozen=True)
class Request:
    controls: Any
    targets: Any = None
    spike_ins: Any = None
    size_factors: Any = None
    normalize: Normalize = "auto"
    result_key: str = "scpls"
    options: ScPLSSettings = field(default_factory=ScPLSSettings)

    def __post_init__(self) -> None:
        if not isinstance(key := self.result_key, str) or not key or "/" in key:
            raise ValueError(f"result_key must be a name without '/', which files cannot hold: {key!r}.")

    def outcome(self, adata: AnnData, source: Slot, target: Slot, matrix: Matrix) -> Outcome:
        """Fit to a slot's matrix. Only `obs`, `var` and `uns` are read from the AnnData."""
        roles, size_factors = self._roles(adata), self._size_factors(adata)
        counts = wants_logarithm(matrix, self.normalize, logged=source.is_logged(adata.uns))
        if size_factors is not None and not counts:
            raise ValueError(
                "size_factors divide counts, but these values are used as given. "
                "In a chain, give them to the first call only."
            )
        values = logarithm(matrix, size_factors, roles.spike_ins.mask) if counts else matrix
        fitted = values.genes(roles.used).cached()
        model, scores = fit(fitted, roles.controls.mask[roles.used], self.options)
        fields = self._fields(model, scores, roles)
        fields["uns"] = {
            self.result_key: self._record(model, roles, counts)
            | {"source": str(source), "target": str(target), "device": matrix.backend.name}
        }
        fields["uns"] |= target.log_record(adata.uns, source, normalized=counts)
        confounders = fields["obsm"][f"X_{self.result_key}_confounders"]
        on_targets = fields["varm"][f"{self.result_key}_confounders"] * roles.targets.mask[:, None]
        replaces_counts = target == source and (counts or look_like_counts(matrix))
        return Outcome(subtract(values, confounders, on_targets), target, replaces_counts, fields)

    def _roles(self, adata: AnnData) -> Roles:
        controls = select_genes(adata, self.controls, "controls")
        spike_ins = GeneSet(named_as_spike_ins(adata), [])
        if self.spike_ins is not None:
            spike_ins = select_genes(adata, self.spike_ins, "spike_ins")
        targets = GeneSet(~spike_ins.mask, [])
        if self.targets is not None:
            targets = select_genes(adata, self.targets, "targets")
        if not (is_target := targets.mask & ~controls.mask).any():
            raise ValueError("No targets are left: each is a control or a spike-in.")
        return Roles(controls, GeneSet(is_target, targets.missing), spike_ins)

    def _size_factors(self, adata: AnnData) -> NDArray[np.float64] | None:
        if self.size_factors is None:
            return None
        is_key = isinstance(self.size_factors, str)
        name = repr(self.size_factors) if is_key else "size_factors"
        given = np.ravel(column(adata.obs, self.size_factors) if is_key else on_host(self.size_factors))
        if len(given) != adata.n_obs:
            raise ValueError(f"{name} has {len(given):,} values, but the matrix has {adata.n_obs:,} cells.")
        sizes = pd.to_numeric(pd.Series(given), errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if count := np.count_nonzero(~(np.isfinite(sizes) & (sizes > 0))):
            raise ValueError(
                f"{name} is missing, or is not a positive number, for {count:,} of {len(sizes):,} cells."
            )
        return sizes

    def _fields(self, model: Model, scores: NDArray[np.float64], roles: Roles) -> dict[str, dict[str, Any]]:
        key, split = self.result_key, [model.n_confounders]
        loadings, shares = (
            spread(rows, roles.used, len(roles.controls.mask)) for rows in (model.loadings, model.shares())
        )
        codes = np.full(len(shares), ROLES.index("unused"))
        codes[roles.targets.mask], codes[roles.controls.mask] = ROLES.index("target"), ROLES.index("control")
        codes[roles.used[model.noise == 0]] = ROLES.index("constant")
        var = {f"{key}_share_{source}": share for source, share in zip(SOURCES, shares.T, strict=True)}
        kinds = f"{key}_confounders", f"{key}_factors"
        return {
            "obsm": {
                f"X_{kind}": part.copy() for kind, part in zip(kinds, np.hsplit(scores, split), strict=True)
            },
            "varm": {kind: part.copy() for kind, part in zip(kinds, np.hsplit(loadings, split), strict=True)},
            "var": {f"{key}_role": pd.Categorical.from_codes(codes, ROLES), **var},
        }

    def _record(self, model: Model, roles: Roles, counts: bool) -> dict[str, Any]:
        return {
            "version": __version__,
            **self.options.record(),
            "normalize": "log" if counts else "none",
            "size_factors": self.size_factors is not None,
            "n_confounders": model.n_confounders,
            "n_factors": model.n_factors,
            "log_likelihood": model.log_likelihood,
            "converged": model.converged,
            "bic": model.bic,
            "support": model.support,
            "missing_controls": roles.controls.missing,
            "warnings": roles.notes() + model.notes,
        }
