"""Print the versions and the device in use, and check a GPU against the CPU.

The exit status is 1 if the GPU's results differ from the CPU's, or if --device cuda finds no usable GPU.
"""

import platform
from argparse import ArgumentParser, Namespace
from importlib import metadata

from cobra_gpu import __version__
from cobra_gpu.cli import options

LIBRARIES = ("numpy", "scipy", "numba", "pandas", "scikit-learn", "anndata", "h5py", "zarr", "dask")
GPU_LIBRARIES = ("cupy", "cuml")  # their distributions are named after the CUDA version


def add_arguments(parser: ArgumentParser) -> None:
    options.add_device(parser)
    parser.set_defaults(quiet=True, device="auto")  # the methods' notes would be about made-up data


def run(arguments: Namespace) -> int:
    from cobra_gpu.backend import choice, threads

    _line("cobra-gpu", __version__)
    _line("Python", f"{platform.python_version()} on {platform.platform()}")
    _versions()
    _line("CPU", f"{threads.thread_count()} threads, {choice.cpu().free_bytes() / 1e9:.1f} GB free")
    if arguments.device == "cpu":
        _line("Device", "cpu, as asked")
        return 0
    if reason := choice.why_no_gpu():
        _line("Device", f"cpu, because {reason}")
        return int(arguments.device == "cuda")
    from cobra_gpu.cli.comparison import compare

    gpu = choice.cuda()
    _line("GPU", f"{gpu.device}, {gpu.free_bytes() / 1e9:.1f} GB free")
    if arguments.device == "cuda":
        _line("Device", "cuda, as asked")
    else:
        _line("Device", "cuda for data on the GPU, and for matrix products on large host data;")
        _line("", "otherwise cpu, which is done in the time that the copy to the GPU would take")
    print(f"\n{'GPU against CPU':<28}{'difference':>12}{'allowed':>10}{'CPU s':>8}{'GPU s':>8}")
    agree = True
    for check in compare(gpu):
        figures = f"{check.difference:>12.1e}{check.allowed:>10.1e}{check.cpu:>8.3f}{check.gpu:>8.3f}"
        print(f"{check.name:<28}{figures}  {'ok' if check.agrees else 'DIFFERS'}", flush=True)
        agree &= check.agrees
    print("The GPU agrees with the CPU." if agree else "The GPU gives wrong results: use --device cpu.")
    return int(not agree)


def _versions() -> None:
    installed = {str(each.name).lower(): each.version for each in reversed([*metadata.distributions()])}
    for name in LIBRARIES:
        _line(name, installed.get(name, "not installed"))
    for prefix in GPU_LIBRARIES:
        found = [f"{version} ({name})" for name, version in installed.items() if name.startswith(prefix)]
        _line(prefix, ", ".join(found) or "not installed")


def _line(name: str, value: str) -> None:
    print(f"{name:<14}{value}", flush=True)
