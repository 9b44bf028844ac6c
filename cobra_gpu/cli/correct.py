"""Remove batch effects from every gene with COBRA.

The input is streamed, so it may be far larger than memory. OUT holds all that IN does, with the corrected
matrix in X, the counts in the layer "counts", and the normalised, uncorrected values in raw.
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from cobra_gpu.cli import design, options

if TYPE_CHECKING:
    from cobra_gpu import Cobra
    from cobra_gpu.cli.job import Job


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

    model_file = side_output(arguments, "save_model")
    with open_job(arguments, dense=True, needs_batch=True) as job:
        model = _reference(job) if model_file else None
        pp.cobra(job.adata, **job.options)
        job.write()
        if model_file and model:
            job.write_beside(model_file, model.save)
        job.report(job.options.get("key_added") or job.options.get("layer") or job.options.get("obsm", "X"))


def _reference(job: "Job") -> "Cobra":
    """The model of the matrix that is corrected, so that a query lands on OUT's own scale."""
    from cobra_gpu import pp

    if job.options.keys() & {"obsm", "use_rep"}:
        raise ValueError(
            "--save-model cannot go with --obsm or --use-rep, since a query has no such embedding."
        )
    adata, given = job.adata.copy(), job.options
    if "layer" not in given and adata.X is not None and adata.uns.get("cobra", {}).get("target") != "X":
        adata.layers.pop("counts", None)  # which `fit_reference` would read instead of X
    return pp.fit_reference(adata, **{key: given[key] for key in given.keys() - {"key_added", "keep_raw"}})
