import os
import subprocess
import sys
from pathlib import Path

from tests import tiers

ROOT = Path(__file__).parents[2]


def test_the_cupy_containers_on_a_stand_in_for_cupy():
    """In a process of its own, since anndata and Dask look for CuPy when they are imported."""
    tiers.backend("emulated")  # skips without a compiler
    tests = ["tests/matrices/test_cupy.py", "-k", "not allocator"]  # the stand-in has none
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests" / "tiers" / "stand_in")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout, result.stdout
