"""Remove hidden confounders with scPLS, given control genes such as spike-ins.

OUT holds all that IN does, with the corrected matrix in X, the raw counts in the layer "counts", and the scores,
loadings and variance shares in obsm, varm and var. Run it again on OUT to remove the cell cycle as well.
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from cobra_gpu.cli import options
from cobra_gpu.cli.gene_list import read_gene_list
from cobra_gpu.cli.messages import logger


def add_arguments(parser: ArgumentParser) -> None:
    genes = options.keyword_group(
        parser, "genes (each as names, a prefix such as ERCC-, or a boolean column of var)"
    )
    several: dict[str, Any] = {"metavar": "GENE", "nargs": "+", "action": "extend"}
    controls = genes.add_mutually_exclusive_group(required=True)
    controls.add_argument("--controls", **several, help="the genes that carry only the confounders")
    controls.add_argument(
        "--controls-file",
        metavar="FILE",
        type=options.path,
        default=None,
        help="a list, table or GMT file of them",
    )
    genes.add_argument("--targets", **several, help="the genes to correct")
    genes.add_argument("--spike-ins", **several, help="default: names like ERCC-00002, SIRV1")
    model = options.keyword_group(parser, "model")
    model.add_argument(
        "--n-confounders", metavar="N", type=int, help="factors to remove; default: from the data"
    )
    model.add_argument(
        "--n-factors", metavar="N", type=int, help="biological factors; default: from the data"
    )
    model.add_argument(
        "--normalize",
        choices=["auto", "log", "none"],
        help="log takes logarithms of counts, which auto does too",
    )
    options.add_size_factors(model)
    model.add_argument("--result-key", metavar="KEY", help="names the scores and loadings; default: scpls")
    fit = options.keyword_group(parser, "fit")
    fit.add_argument("--method", choices=["fast", "em", "chunks", "pca"], help="default: fast")
    fit.add_argument("--max-factors", metavar="N", type=int, help="the most that the search may add")
    fit.add_argument("--chunk-size", metavar="N", type=int, help="targets per chunk, for --method chunks")
    fit.add_argument("--max-iter", metavar="N", type=int, help="the most passes of the final fit")
    fit.add_argument("--tol", type=float, help="the change in the parameters at which the fit ends")
    options.add_seed(parser)
    files = options.add_files(parser, key_added="write to this layer instead of replacing what was read")
    options.add_keep_raw(files)


def run(arguments: Namespace) -> None:
    from cobra_gpu import pp
    from cobra_gpu.cli.job import open_job

    with open_job(arguments, dense=True) as job:
        genes: dict[str, Any] = {
            key: _genes(job.options[key]) for key in {"controls", "targets", "spike_ins"} & {*job.options}
        }
        if arguments.controls_file:
            genes["controls"] = read_gene_list(arguments.controls_file, list(job.adata.var_names))
        pp.scpls(job.adata, **job.options | genes)
        record = job.adata.uns[job.options.get("result_key", "scpls")]
        logger.info("Confounders: %d. Biological factors: %d.", record["n_confounders"], record["n_factors"])
        job.write()
        job.report(job.options.get("key_added") or job.options.get("layer", "X"))


def _genes(words: list[str]) -> str | list[str]:
    """One word may be a column or a prefix. Several, or a list with commas, are names."""
    names = [name.strip() for word in words for name in word.split(",") if name.strip()]
    return names[0] if len(names) == 1 else names
