"""The shipped CUDA source: it compiles for real cards, it is clean when emulated, and the emulation sees bugs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cobra_gpu.backend import launcher
from tests import tiers
from tests.backend import sanitized
from tests.tiers.emulated import Emulated
from tests.tiers.nvrtc import compile_for


@pytest.fixture
def emulated():
    return tiers.backend("emulated")


@pytest.mark.parametrize("architecture", [75, 80, 90, 100, 120])
@pytest.mark.parametrize("value", ["float", "double"])
def test_nvrtc_compiles_every_kernel_without_spills(architecture, value):
    pytest.importorskip("cuda.bindings.nvrtc")
    report = compile_for(architecture, value)
    assert set(re.findall(r"entry function '(\w+)'", report)) == set(launcher.signatures())
    assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
    assert "warning" not in report


def under_sanitizers(*replacement):
    asan = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(asan).is_absolute():
        pytest.skip("g++ has no AddressSanitizer")
    settings = {"LD_PRELOAD": f"{asan} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-m", sanitized.__name__, *replacement]
    return subprocess.run(
        command, env=os.environ | settings, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )


def test_clean_under_the_sanitizers(emulated):
    result = under_sanitizers()
    assert result.returncode == 0, result.stderr


def test_the_sanitizers_catch_a_bounds_bug(emulated):
    result = under_sanitizers("if (gene >= n_genes) return;", "if (gene > n_genes) return;")
    assert "heap-buffer-overflow" in result.stderr


@pytest.mark.parametrize(
    "barrier", ["the stored entries overwrite", "the other half has written", "every thread reads"]
)
def test_the_thread_orders_catch_a_missing_barrier(emulated, barrier):
    def run_without_it():
        for descending in (False, True):
            edit = lambda source: source.replace(f"__syncthreads();  // {barrier}", "//")  # noqa: E731
            sanitized.run(Emulated(descending=descending, edit=edit), ["float32"])

    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        run_without_it()


def test_sparse_sums_do_not_depend_on_the_thread_order(emulated):
    """Emulated threads never interleave, so without that kernel's barrier only the order of addition shows."""

    def sums(descending, edit):
        case = sanitized.primitives.Case(
            Emulated(descending=descending, edit=edit), (70, 129), True, "float32"
        )
        out = case.backend.zeros((5, 3, 129))
        case.backend.add_sums(case.block, *case.on_device(case.groups, case.weights), False, out)
        return case.backend.to_host(out)

    def without_barrier(source):
        return source.replace("__syncthreads();  // in the next row", "//")

    assert np.array_equal(sums(False, str), sums(True, str))
    assert not np.array_equal(sums(False, without_barrier), sums(True, without_barrier))


def test_the_launcher_refuses_what_a_kernel_would_misread(emulated):
    values, offsets, out = (
        emulated.zeros((4,), "float32"),
        emulated.asarray(np.array([0, 4])),
        emulated.empty((1, 4)),
    )
    for arguments, error in [
        ((emulated.zeros((4,)), offsets, out), "values must be a C-contiguous array of float32"),
        ((emulated.zeros((8,), "float32")[::2], offsets, out), "values must be a C-contiguous"),
        ((values, emulated.asarray([0, 4], "int32"), out), "offsets must be a C-contiguous array of int64"),
        ((values, np.array([0, 4]), out), "not on the device"),
    ]:
        with pytest.raises(TypeError, match=error):
            launcher.launch(emulated.card, "survey", "float", (1,), *arguments)
