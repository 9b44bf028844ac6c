"""Which device computes. Nothing here imports numba or CuPy before it is needed."""

from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, TypeAlias

from cobra_gpu.backend.interface import Backend

if TYPE_CHECKING:
    from cobra_gpu.backend.cpu_backend import Cpu

Device: TypeAlias = Literal["auto", "cpu", "cuda"] | Backend

WORTH_SENDING = 50_000_000
"""Host values from which arithmetic-bound work goes to a GPU. An estimate, not yet measured on a card."""


def choose(device: Device, home: Backend, *, compute_bound_values: int = 0) -> Backend:
    """The backend for data that lives on `home`.

    `compute_bound_values` is the number of values that go through matrix products. Work that only reads each value
    once or twice stays on the CPU, which is done in the time that staging the data for a GPU would take.
    """
    if isinstance(device, Backend):
        return device
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}.")
    if device == "cpu":
        return cpu()
    if home is not cpu():
        return home
    if device == "auto" and (compute_bound_values < WORTH_SENDING or why_no_gpu()):
        return cpu()
    if reason := why_no_gpu():
        raise ValueError(f"device='cuda' needs a usable GPU, but {reason}.")
    return cuda()


@cache
def cpu() -> "Cpu":
    from cobra_gpu.backend.cpu_backend import Cpu

    return Cpu()


def cuda(index: int | None = None) -> Backend:
    """The backend of one card; by default, of this thread's current one."""
    import cupy

    return _cuda(cupy.cuda.runtime.getDevice() if index is None else index)


@cache
def _cuda(index: int) -> Backend:
    from cobra_gpu.backend.card import CupyCard
    from cobra_gpu.backend.cuda_backend import Cuda

    return Cuda(CupyCard(index))


@cache
def why_no_gpu() -> str | None:
    """What stands in the way of computing on a GPU, or None if a kernel and cuBLAS both run."""
    if find_spec("cupy") is None:
        return "CuPy is not installed (it comes with the cu12 and cu13 extras)"
    try:
        backend = cuda()
        with backend.active():
            ones, out = backend.asarray([[1.0]], "float32"), backend.empty((1, 1))
            backend.matmul(ones, backend.asarray([[1.0]]), out)
            backend.to_host(out)
    except Exception as error:  # a missing driver, card or library each fails in its own way
        return f"CuPy cannot use one ({type(error).__name__}: {' '.join(str(error).split())[:300]})"
    return None
