"""Everything that needs a real GPU, in under eight minutes: the gpu tier, compute-sanitizer and the benchmarks.

    python -m bench.card --out card.json
    python -m bench.card --rehearse          # without a GPU: the software driver, on tiny data

Each part is a process of its own with a time limit, and the result is rewritten after each, so a failure loses
nothing else.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
BENCHMARKS = ["labelled", "label_free", "corrected_pca", "scpls_speed", "gpu_features"]
"""The modules of bench/ that have a ``card(backend, scale)``."""
LIMIT = 470  # seconds, in all
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]


def parts(rehearse: bool) -> dict[str, tuple[list[str], int]]:
    """Each part's command and time limit, the most valuable first."""
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "--continue-on-collection-errors",
    ]
    tier = ["-m", "gpu", *["--software-driver"] * rehearse]
    kernels = [*pytest, *tier, "tests/backend/test_primitives.py"]
    commands = {"tests": (kernels if rehearse else [*pytest, *tier], 150)}
    for name in BENCHMARKS:
        commands[name] = (
            [sys.executable, "-m", "bench.card", "--benchmark", name, *["--rehearse"] * rehearse],
            55,
        )
    for tool in SANITIZER_TOOLS:
        commands[tool] = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", *kernels], 50
    return commands


def run(command: list[str], seconds: float) -> dict[str, Any]:
    if shutil.which(command[0]) is None:
        return {"status": "not run", "output": f"{command[0]} is not on the PATH"}
    if seconds < 5:
        return {"status": "not run", "output": "no time was left"}
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        try:
            failed = subprocess.run(command, cwd=ROOT, stdout=log, stderr=log, timeout=seconds).returncode
            status = "failed" if failed else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        log.seek(0)
        lines = log.read().splitlines()
    rows = [json.loads(line) for line in lines if line.startswith('{"name"')]
    output = "\n".join(line for line in lines if not line.startswith('{"name"'))
    return {
        "status": status,
        "seconds": round(time.monotonic() - start),
        "rows": rows,
        "output": output[-6000:],
    }


def benchmark(name: str, rehearse: bool) -> None:
    from tests import tiers
    from tests.tiers import software

    if rehearse:
        software.install()
    warnings.simplefilter("ignore")
    backend = tiers.backend("gpu")
    with backend.active():
        for row in import_module(f"bench.{name}").card(backend, 0.0005 if rehearse else 1.0):
            print(json.dumps(asdict(row) | {"ratio": row.ratio, "met": row.met}), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("card.json"))
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="PART", help="run only these parts")
    parser.add_argument("--commit", help="the commit to record, for a copy of the project without git")
    parser.add_argument("--benchmark", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.benchmark:
        benchmark(arguments.benchmark, arguments.rehearse)
        return 0

    deadline = time.monotonic() + LIMIT
    from cobra_gpu.backend.choice import why_no_gpu

    if not arguments.rehearse and (reason := why_no_gpu()):
        parser.error(f"no usable GPU: {reason}. Try --rehearse.")
    card = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    result: dict[str, Any] = {
        "card": "none: the software driver, so the times mean nothing"
        if arguments.rehearse
        else run(card, 10)["output"],
        "commit": arguments.commit
        or run(["git", "describe", "--always", "--dirty", "--abbrev=40"], 10)["output"],
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "parts": {},
    }
    for name, (command, seconds) in parts(arguments.rehearse).items():
        if arguments.only is None or name in arguments.only:
            limit = LIMIT if arguments.rehearse else min(seconds, deadline - time.monotonic())
            part = result["parts"][name] = run(command, limit)
            arguments.out.write_text(json.dumps(result, indent=1) + "\n")
            print(
                f"{name}: {part['status']}", part["output"][-600:] * (part["status"] != "passed"), flush=True
            )
    return any(part["status"] in ("failed", "timed out") for part in result["parts"].values())


if __name__ == "__main__":
    sys.exit(main())
