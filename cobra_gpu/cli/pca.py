"""Get the principal components of the corrected matrix, without ever forming it.

OUT holds all that IN does, unchanged, with the scores in obsm["X_pca_cobra"] and the loadings in varm["PCs_cobra"].
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from cobra_gpu.cli import design, options
from cobra_gpu.cli.messages import logger

if TYPE_CHECKING:
    from cobra_gpu.matrices import Matrix


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "PCA (of the genes in --mask-var or highly_variable, where there are such)"
    )
    group.add_argument("--n-comps", metavar="N", type=options.positive, default=50, help="default: 50")
    group.add_argument(
        "--n-top-genes",
        metavar="N",
        type=options.positive,
        help="choose variable genes instead; default: all up to 6,000, else 2,000",
    )
    design.add_design(parser)
    options.add_files(parser, key_added="one key for obsm, varm and uns")


def run(arguments: Namespace) -> None:
    from cobra_gpu.cli.job import open_job
    from cobra_gpu.methods.cobra.components import ONE_PASS_GENES
    from cobra_gpu.methods.pseudo.space import VARIABLE_GENES
    from cobra_gpu.pp._corrected_pca import pca_fields
    from cobra_gpu.slots import masked_genes

    request, count = design.request(arguments), arguments.n_top_genes
    if count and request.mask_var is not None:
        raise ValueError("Give --mask-var or --n-top-genes, not both.")
    with open_job(arguments, compute_bound=True, writes_matrix=False) as job:
        genes = None if count else masked_genes(job.adata, request.mask_var)
        if not count and genes is None and job.adata.n_vars > ONE_PASS_GENES:
            count = VARIABLE_GENES  # all would take tens of passes over the file, and these take one
            logger.info(f"No genes are marked highly_variable, so the PCA takes the top {count:,}.")
        fit = design.fit(request, job)
        if count:
            genes = _top_genes(fit.values, job.adata.obs[request.batch_key], count, request.rng)
        job.annotate(pca_fields(fit, genes, arguments.n_comps, arguments.key_added))


def _top_genes(values: "Matrix", batch: Any, count: int, seed: int) -> Any:
    """As for pseudo-cell types: on a sample of the cells, within batches."""
    import numpy as np

    from cobra_gpu.methods.metadata import Factor
    from cobra_gpu.methods.pseudo.space import sample_cells, variable_genes

    rng, codes = np.random.default_rng(seed), Factor.of("batch", batch).codes
    cells = sample_cells(codes, rng)
    return variable_genes(values.cells(cells), codes[cells], rng, count)
