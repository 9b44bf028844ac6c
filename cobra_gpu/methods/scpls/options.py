"""What a user may choose about a fit, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

from cobra_gpu.methods.scpls.correlation import Correlation

Method: TypeAlias = Literal["fast", "em", "chunks", "pca"]

FEWEST_CELLS = 20  # with fewer, controls of pure noise can predict a biological factor by chance


@dataclass(frozen=True)
class Options:
    """See `ScPLS`."""

    n_confounders: int | None = None
    n_factors: int | None = None
    method: Method = "fast"
    max_factors: int = 50
    chunk_size: int = 500
    max_iter: int = 1000
    tol: float = 1e-7
    rng: Any = 0

    def __post_init__(self) -> None:
        for name in ("n_confounders", "n_factors"):
            if getattr(self, name) is not None:
                self._require_count(name, least=0)
        for name in ("max_factors", "chunk_size", "max_iter"):
            self._require_count(name, least=1)
        if not (isinstance(self.tol, Real) and 0 <= self.tol < math.inf):
            raise ValueError(f"tol must be a number of at least 0, not {self.tol!r}.")
        if self.method not in get_args(Method):
            raise ValueError(f"method must be 'fast', 'em', 'chunks' or 'pca', not {self.method!r}.")
        if self.method == "pca" and self.n_factors:
            raise ValueError(f"method='pca' has no biological factors, but n_factors is {self.n_factors}.")

    def require_fit_for(self, data: Correlation) -> None:
        """Refuse numbers of factors that the data cannot carry."""
        n_confounders, n_factors = self.n_confounders or 0, self.n_factors or 0
        n_targets = data.n_genes - data.n_controls
        for kind, count in (("control", data.n_controls), ("target", n_targets)):
            if not count:
                raise ValueError(f"Every {kind} gene is constant over the {data.n_cells:,} cells.")
        if self.n_confounders is None and data.n_cells < FEWEST_CELLS:
            raise ValueError(
                f"{data.n_cells} cells are too few to tell confounders from chance, which takes {FEWEST_CELLS}. "
                "Set n_confounders if you know it."
            )
        if n_confounders > data.n_controls:
            raise ValueError(
                f"n_confounders is {n_confounders}, but the controls can carry at most {data.n_controls}: "
                "one for each control gene that varies."
            )
        if n_factors > n_targets:
            raise ValueError(f"n_factors is {n_factors}, but only {n_targets} target genes vary.")
        if n_confounders + n_factors > data.n_cells - 2:
            raise ValueError(
                f"{n_confounders} confounders and {n_factors} factors need at least "
                f"{n_confounders + n_factors + 2} cells, but there are {data.n_cells}."
            )

    def _require_count(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be a whole number, not {value!r}.")
        if int(value) < least:
            raise ValueError(f"{name} must be at least {least}, not {value}.")
