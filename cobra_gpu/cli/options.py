"""The arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path


def path(text: str) -> Path:
    return Path(text).expanduser()


def whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def positive(text: str) -> int:
    return whole(text, 1)


def add_files(parser: ArgumentParser, *, obsm: bool = False, key_added: str | None = None) -> None:
    """What `job.open_job` reads. `key_added` is the help of that option, if it does not name a layer."""
    parser.add_argument(
        "inputs", metavar="IN", type=path, nargs="+", help=".h5ad or .zarr; several are stacked"
    )
    parser.add_argument("output", metavar="OUT", type=path, help="a new .h5ad or .zarr")
    group = parser.add_argument_group("files")
    group.add_argument("--layer", metavar="KEY", help="read this layer instead of X")
    if obsm:
        group.add_argument("--obsm", metavar="KEY", help="read this embedding instead of X")
    group.add_argument(
        "--key-added",
        metavar="KEY",
        help=key_added or "write to this layer instead of replacing what was read",
    )
    group.add_argument("--shared-genes", action="store_true", help="keep only the genes that all inputs have")
    group.add_argument("--compress", action="store_true", help="gzip or zstd: smaller, and much slower")
    group.add_argument("-f", "--force", action="store_true", help="replace OUT if it exists")
    add_device(parser)
    parser.set_defaults(obsm=None)


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: auto")


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="N", type=whole, default=0, help="default: 0")
