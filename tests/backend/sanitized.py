"""Run the primitives' tests on the emulated card, built with AddressSanitizer and UBSan, in both thread orders.

`test_cuda_source` starts this in a process that has the sanitizer loaded. Arguments replace text in the source.
"""

import sys

from tests.backend import test_primitives as primitives
from tests.tiers.emulated import Emulated

FLAGS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g1")
CHECKS = ["add_sums", "subtract", "survey", "log1p", "products"]


def run(backend, dtypes=("float32", "float64")):
    for dtype in dtypes:
        for shape in [(1, 1), (70, 129), (9, 1100)]:
            for sparse in (False, True):
                for name in CHECKS:
                    getattr(primitives, f"test_{name}")(primitives.Case(backend, shape, sparse, dtype))


if __name__ == "__main__":
    old, new = sys.argv[1:] or ("", "")
    for descending, dtype in [(False, "float32"), (True, "float64")]:
        run(
            Emulated(descending=descending, flags=FLAGS, edit=lambda source: source.replace(old, new)),
            [dtype],
        )
