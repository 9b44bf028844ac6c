"""Which device computes. Nothing here imports numba or CuPy before it is needed."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

from cobra_gpu.backend.interface import Backend

type Device = Literal["auto", "cpu", "cuda"] | Backend

WORTH_SENDING = 50_000_000
"""Host values from which arithmetic-bound work goes to a GPU. An estimate, not yet measured on a GPU."""
KEPT_SHARE = 2 / 3
"""How much of a GPU's free memory host data may stay in. The rest is for tables and for the blocks in flight."""


def choose(device: Device, home: Backend, *, compute_bound_values: int = 0, n_bytes: int = 0) -> Backend:
    """The backend for data that lives on `home`.

    "auto" sends host data to a GPU only where the bus would not be the limit: many values go through matrix
    products (`compute_bound_values`), and their `n_bytes` fit on the GPU, so that they cross once. The CPU reads
    a value twice in the time that staging it for a GPU takes.
    """
    if isinstance(device, Backend):
        return device
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}.")
    if device == "cpu":
        return cpu()
    if not home.is_host:
        return home
    if device == "auto" and (compute_bound_values < WORTH_SENDING or why_no_gpu()):
        return cpu()
    if reason := why_no_gpu():
        raise ValueError(f"device='cuda' needs a usable GPU, but {reason}.")
    return cpu() if device == "auto" and n_bytes > KEPT_SHARE * cuda().free_bytes() else cuda()


def cpu() -> Backend:
    from cobra_gpu.backend import cpu_backend

    return cpu_backend.cpu()


def cuda(index: int | None = None) -> Backend:
    """The backend of one GPU; by default, of this thread's current one."""
    from cobra_gpu.backend import cuda_backend

    return cuda_backend.cuda(index)


@cache
def why_no_gpu() -> str | None:
    """Why no GPU can be used, or None if our kernels, cuBLAS and cuSOLVER all run on one."""
    if find_spec("cupy") is None:
        return "CuPy is not installed (it comes with the cu12 and cu13 extras)"
    try:
        backend = cuda()
        with backend.active():
            block, sums = backend.asarray([[2.0, 0.0], [0.0, 1.0]], "float32"), backend.zeros((2, 1, 2))
            backend.add_sums(
                block, backend.asarray([0, 1], "int64"), backend.asarray([[1.0]] * 2), False, sums
            )
            values, _ = backend.xp.linalg.eigh(sums[:, 0, :] @ sums[:, 0, :])  # 1 x 1 never reaches cuBLAS
            backend.to_host(values)
    except Exception as error:  # a missing driver, GPU or library each fails in its own way
        return f"CuPy cannot use one ({type(error).__name__}: {' '.join(str(error).split())[:300]})"
    return None
