"""The shipped CUDA source: it compiles for real GPUs, it is clean on the software driver, and that sees bugs."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from cobra_gpu.backend import launcher
from tests import tiers
from tests.backend import sanitized
from tests.tiers import software
from tests.tiers.nvrtc import compile_for


def on_the_software_driver(test):
    return pytest.mark.gpu(pytest.mark.software_driver(test))


@pytest.mark.parametrize("architecture", [75, 80, 90, 100, 120])
@pytest.mark.parametrize("value", ["float", "double"])
def test_nvrtc_compiles_every_kernel_without_spills(architecture, value):
    pytest.importorskip("cuda.bindings.nvrtc")
    report = compile_for(architecture, value)
    assert set(re.findall(r"entry function '(\w+)'", report)) == set(launcher.signatures())
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
    assert "warning" not in report


@on_the_software_driver
def test_the_sanitizer_passes_the_kernels_and_catches_a_bounds_bug():
    asan = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    settings = {"LD_PRELOAD": f"{asan} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    # The sanitizer's dlopen forgets where NVRTC keeps its second library.
    settings["LD_LIBRARY_PATH"] = ":".join(f"{root}/cu13/lib" for root in import_module("nvidia").__path__)
    command = [sys.executable, "-m", software.__name__, sanitized.__name__]
    result = subprocess.run(
        command, env=os.environ | settings, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert result.stdout == "clean\n", result.stderr
    assert "heap-buffer-overflow" in result.stderr


@on_the_software_driver
def test_the_order_of_threads_does_not_matter():
    with software.setting("descending", True):
        sanitized.run("float32")


@on_the_software_driver
@pytest.mark.parametrize(
    "barrier", ["the stored entries overwrite", "the other half has written", "every thread reads"]
)
def test_the_thread_orders_catch_a_missing_barrier(barrier):
    def in_both_orders():
        for descending in (False, True):
            with software.setting("descending", descending):
                sanitized.run("float32")

    with (
        sanitized.planted(f"__syncthreads();  // {barrier}", "//"),
        pytest.raises(AssertionError, match="Not equal to tolerance"),
    ):
        in_both_orders()


@on_the_software_driver
def test_sparse_sums_do_not_depend_on_the_thread_order():
    """These threads never interleave, so without that kernel's barrier only the order of addition shows."""

    def sums(descending):
        case = sanitized.primitives.Case(tiers.backend("gpu"), (70, 129), True, "float32")
        out = case.backend.zeros((5, 3, 129))
        with software.setting("descending", descending):
            case.backend.add_sums(case.block, *case.on_device(case.groups, case.weights), False, out)
        return case.backend.to_host(out)

    assert np.array_equal(sums(False), sums(True))
    with sanitized.planted("__syncthreads();  // in the next row", "//"):
        assert not np.array_equal(sums(False), sums(True))


@pytest.mark.gpu
def test_the_launcher_refuses_what_a_kernel_would_misread():
    gpu = tiers.backend("gpu")
    values, offsets, out = gpu.zeros((4,), "float32"), gpu.asarray(np.array([0, 4])), gpu.empty((1, 4))
    for arguments, error in [
        ((gpu.zeros((4,)), offsets, out), "values must be a C-contiguous array of float32"),
        ((gpu.zeros((8,), "float32")[::2], offsets, out), "values must be a C-contiguous"),
        ((values, gpu.asarray([0, 4], "int32"), out), "offsets must be a C-contiguous array of int64"),
        ((values, np.array([0, 4]), out), "offsets is not on the kernel's GPU"),
    ]:
        with pytest.raises(TypeError, match=error):
            launcher.launch(gpu, "survey", "float", (1,), *arguments)
