"""Remove unwanted variation from single-cell RNA-seq data, on a CPU or a GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cobra_gpu import datasets, metrics, pl, pp, report, tl
    from cobra_gpu.methods.pipeline.estimator import Cobra, correct
    from cobra_gpu.methods.scpls.estimator import ScPLS

__version__ = "0.2.0"
__all__ = ["Cobra", "ScPLS", "correct", "datasets", "metrics", "pl", "pp", "report", "tl"]

_DEFINED_IN = {
    "Cobra": "methods.pipeline.estimator",
    "correct": "methods.pipeline.estimator",
    "ScPLS": "methods.scpls.estimator",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that ``import cobra_gpu`` and ``cobra-gpu --help`` cost nothing."""
    if name in _DEFINED_IN:
        return getattr(import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
