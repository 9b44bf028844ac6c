"""COBRA's settings. `pp.cobra` documents each of them."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cobra_gpu.methods.columns import as_text
from cobra_gpu.methods.metadata import UNLABELED
from cobra_gpu.methods.normalization import Normalize
from cobra_gpu.methods.settings import Settings, is_count, require_choice

type FlavorName = Literal["default", "paper"]
type ClusterCount = int | tuple[int, int] | None
type PcCount = int | Literal["elbow"] | None
type Unlabeled = str | int | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class CobraSettings(Settings):
    normalize: Normalize = "none"
    orthogonalize: bool = False
    keep_singletons: bool = True
    reference: str | int | None = None
    unlabeled_category: Unlabeled = None
    flavor: FlavorName = "default"
    n_clusters: ClusterCount = None
    n_pcs: PcCount = None

    def __post_init__(self) -> None:
        require_choice("normalize", self.normalize, Normalize)
        require_choice("flavor", self.flavor, FlavorName)
        for name in ("orthogonalize", "keep_singletons"):
            if getattr(self, name) not in (True, False):
                raise TypeError(f"{name}= must be True or False, not {getattr(self, name)!r}.")
        if not (self.reference is None or np.isscalar(self.reference)):
            raise TypeError(f"reference= must name one batch, not {self.reference!r}.")
        if isinstance(self.unlabeled_category, Set):
            object.__setattr__(self, "unlabeled_category", sorted(self.unlabeled_category))
        if not (self.n_pcs is None or is_count(self.n_pcs) or str(self.n_pcs) == "elbow"):
            raise ValueError(f"n_pcs= must be a positive whole number or 'elbow', not {self.n_pcs!r}.")
        pair: Any = self.n_clusters if isinstance(self.n_clusters, tuple | list) else [self.n_clusters] * 2
        if self.n_clusters is not None and not (
            len(pair) == 2 and all(map(is_count, pair)) and sorted(pair) == [*pair]
        ):
            raise ValueError(
                f"n_clusters= must be a positive whole number, or a pair (fewest, most), not {self.n_clusters!r}."
            )

    @property
    def unlabeled(self) -> Sequence[str]:
        """The labels that mean "no label"."""
        given = self.unlabeled_category
        return UNLABELED if given is None else [as_text(name) for name in np.ravel(given).tolist()]

    def cluster_range(self, default: tuple[int, int]) -> tuple[int, int]:
        """The fewest and the most clusters."""
        fewest, most = np.broadcast_to(default if self.n_clusters is None else self.n_clusters, 2).tolist()
        return fewest, most
