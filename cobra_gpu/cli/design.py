"""The arguments that say what COBRA removes and what it preserves."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from cobra_gpu.cli import options
from cobra_gpu.cli.messages import logger

if TYPE_CHECKING:
    from cobra_gpu.cli.job import Job
    from cobra_gpu.pp._cobra_request import Fit, Request


def add_design(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("design (each COL is a column of obs)")
    group.add_argument("--batch", metavar="COL", help="the batches; default: each input file is one")
    group.add_argument("--label", metavar="COL", help="the cell types; default: estimate pseudo-cell types")
    group.add_argument(
        "--covariate",
        metavar="COL",
        nargs="+",
        action="extend",
        default=[],
        help="variables to preserve: numbers as slopes, the others as factors",
    )
    group.add_argument(
        "--normalize",
        choices=["auto", "log", "paper", "none"],
        default="auto",
        help="default: auto, which gives counts 'log' and takes logarithms as they are",
    )
    group.add_argument(
        "--no-orthogonalize",
        dest="orthogonalize",
        action="store_false",
        help="estimate the covariates' effects within batches, instead of leaving them as they were",
    )
    group.add_argument(
        "--no-keep-singletons",
        dest="keep_singletons",
        action="store_false",
        help="replace a cell that is alone in its batch and type by its type's mean",
    )
    _add_clustering(parser)
    options.add_seed(parser)


def _add_clustering(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("pseudo-cell types (without --label)")
    group.add_argument(
        "--flavor", choices=["default", "paper"], default="default", help="paper: as published"
    )
    group.add_argument(
        "--n-clusters",
        metavar="K",
        type=_clusters,
        help="a number, or a range such as 5-20; default: from the data",
    )
    group.add_argument("--n-pcs", metavar="N", type=_pcs, help="the PCs to cluster: a number, or 'elbow'")
    group.add_argument("--use-rep", metavar="KEY", help="cluster this embedding instead of the genes")
    group.add_argument(
        "--mask-var", metavar="KEY", help="a boolean column of var with the genes; default: highly_variable"
    )


def _clusters(text: str) -> int | tuple[int, int]:
    fewest, dash, most = text.partition("-")
    return (options.positive(fewest), options.positive(most)) if dash else options.positive(text)


def _pcs(text: str) -> int | str:
    return text if text == "elbow" else options.positive(text)


def request(arguments: Namespace) -> "Request":
    from cobra_gpu.files import FILE_COLUMN
    from cobra_gpu.methods.pseudo.options import Options
    from cobra_gpu.pp._cobra_request import Request
    from cobra_gpu.pp._pseudo import Clustering
    from cobra_gpu.slots import keys

    if arguments.batch is None and len(arguments.inputs) == 1:
        raise ValueError("Name the column with the batches with --batch, or give one input file per batch.")
    return Request(
        batch_key=FILE_COLUMN if arguments.batch is None else arguments.batch,
        label_key=arguments.label,
        covariates=keys(arguments.covariate),
        normalize=arguments.normalize,
        orthogonalize=arguments.orthogonalize,
        keep_singletons=arguments.keep_singletons,
        rng=arguments.seed,
        mask_var=arguments.mask_var,
        clustering=Clustering(
            Options(arguments.flavor, arguments.n_clusters, arguments.n_pcs), arguments.use_rep
        ),
    )


def fit(request: "Request", job: "Job") -> "Fit":
    """Fit, and say what is left uncorrected."""
    from cobra_gpu.methods.messages import report

    if request.label_key is None and request.clustering.use_rep is not None:
        job.contents.load(request.clustering.use_rep)
    result = request.fit(job.adata, job.source, job.matrix)
    for name, labels in result.obs.items():
        logger.info(f"Found {len(labels.categories)} pseudo-cell types: obs[{name!r}].")
    report(result.record["warnings"], result.correction.n_singletons)
    return result
