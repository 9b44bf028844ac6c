"""Remove batch effects from every gene with COBRA.

The input is streamed, so it may be far larger than memory. OUT holds all that IN does, with the corrected
matrix in X, the counts in the layer "counts", and the normalised, uncorrected values in raw.
"""

from argparse import ArgumentParser, Namespace

from cobra_gpu.cli import design, options


def add_arguments(parser: ArgumentParser) -> None:
    design.add_normalize(design.add_design(parser))
    files = options.add_files(parser, key_added="write to this layer instead of replacing what was read")
    files.add_argument("--obsm", metavar="KEY", help="read this embedding instead of X")
    options.add_keep_raw(files)
    files.add_argument(
        "--save-model",
        metavar="FILE",
        type=options.path,
        default=None,
        help="a reference for `cobra-gpu map`",
    )


def run(arguments: Namespace) -> None:
    from cobra_gpu import pp
    from cobra_gpu.cli.job import open_job, side_output
    from cobra_gpu.pp.correction import correct_slot

    model_file = side_output(arguments, "save_model")
    if model_file and vars(arguments).keys() & {"obsm", "use_rep"}:
        raise ValueError("--save-model cannot go with --obsm or --use-rep: a query has no such embedding.")
    with open_job(arguments, dense=True, needs_batch=True) as job:
        given, model = job.options, None
        if model_file:
            _, model = correct_slot(
                job.adata, {**(pp.cobra.__kwdefaults__ or {}), **given}, with_reference=True
            )
        else:
            pp.cobra(job.adata, **given)
        job.write()
        if model_file and model:
            job.write_beside(model_file, model.save)
        job.report(given.get("key_added") or given.get("layer") or given.get("obsm", "X"))
