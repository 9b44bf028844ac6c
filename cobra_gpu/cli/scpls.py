"""Remove hidden confounders with scPLS, given control genes such as spike-ins.

OUT holds all that IN does, with the corrected matrix in X, the raw counts in the layer "counts", and the scores,
loadings and variance shares in obsm, varm and var. Run it again on OUT to remove the cell cycle as well.
"""

import csv
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cobra_gpu.cli import options

GENES = "gene names, a prefix such as ERCC-, or a boolean column of var"
FIT_OPTIONS = ("n_confounders", "n_factors", "method", "max_factors", "chunk_size", "max_iter", "tol", "rng")


def add_arguments(parser: ArgumentParser) -> None:
    genes = parser.add_argument_group("genes")
    controls = genes.add_mutually_exclusive_group(required=True)
    controls.add_argument("--controls", metavar="GENE", nargs="+", help=GENES)
    controls.add_argument("--controls-file", metavar="FILE", type=options.path, help="a gene name per line")
    genes.add_argument("--targets", metavar="GENE", nargs="+", help="default: all but controls and spike-ins")
    genes.add_argument("--spike-ins", metavar="GENE", nargs="+", help="default: names like ERCC-00002, SIRV1")
    model = parser.add_argument_group("model")
    model.add_argument("--n-confounders", metavar="N", type=int, help="factors to remove; default: by BIC")
    model.add_argument("--n-factors", metavar="N", type=int, help="biological factors; default: by BIC")
    model.add_argument(
        "--normalize",
        choices=["auto", "log", "none"],
        default="auto",
        help="log is log10(count + 1), which auto gives to whole numbers",
    )
    model.add_argument("--size-factors", metavar="COL", help="a column of obs that divides the counts")
    model.add_argument("--result-key", metavar="KEY", default="scpls", help="names the scores and loadings")
    fit = parser.add_argument_group("fit")
    fit.add_argument("--method", choices=["fast", "em", "chunks", "pca"], help="default: fast")
    fit.add_argument("--max-factors", metavar="N", type=int, help="the most that the search may add")
    fit.add_argument("--chunk-size", metavar="N", type=int, help="targets per chunk, for --method chunks")
    fit.add_argument("--max-iter", metavar="N", type=int, help="the most passes of the final fit")
    fit.add_argument("--tol", type=float, help="the change in the parameters at which the fit ends")
    fit.add_argument("--seed", dest="rng", metavar="N", type=int, help="for the starting values")
    options.add_files(parser)


def run(arguments: Namespace) -> None:
    from cobra_gpu.cli.job import open_job
    from cobra_gpu.cli.messages import logger
    from cobra_gpu.methods.scpls.settings import ScPLSSettings
    from cobra_gpu.pp._scpls_request import Request

    given = {name: value for name in FIT_OPTIONS if (value := getattr(arguments, name)) is not None}
    request = Request(
        controls=_genes(arguments.controls) if arguments.controls else _read_names(arguments.controls_file),
        targets=_genes(arguments.targets),
        spike_ins=_genes(arguments.spike_ins),
        size_factors=arguments.size_factors,
        normalize=arguments.normalize,
        result_key=arguments.result_key,
        options=ScPLSSettings(**given),
    )
    with open_job(arguments, compute_bound=True) as job:
        outcome = request.outcome(job.adata, job.source, job.target, job.matrix)
        record = outcome.fields["uns"][request.result_key]
        logger.info("Confounders: %d. Biological factors: %d.", record["n_confounders"], record["n_factors"])
        for note in record["warnings"]:
            warnings.warn(note, stacklevel=1)
        job.write(outcome)


def _genes(words: list[str] | None) -> str | list[str] | None:
    """One word may be a column or a prefix. Several, or a list with commas, are names."""
    if words is None:
        return None
    names = [name.strip() for word in words for name in word.split(",") if name.strip()]
    return names[0] if len(names) == 1 else names


def _read_names(path: Path) -> list[str]:
    """As editors, spreadsheets and R save them: perhaps quoted, with commas or with a byte-order mark."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. It must hold a gene name per line.") from None
    names = [name.strip() for row in csv.reader(lines) for name in row if name.strip()]
    if not names:
        raise ValueError(f"{path} is empty. It must hold a gene name per line.")
    return names
