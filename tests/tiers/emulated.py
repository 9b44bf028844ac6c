"""The CUDA backend on a card that g++ emulates. It shows nothing about CuPy, warps or races between blocks."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

import numpy as np

from cobra_gpu.backend.cuda_backend import Cuda
from tests.tiers.strict import StrictArrays

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
BUILDS = Path(__file__).parents[2] / ".pytest_cache" / "emulated"
ONE_CARD = threading.Lock()  # the emulation's state is global


def why_not():
    if sys.platform != "linux" or shutil.which("g++") is None:
        return "the emulated tier needs Linux and g++"
    return None


@cache
def build(source, flags):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (\w+)", source, re.MULTILINE))
    text = HEADER.read_text() + source + exports
    library = BUILDS / f"{hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:16]}.so"
    if not library.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        command = ["g++", "-xc++", "-", "-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", *flags]
        subprocess.run([*command, "-o", partial], input=text.encode(), check=True)
        partial.replace(library)
    return ctypes.CDLL(str(library))


class EmulatedCard(StrictArrays):
    def __init__(self, *, descending=False, flags=(), edit=lambda source: source):
        self.descending, self.flags, self.edit = descending, flags, edit
        self.launches = []

    def kernel(self, source, options, name):
        source = self.edit(source)
        defines = tuple(option for option in options if option.startswith("-D"))
        function = getattr(build(source, (*defines, *self.flags)), f"launch_{name}")
        has_barrier = "__syncthreads" in source.split(f"KERNEL {name}(")[1].split("\nKERNEL ")[0]

        def launch(grid, block, arguments):
            grid_x, grid_y = (*grid, 1)[:2]
            assert 0 < grid_x < 2**31, "beyond CUDA's limits"
            assert 0 < grid_y < 2**16, "beyond CUDA's limits"
            values = [np.array(a.ctypes.data if isinstance(a, np.ndarray) else a) for a in arguments]
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            with ONE_CARD:
                self.launches.append(name)
                function(
                    (ctypes.c_uint * 5)(grid_x, grid_y, block[0], self.descending, has_barrier), pointers
                )

        return launch


class Emulated(Cuda):
    name = "emulated"

    def __init__(self, **options):
        super().__init__(EmulatedCard(**options))

    def __reduce__(self):
        return Emulated, ()
