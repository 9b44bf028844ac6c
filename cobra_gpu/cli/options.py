"""The arguments that several commands share.

An option without a default stands for the Python keyword that its `dest` names, and is passed on only if it is given.
"""

from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any


class Once(Action):
    """Store a value, and refuse a second one, which would silently replace it."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        if self.dest in (seen := vars(namespace).setdefault("seen", set())):
            raise ArgumentError(self, "takes one value, but is given twice")
        seen.add(self.dest)
        setattr(namespace, self.dest, values)


def keyword_group(parser: ArgumentParser, title: str) -> Any:
    """A group of options that stand for Python keywords."""
    return parser.add_argument_group(title, argument_default=SUPPRESS)


def keywords(parser: ArgumentParser) -> list[Action]:
    return [action for action in parser._actions if action.default is SUPPRESS and action.dest != "help"]


def path(text: str) -> Path:
    return Path(text).expanduser()


def whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def positive(text: str) -> int:
    return whole(text, 1)


def add_files(
    parser: ArgumentParser, *, table: bool = False, report: bool = True, key_added: str | None = None
) -> Any:
    """Add what `job.open_job` reads, and return the group. `key_added` is that option's help, if it has one."""
    parser.add_argument(
        "inputs", metavar="IN", type=path, nargs="+", help=".h5ad or .zarr; several are stacked"
    )
    parser.add_argument(
        "output", metavar="OUT", type=path, help=f"a new {'.csv' if table else '.h5ad or .zarr'}"
    )
    group = keyword_group(parser, "files")
    group.add_argument("--layer", metavar="KEY", help="the layer to read")
    if key_added:
        group.add_argument("--key-added", metavar="KEY", help=key_added)
    switch: dict[str, Any] = {"action": "store_true", "default": False}
    group.add_argument("--shared-genes", **switch, help="keep only the genes that all inputs have")
    if not table:
        group.add_argument("--compress", **switch, help="gzip or zstd: smaller, and much slower")
    if report and not table:
        group.add_argument(
            "--report", metavar="FILE.html", type=path, default=None, help="a verdict, scores and plots"
        )
    group.add_argument("-f", "--force", **switch, help="replace the outputs if they exist")
    add_device(parser)
    return group


def add_batch(group: Any) -> None:
    group.add_argument(
        "--batch",
        dest="batch_key",
        metavar="COL",
        action="append",
        help="the batches, given again for each further key; default: each input file is one",
    )


def add_size_factors(group: Any) -> None:
    group.add_argument(
        "--size-factors", metavar="COL", help="the library sizes, or numbers in proportion to them"
    )


def add_keep_raw(group: Any) -> None:
    group.add_argument(
        "--no-keep-raw",
        dest="keep_raw",
        action="store_false",
        help="do not keep the uncorrected values in raw",
    )


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default=SUPPRESS, help="default: auto")


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", dest="rng", metavar="N", type=whole, default=SUPPRESS, help="default: 0")
