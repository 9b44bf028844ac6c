"""Get the principal components of the corrected matrix, without ever forming it.

OUT holds all that IN does, unchanged, with the scores in obsm["X_pca_cobra"] and the loadings in varm["PCs_cobra"].
"""

from argparse import ArgumentParser, Namespace

from cobra_gpu.cli import design, options


def add_arguments(parser: ArgumentParser) -> None:
    group = options.keyword_group(
        parser, "PCA (of the genes in --mask-var or highly_variable, where there are such)"
    )
    group.add_argument("--n-comps", metavar="N", type=options.positive, help="default: 50")
    group.add_argument(
        "--n-top-genes",
        metavar="N",
        type=options.positive,
        help="choose variable genes instead; default: all up to 6,000, else 2,000",
    )
    design.add_normalize(design.add_design(parser))
    options.add_files(parser, key_added="one key for obsm, varm and uns")


def run(arguments: Namespace) -> None:
    from cobra_gpu import pp
    from cobra_gpu.cli.job import open_job

    with open_job(arguments, needs_batch=True) as job:
        pp.corrected_pca(job.adata, **job.options)
        job.write()
        job.report(job.options.get("key_added", "X_pca_cobra"))
