"""Test the measured counts for differential expression, with the batch in the model.

OUT is a CSV table with a row per group and gene. A name that a spreadsheet would take for a date, a number or a
formula, such as SEPT2, gets an apostrophe in front.
"""

from argparse import ArgumentParser, Namespace

from cobra_gpu.cli import options
from cobra_gpu.cli.messages import logger


def add_arguments(parser: ArgumentParser) -> None:
    group = options.keyword_group(parser, "test (each COL is a column of obs)")
    group.add_argument("--groupby", metavar="COL", required=True, help="the groups to compare")
    options.add_batch(group)
    group.add_argument("--within", metavar="COL", help="compare within each of these, such as the cell types")
    group.add_argument(
        "--sample", dest="sample_key", metavar="COL", help="test the summed counts of these replicates"
    )
    group.add_argument("--groups", metavar="NAME", nargs="+", action="extend", help="default: all")
    group.add_argument("--reference", metavar="NAME", help="the group to compare with; default: rest")
    group.add_argument("--min-cells", metavar="N", type=options.positive, help="default: 10")
    options.add_size_factors(group)
    options.add_files(parser, table=True)


def run(arguments: Namespace) -> None:
    from cobra_gpu import tl
    from cobra_gpu.cli.job import open_job
    from cobra_gpu.cli.spreadsheet import write_csv

    with open_job(arguments, table=True, reads_counts=True) as job:
        table = tl.differential_expression(job.adata, **job.options)
        with job.writer.destination.staged() as path:
            write_csv(table, path)
    logger.info(
        f"Wrote {arguments.output}: {len(table):,} tests, with {table.attrs['replicate']} as the replicates."
    )
