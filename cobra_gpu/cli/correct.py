"""Remove batch effects from every gene with COBRA.

The input is streamed, so it may be far larger than memory. OUT holds all that IN does, with the corrected
matrix in X and the raw counts in the layer "counts".
"""

from argparse import ArgumentParser, Namespace

from cobra_gpu.cli import design, options


def add_arguments(parser: ArgumentParser) -> None:
    design.add_design(parser)
    options.add_files(parser, obsm=True)


def run(arguments: Namespace) -> None:
    from cobra_gpu.cli.job import open_job
    from cobra_gpu.methods.cobra.estimator import report

    request = design.request(arguments)
    with open_job(arguments, arithmetic=request.label_key is None) as job:
        fit = request.fit(job.adata, job.source, job.matrix)
        report(fit.record["warnings"], fit.correction.n_singletons)
        job.write(fit.outcome(job.adata, job.source, job.target))
