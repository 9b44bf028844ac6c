"""Remove batch effects from the counts, and keep them whole and sparse.

OUT holds all that IN does, unchanged, with the result in the layer "corrected_counts". Counts are dropped and
added at random, so take p-values from `cobra-gpu de` instead.
"""

from argparse import ArgumentParser, Namespace

from cobra_gpu.cli import design, options


def add_arguments(parser: ArgumentParser) -> None:
    design.add_design(parser)
    options.add_files(parser, key_added="the layer for the result; default: corrected_counts")


def run(arguments: Namespace) -> None:
    from cobra_gpu import pp
    from cobra_gpu.cli.job import open_job

    with open_job(arguments, reads_counts=True, needs_batch=True) as job:
        pp.corrected_counts(job.adata, **job.options)
        job.write()
        job.report(job.options.get("key_added", "corrected_counts"))
