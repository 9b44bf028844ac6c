"""The options of scPLS."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from cobra_gpu.methods.settings import Settings, is_count, no_effect, require_choice

type Algorithm = Literal["fast", "em", "chunks", "pca"]


@dataclass(frozen=True, kw_only=True)
class ScPLSSettings(Settings):
    """See `ScPLS`."""

    n_confounders: int | None = None
    n_factors: int | None = None
    method: Algorithm = "fast"
    max_factors: int = 50
    chunk_size: int = 500
    max_iter: int = 1000
    tol: float = 1e-7

    def __post_init__(self) -> None:
        counts = {"n_confounders": 0, "n_factors": 0, "max_factors": 1, "chunk_size": 1, "max_iter": 1}
        for name, least in counts.items():
            value = getattr(self, name)
            if not (is_count(value, least) or (value is None and not least)):
                raise ValueError(f"{name}= must be a whole number of at least {least}, not {value!r}.")
        if not (isinstance(self.tol, Real) and 0 <= self.tol < math.inf):
            raise ValueError(f"tol= must be a number of at least 0, not {self.tol!r}.")
        require_choice("method", self.method, Algorithm)
        if self.method == "pca" and self.n_factors:
            raise ValueError(f"method='pca' has no biological factors, but n_factors={self.n_factors}.")

    @property
    def searches(self) -> bool:
        """Whether a number of factors has to be chosen."""
        return self.n_confounders is None or (self.n_factors is None and self.method != "pca")

    def unused(self) -> list[str]:
        """Notes on the options that were given and have no effect."""
        notes = []
        if self.method != "chunks":
            notes += no_effect(self.changed("chunk_size"), "without method='chunks'")
        if not self.searches:
            notes += no_effect(self.changed("max_factors"), "when the numbers of factors are given")
            if self.method == "pca":
                notes += no_effect(self.changed("max_iter", "tol"), "with method='pca'")
        return notes
