"""Everything that the CUDA backend asks of CuPy beyond the array API.

This file has not run on a GPU. The tests put an emulated card in its place.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.backend.blocks import Array


class Card(Protocol):
    xp: Any
    device: Any

    def active(self) -> AbstractContextManager[Any]: ...
    def owns(self, array: Any) -> bool: ...
    def buffer(self, array: Array) -> Any: ...
    def contiguous(self, array: Array) -> Array: ...
    def kernel(self, source: str, options: tuple[str, ...], name: str) -> Callable[..., None]: ...
    def to_host(self, array: Array) -> NDArray[Any]: ...
    def upload(self, array: NDArray[Any]) -> Array: ...
    def download(self, array: Array) -> NDArray[Any]: ...
    def synchronize(self) -> None: ...
    def free_bytes(self) -> int: ...


class CupyCard:
    """One GPU. Work is queued on the caller's current stream, and memory comes from the caller's allocator."""

    def __init__(self, index: int) -> None:
        import array_api_compat.cupy
        import cupy
        import cupyx

        self._cupy, self._cupyx = cupy, cupyx
        self._kernels: dict[tuple[tuple[str, ...], str], Callable[..., None]] = {}
        self._index = index
        self.xp = array_api_compat.cupy
        self.device = cupy.cuda.Device(index)
        with self.active():
            self._uploads = cupy.cuda.Stream(non_blocking=True)
            self._downloads = cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def active(self) -> Iterator[None]:
        with self.device, self._cupyx.errstate(linalg="raise"):  # or cuSOLVER's failures are silent
            yield

    def owns(self, array: Any) -> bool:
        return isinstance(array, self._cupy.ndarray) and array.device.id == self._index

    def buffer(self, array: Array) -> Any:
        """The object that a kernel takes for an array."""
        if not self.owns(array):
            raise TypeError(f"A kernel on GPU {self._index} was given an array that is not there.")
        return array

    def contiguous(self, array: Array) -> Array:
        return self._cupy.asarray(array, order="C")

    def kernel(self, source: str, options: tuple[str, ...], name: str) -> Callable[..., None]:
        if (options, name) not in self._kernels:
            module = self._cupy.RawModule(code=source, options=options)
            self._kernels[options, name] = module.get_function(name)
        return self._kernels[options, name]

    def to_host(self, array: Array) -> NDArray[Any]:
        return self._cupy.asnumpy(array)

    def upload(self, array: NDArray[Any]) -> Array:
        with self.active(), self._uploads:
            result = self._cupy.empty(array.shape, array.dtype)
            if array.size:
                pinned = self._cupyx.empty_pinned(array.shape, array.dtype)
                np.copyto(pinned, array)
                result.set(pinned, stream=self._uploads)
                self._uploads.synchronize()
        return result

    def download(self, array: Array) -> NDArray[Any]:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        with self.active():
            return array.get(stream=self._downloads, out=self._cupyx.empty_pinned(array.shape, array.dtype))

    def synchronize(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        """What the driver and CuPy's own pool have free. Another allocator's pool cannot be seen."""
        with self.active():
            free, _ = self._cupy.cuda.runtime.memGetInfo()
            return free + self._cupy.get_default_memory_pool().free_bytes()
