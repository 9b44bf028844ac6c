"""The arguments that say what COBRA removes and what it preserves."""

from argparse import ArgumentParser
from typing import Any

from cobra_gpu.cli import options


def add_design(parser: ArgumentParser) -> Any:
    group = options.keyword_group(parser, "design (each COL is a column of obs)")
    options.add_batch(group)
    group.add_argument(
        "--label", dest="label_key", metavar="COL", help="the cell types; default: use soft clusters"
    )
    group.add_argument(
        "--covariate",
        dest="covariates",
        metavar="COL",
        nargs="+",
        action="extend",
        help="variables to preserve: numbers as slopes, the others as factors",
    )
    group.add_argument(
        "--reference", metavar="NAME", help="a batch that stays as it is; the others move onto it"
    )
    group.add_argument(
        "--unlabeled-category",
        metavar="NAME",
        nargs="*",
        action="extend",
        help="the labels that mean 'no label', or none; default: unknown, unassigned, unlabelled",
    )
    options.add_size_factors(group)
    orthogonalize = group.add_mutually_exclusive_group()
    orthogonalize.add_argument(
        "--orthogonalize", action="store_true", help="as published: leave the covariates' means as they were"
    )
    orthogonalize.add_argument(
        "--no-orthogonalize",
        dest="orthogonalize",
        action="store_false",
        help="the default: estimate the covariates' effects within batches",
    )
    group.add_argument(
        "--no-keep-singletons",
        dest="keep_singletons",
        action="store_false",
        help="replace a cell that is alone in its batch and type by its type's mean",
    )
    _add_clustering(parser)
    options.add_seed(parser)
    return group


def add_normalize(group: Any) -> None:
    group.add_argument(
        "--normalize",
        choices=["auto", "log", "paper", "none"],
        help="default: auto, which gives counts 'log' and takes logarithms as they are",
    )


def _add_clustering(parser: ArgumentParser) -> None:
    group = options.keyword_group(parser, "pseudo-cell types (for cells without a label)")
    group.add_argument(
        "--flavor",
        choices=["default", "paper"],
        help="default: soft clusters; paper: hard ones, as published",
    )
    group.add_argument(
        "--n-clusters",
        metavar="K",
        type=_clusters,
        help="how many types to report, or a range such as 5-20; default: from the data. They group the "
        "soft clusters for the reader, and steer the correction only with --flavor paper or when very many",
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
