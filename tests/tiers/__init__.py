"""The backends that one suite of tests runs on.

- cpu: the real CPU backend.
- strict: the methods on array-api-strict's second device, which refuses NumPy-only calls and hidden host copies.
- emulated: the same arrays, with the shipped CUDA source executed on the CPU through the real launch code.
- gpu: CuPy on a real card.
"""

from functools import cache

import pytest

from cobra_gpu.backend import choice

NAMES = ["cpu", "strict", "emulated", pytest.param("gpu", marks=pytest.mark.gpu)]


@cache
def _build(name):
    if name == "cpu":
        return choice.cpu()
    if name == "gpu":
        return choice.cuda()
    if name == "strict":
        from tests.tiers.strict import Strict

        return Strict()
    from tests.tiers.emulated import Emulated

    return Emulated()


def backend(name):
    if name == "gpu" and (reason := choice.why_no_gpu()):
        pytest.skip(f"no GPU: {reason}")
    if name == "emulated":
        from tests.tiers.emulated import why_not

        if reason := why_not():
            pytest.skip(reason)
    return _build(name)
