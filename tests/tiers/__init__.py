"""The backends that one suite of tests runs on.

- cpu: the real CPU backend.
- strict: the methods on array-api-strict's second device, which refuses NumPy-only calls and hidden host copies.
- gpu: CuPy, on a GPU or, with ``pytest --software-driver``, on the software driver.
"""

from functools import cache

import pytest

NAMES = ["cpu", "strict", pytest.param("gpu", marks=pytest.mark.gpu)]


@cache
def backend(name):
    from cobra_gpu.backend import choice  # not before the software driver is installed: it may import CuPy

    if name == "cpu":
        return choice.cpu()
    if name == "strict":
        from tests.tiers.strict import Strict

        return Strict()
    if reason := choice.why_no_gpu():
        pytest.fail(f"The gpu tier cannot run: {reason}")
    return choice.cuda()
