"""What the user can set."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

FlavorName: TypeAlias = Literal["default", "paper"]
ClusterCount: TypeAlias = int | tuple[int, int] | None
PcCount: TypeAlias = int | Literal["elbow"] | None


@dataclass(frozen=True)
class Options:
    flavor: FlavorName = "default"
    n_clusters: ClusterCount = None
    n_pcs: PcCount = None

    def __post_init__(self) -> None:
        if self.flavor not in get_args(FlavorName):
            raise ValueError(f"flavor must be 'default' or 'paper', not {self.flavor!r}.")
        if not (self.n_pcs is None or _is_count(self.n_pcs) or str(self.n_pcs) == "elbow"):
            raise ValueError(f"n_pcs must be a positive whole number, 'elbow' or None, not {self.n_pcs!r}.")
        if self.n_clusters is not None and not _is_count(self.n_clusters) and not _is_range(self.n_clusters):
            raise ValueError(
                f"n_clusters must be a positive whole number, a pair (fewest, most) or None, not {self.n_clusters!r}."
            )

    def cluster_range(self, default: tuple[int, int]) -> tuple[int, int]:
        """The fewest and the most clusters."""
        if self.n_clusters is None:
            return default
        if isinstance(self.n_clusters, tuple | list):
            return int(self.n_clusters[0]), int(self.n_clusters[1])
        return int(self.n_clusters), int(self.n_clusters)


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    return is_pair and all(map(_is_count, value)) and value[0] <= value[1]
