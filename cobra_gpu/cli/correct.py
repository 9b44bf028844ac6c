"""Remove batch effects from every gene with COBRA.

The input is streamed, so it may be far larger than memory. OUT holds all that IN does, with the corrected
matrix in X and the raw counts in the layer "counts".
"""

from argparse import ArgumentParser, Namespace

from cobra_gpu.cli import design, options


def add_arguments(parser: ArgumentParser) -> None:
    design.add_design(parser)
    files = options.add_files(parser, key_added="write to this layer instead of replacing what was read")
    files.add_argument("--obsm", metavar="KEY", help="read this embedding instead of X")


def run(arguments: Namespace) -> None:
    from cobra_gpu import pp
    from cobra_gpu.cli.job import open_job

    with open_job(arguments, dense=True) as job:
        pp.cobra(job.adata, **job.options)
        job.write()
