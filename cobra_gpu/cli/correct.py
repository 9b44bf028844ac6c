"""Remove batch effects from every gene with COBRA.

The input is streamed, so it may be far larger than memory. OUT holds all that IN does, with the corrected
matrix in X and the raw counts in the layer "counts".
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from cobra_gpu.cli import design, options

if TYPE_CHECKING:
    from cobra_gpu.cli.job import Job
    from cobra_gpu.files import Destination
    from cobra_gpu.pp._cobra_request import Fit
    from cobra_gpu.slots import Outcome


def add_arguments(parser: ArgumentParser) -> None:
    design.add_design(parser)
    options.add_files(parser, obsm=True)
    parser.add_argument(
        "--report", metavar="FILE.html", type=options.path, help="plots and scores, as one page"
    )


def run(arguments: Namespace) -> None:
    from cobra_gpu.cli.job import open_job
    from cobra_gpu.files import Destination

    request = design.request(arguments)
    if page := arguments.report and Destination(arguments.report, arguments.inputs, arguments.force):
        page.check(".html", ".htm")
    with open_job(arguments, compute_bound=request.label_key is None) as job:
        fit = design.fit(request, job)
        outcome = fit.outcome(job.adata, job.source, job.target)
        job.write(outcome)
        if page:
            _write_report(page, job, fit, outcome)


def _write_report(page: "Destination", job: "Job", fit: "Fit", outcome: "Outcome") -> None:
    """After the result, which a failure here must not cost."""
    from cobra_gpu.report import render

    job.progress.announce("drawing the report")
    obs, title = job.adata.obs.assign(**fit.obs), ", ".join(path.name for path in page.inputs)
    uns = {**job.adata.uns, **outcome.fields["uns"]}
    try:
        text = render(fit.values, outcome.matrix, obs=obs, var=job.adata.var, uns=uns, title=title)
        with page.staged() as path:
            path.write_text(text, encoding="utf-8")
    except (ValueError, OSError) as error:
        raise ValueError(f"{job.destination.path} was written, but {page.path} was not: {error}") from error
