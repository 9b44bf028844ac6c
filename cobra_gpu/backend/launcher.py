"""The one way to a CUDA kernel.

CuPy passes whatever it is given, and a wrong dtype or a strided array reads as garbage. So each argument is
checked against the kernel's signature, which is read from the source.
"""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from cobra_gpu.backend.interface import Backend

SOURCES = ("kernels.cu", "counts.cu")
THREADS = 128
C_TYPES = {"double": "float64", "float": "float32", "i64": "int64", "int": "int32"}


@dataclass(frozen=True)
class Parameter:
    name: str
    c_type: str
    is_array: bool


@cache
def source() -> str:
    return "".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in SOURCES)


@cache
def signatures() -> dict[str, tuple[Parameter, ...]]:
    parameter = re.compile(r"(?:const )?(\w+)(\*?) (\w+)")
    return {
        kernel: tuple(Parameter(name, c_type, bool(star)) for c_type, star, name in parameter.findall(text))
        for kernel, text in re.findall(r"^KERNEL (\w+)\(([^)]*)\)", source(), re.MULTILINE)
    }


def options(value: str) -> tuple[str, ...]:
    """The compiler's options. Without fused multiply-adds, products round as they do on the CPU."""
    return "--std=c++17", "--fmad=false", f"-DVALUE={value}"


def launch(backend: Backend, kernel: str, value: str, grid: tuple[int, ...], *arguments: Any) -> None:
    """Run a kernel with VALUE as "float" or "double". None becomes a null pointer."""
    checked: list[Any] = []
    for parameter, argument in zip(signatures()[kernel], arguments, strict=True):
        dtype = np.dtype(C_TYPES[value if parameter.c_type == "VALUE" else parameter.c_type])
        if not parameter.is_array:
            checked.append(dtype.type(argument))
        elif argument is None:
            checked.append(np.uint64(0))
        else:
            if not backend.owns(argument):
                raise TypeError(f"{kernel}: {parameter.name} is not on the kernel's GPU.")
            if argument.dtype != dtype or not argument.flags.c_contiguous:
                raise TypeError(f"{kernel}: {parameter.name} must be a C-contiguous array of {dtype}.")
            checked.append(argument)
    if all(grid):
        compiled(source(), value, backend.device.id, kernel)(grid, (THREADS,), tuple(checked))


@cache
def compiled(code: str, value: str, device: int, kernel: str) -> Any:
    """The kernel, loaded on the current GPU, which must be `device`. CuPy keeps compiled code on disk."""
    import cupy

    return cupy.RawModule(code=code, options=options(value)).get_function(kernel)
