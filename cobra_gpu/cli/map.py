"""Move new batches onto a reference, and predict their cells' types.

OUT holds the query with the reference's genes: the corrected matrix in X, the raw counts in the layer "counts",
and the types in obs["predicted_cell_type"].
"""

from argparse import ArgumentParser, Namespace

from cobra_gpu.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="FILE", type=options.path, required=True, help="from `correct --save-model`"
    )
    group = options.keyword_group(parser, "query (each COL is a column of obs)")
    options.add_batch(group)
    group.add_argument("--label", dest="label_key", metavar="COL", help="known types; default: predict them")
    options.add_size_factors(group)
    options.add_keep_raw(
        options.add_files(parser, report=False, key_added="write to this layer instead of X")
    )


def run(arguments: Namespace) -> None:
    from cobra_gpu import Cobra, pp
    from cobra_gpu.cli.job import open_job

    model = Cobra.load(arguments.model)
    with open_job(arguments, dense=True, reads_counts=True) as job:
        pp.map_query(job.adata, model, **job.options)
        job.write()
