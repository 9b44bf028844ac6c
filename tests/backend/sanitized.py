"""Run the primitives' tests under AddressSanitizer, and then again with a bounds bug, which must end the process.

`test_cuda_source` starts this on the software driver, in a process that has the sanitizer loaded.
"""

from unittest import mock

from cobra_gpu.backend import choice, launcher
from tests.backend import test_primitives as primitives

CHECKS = ["add_sums", "subtract", "sparse_weights", "survey", "log1p", "products", "has_repeats"]


def run(dtype):
    for shape in [(1, 1), (70, 129), (9, 1100)]:
        for sparse in (False, True):
            for name in CHECKS:
                getattr(primitives, f"test_{name}")(primitives.Case(choice.cuda(), shape, sparse, dtype))


def planted(old, new):
    """The context in which the kernels' source has a bug."""
    assert old in launcher.source()
    return mock.patch.object(launcher, "source", return_value=launcher.source().replace(old, new))


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)  # a pool would hide where an array ends
    run("float32")
    print("clean", flush=True)
    with planted("&& gene < n_genes;", "&& gene <= n_genes;"):
        run("float32")
