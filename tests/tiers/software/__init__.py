"""A software CUDA driver, on which an unmodified CuPy wheel runs without a GPU.

NVRTC compiles every kernel, CuPy's and ours, to PTX. `ptx` translates that to C, gcc builds it, and `driver.c`
runs its threads one after another. NumPy and SciPy answer for NVIDIA's libraries. A pass here is not a GPU
result: it shows nothing about races between thread blocks or streams, NVIDIA's numerics, cuML or speed.

    pytest --software-driver -m gpu
    python -m tests.tiers.software cobra_gpu doctor      # any module, with its arguments

It needs Linux, gcc and the `software-driver` extra.
"""

import ctypes
import hashlib
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
FLAGS = ["-O1", "-w", "-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", f"-I{HERE}"]
FLAGS += ["-fsanitize=address", "-g1"] * SANITIZED
COUNTS = ["waits", "launches", "uploaded", "downloaded"]  # as in driver.c; the last two are bytes
PROPERTIES = {"name": b"software driver", "warpSize": 32}

# Entry points that have nothing to do here, and succeed.
IDLE = """_ensure_context setDevice streamDestroy streamIsCapturing streamWaitEvent streamQuery eventRecord
eventQuery eventDestroy moduleUnload funcSetAttribute getDevice ctxGetDevice""".split()  # noqa: SIM905
# Those that need only return a handle, or a count of one.
HANDLES = """streamCreate streamCreateWithFlags streamCreateWithPriority eventCreate eventCreateWithFlags
ctxGetCurrent getDeviceCount""".split()  # noqa: SIM905


@cache
def cache_folder():
    sources = [(HERE / name).read_bytes() for name in ("ptx.py", "ptx.h", "driver.c")]
    version = hashlib.sha256(repr((sources, SANITIZED)).encode()).hexdigest()[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "cobra-gpu-tests", version)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def build(source):
    """Compile C to a shared library, or find it compiled, and return its path."""
    library = cache_folder() / f"{hashlib.sha256(source.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            partial = Path(folder, library.name)
            subprocess.run(
                ["gcc", *FLAGS, "-xc", "-", "-o", partial, "-lm"], input=source.encode(), check=True
            )
            partial.replace(library)
    return library


@cache
def driver():
    return ctypes.PyDLL(build((HERE / "driver.c").read_text()), ctypes.RTLD_GLOBAL)


def variable(name):
    """One of the driver's counts or settings."""
    return ctypes.c_int64.in_dll(driver(), f"software_{name}")


def is_installed():
    return install.cache_info().currsize > 0


@cache
def install():
    """Put the driver under CuPy, whose modules look up their entry points when they are first imported."""
    if "cupy" in sys.modules:
        raise RuntimeError("The software driver must be installed before CuPy (or anndata) is imported.")
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="", CUPY_CACHE_DIR=str(cache_folder()))
    from cupy_backends.cuda.api import driver as driver_api
    from cupy_backends.cuda.api import runtime

    from tests.tiers.software import libraries, ptx

    for module in (runtime, driver_api):
        for name in module.__pyx_capi__:
            _redirect(module, name)
    ctypes.py_object.in_dll(driver(), "software_properties").value = PROPERTIES
    total = variable("memory")
    runtime.memGetInfo = lambda: (max(total.value - variable("allocated").value, 0), total.value)
    runtime.pointerGetAttributes = lambda pointer: runtime.PointerAttributes(0, pointer, 0, 2)
    libraries.install(variable("launches"))

    from cupy.cuda import compiler

    def compile_to_library(*arguments, nvrtc=compiler._compile_using_nvrtc_no_warning):
        code, names = nvrtc(*arguments)
        return bytes(
            build(ptx.translate(code.rstrip(b"\0").decode()))
        ), names  # the path stands for the image

    compiler._compile_using_nvrtc_no_warning = compile_to_library


def _redirect(module, name):
    """Point a Cython function at driver.c, both for compiled callers and for Python's."""
    get_name, new_capsule = ctypes.pythonapi["PyCapsule_GetName"], ctypes.pythonapi["PyCapsule_New"]
    get_name.argtypes, get_name.restype = [ctypes.py_object], ctypes.c_void_p
    new_capsule.argtypes, new_capsule.restype = [ctypes.c_void_p] * 3, ctypes.py_object
    signature = get_name(module.__pyx_capi__[name])  # a string in the module's own binary, so it stays valid
    returns_object = ctypes.string_at(signature).startswith(b"PyObject")
    idle = "none" if returns_object else "zero"
    symbol = f"software_{idle if name in IDLE else 'one' if name in HANDLES else name}"
    if hasattr(driver(), symbol):
        function = driver()[symbol]
        module.__pyx_capi__[name] = new_capsule(ctypes.cast(function, ctypes.c_void_p), signature, None)
        function.restype = ctypes.py_object if returns_object else ctypes.c_int64
        setattr(module, name, lambda *arguments: function(*map(ctypes.c_int64, arguments)))


@contextmanager
def counting():
    """A tally of `COUNTS`, which is filled when the block ends."""
    tally, before = Counter(), {name: variable(name).value for name in COUNTS}
    yield tally
    tally.update({name: variable(name).value - before[name] for name in COUNTS})


@contextmanager
def setting(name, value):
    """Change `memory` (the device's bytes) or `descending` (the order of a block's threads) for a while."""
    before, variable(name).value = variable(name).value, value
    try:
        yield
    finally:
        variable(name).value = before
