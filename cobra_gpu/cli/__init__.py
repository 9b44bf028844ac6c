"""The `cobra-gpu` command.

Each subcommand is a module with `add_arguments` and `run`, whose docstring is its help. Those modules import
the numerical libraries inside `run`, so that ``--help`` answers at once.
"""

import argparse
import gc
from collections.abc import Sequence
from importlib import import_module

from cobra_gpu import __version__
from cobra_gpu.cli import correct, counts, de, demo, doctor, map, options, pca, scpls
from cobra_gpu.cli.messages import run_plainly

COMMANDS = (correct, pca, counts, de, map, scpls, demo, doctor)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return the exit status."""
    arguments = _parser().parse_args(argv)

    def command() -> int | None:
        if argv is None:  # the process is ours
            _import_libraries()
        return arguments.run(arguments)

    return run_plainly(command, arguments.keywords, quiet=arguments.quiet, debug=arguments.debug)


def _import_libraries() -> None:
    """Import them out of the garbage collector's sight, whose walks take a quarter of a small run."""
    gc.disable()
    for name in ("cobra_gpu.pp", "cobra_gpu.cli.job", "numba"):
        import_module(name)
    gc.freeze()
    gc.enable()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cobra-gpu", description="Remove unwanted variation from single-cell RNA-seq data."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        about = module.__doc__ or ""
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        command.register("action", None, options.Once)
        module.add_arguments(command)
        command.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
        command.add_argument("--debug", action="store_true", help="print the traceback of an error")
        command.set_defaults(run=module.run, keywords=options.keywords(command))
    return parser
