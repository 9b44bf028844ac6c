"""What every command does around its call: check the outputs, open the inputs, and write."""

import time
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData

from cobra_gpu.cli.formats import require_anndata
from cobra_gpu.cli.messages import logger
from cobra_gpu.cli.progress import Progress, progress_bar
from cobra_gpu.files.destination import Destination
from cobra_gpu.files.lazy import LazyArrays
from cobra_gpu.files.reading import open_file
from cobra_gpu.files.stacking import FILE_COLUMN, stack
from cobra_gpu.files.writing import Writer
from cobra_gpu.matrices import open_matrix
from cobra_gpu.matrices.streamed import streaming
from cobra_gpu.methods.normalization import LARGEST_LOG

FORGOTTEN = "The last name is the output: if this one is an input, add a new name after it."


@dataclass(frozen=True)
class Job:
    adata: AnnData
    """The inputs, with their matrices as Dask arrays."""
    options: dict[str, Any]
    """The Python keywords that were given."""
    writer: Writer
    page: Destination | None
    progress: Progress
    started: float

    def write(self) -> None:
        """Write the AnnData, and then the report, whose failure must not cost the result."""
        self.writer.write(self.adata)
        path, (cells, genes) = self.writer.destination.path, self.adata.shape
        logger.info(
            f"Wrote {path}: {cells:,} cells x {genes:,} genes, in {time.perf_counter() - self.started:.1f} s."
        )
        if self.page:
            from cobra_gpu import report

            self.progress.announce("drawing the report")
            title = ", ".join(source.name for source in self.page.inputs)
            try:
                text = report.html(self.adata, title=title, device=self.options.get("device", "auto"))
                with self.page.staged() as staged:
                    staged.write_text(text, encoding="utf-8")
            except (ValueError, KeyError, OSError) as error:
                raise ValueError(f"{path} was written, but {self.page.path} was not: {error}") from error


@contextmanager
def open_job(arguments: Namespace, *, dense: bool = False, table: bool = False) -> Iterator[Job]:
    """Open what `options.add_files` has parsed. The result is a `dense` matrix, a `table`, or neither."""
    started, paths, options = (
        time.perf_counter(),
        arguments.inputs,
        _options(arguments, needs_batch=not table),
    )
    advice = None if arguments.force else FORGOTTEN + " Otherwise --force replaces it." * (len(paths) == 1)
    out = Destination(arguments.output, [".csv"] if table else [".h5ad", ".zarr"], paths, advice)
    page = side_output(arguments, "report", ".html", ".htm")
    arrays = LazyArrays(out.folder)
    with progress_bar(quiet=arguments.quiet) as progress, streaming(progress), ExitStack() as files:
        progress.announce("opening")
        for path in paths:
            require_anndata(path)
        for first, second in combinations(paths, 2):
            if first.samefile(second):
                raise ValueError(f"{second} is given twice.")
        inputs = {path: files.enter_context(open_file(path, arrays)) for path in paths}
        adata = stack(inputs, shared_genes=arguments.shared_genes) if paths[1:] else inputs[paths[0]]
        if adata.X is None and not options.keys() & {"layer", "obsm"} and "counts" not in adata.layers:
            raise ValueError(f"X of {paths[0]} is empty: name a layer with --layer instead.")
        if paths[1:]:
            _require_one_scale(inputs, options)
        version = 2 if (paths[0] / ".zgroup").exists() else 3
        writer = Writer(out, arrays, progress, not table and arguments.compress, version)
        size = 0 if table or writer.compress else _size(paths, _source(adata, options) if dense else None)
        arrays.room = writer.check(AnnData() if table else adata, size) // 2
        yield Job(adata, options, writer, page, progress, started)


def side_output(arguments: Namespace, option: str, *suffixes: str) -> Destination | None:
    """The file that an option such as --report names, if it is given."""
    path, advice = (
        getattr(arguments, option, None),
        None if arguments.force else "Pass --force to replace it.",
    )
    return path and Destination(path, suffixes, arguments.inputs, advice)


def _size(paths: Sequence[Path], corrected: Any) -> int:
    """The bytes of the output: those of the inputs, and of the dense result of correcting a matrix."""
    size = sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    if corrected is None:
        return size
    return size + int(np.prod(corrected.shape)) * (8 if corrected.dtype == "float64" else 4)


def _options(arguments: Namespace, *, needs_batch: bool) -> dict[str, Any]:
    names = {keyword.dest for keyword in arguments.keywords}
    options = {name: value for name, value in vars(arguments).items() if name in names}
    if len(options.get("batch_key", ())) == 1:
        (options["batch_key"],) = options["batch_key"]
    elif "batch_key" in names - options.keys():
        if arguments.inputs[1:]:
            options["batch_key"] = FILE_COLUMN
        elif needs_batch:
            raise ValueError(
                "Name the column with the batches with --batch, or give one input file per batch."
            )
    return options


def _source(adata: AnnData, options: Mapping[str, Any]) -> Any:
    """The matrix of genes that will be read. None if there is none, which the call reports."""
    if "obsm" in options:
        return None
    return adata.layers.get(options["layer"]) if "layer" in options else adata.X


def _require_one_scale(inputs: Mapping[Path, AnnData], options: Mapping[str, Any]) -> None:
    """Refuse counts stacked on logarithms, which no one normalisation would put right. The first chunks decide."""
    scales = {}
    for path, adata in reversed([*inputs.items()]):
        if (X := _source(adata, options)) is not None and X.size:
            with open_matrix(
                X.blocks[0], "cpu", cell_names=adata.obs_names, gene_names=adata.var_names
            ) as first:
                survey = first.survey()
            if survey.negative or (survey.fractional and survey.maximum <= LARGEST_LOG):
                scales["logarithms"] = path
            elif survey.maximum:
                scales["counts"] = path
    if len(scales) > 1:
        raise ValueError(
            f"{scales['counts']} holds counts, but {scales['logarithms']} holds logarithms or scaled values. "
            "Bring them to one scale, or read the counts of all with --layer."
        )
