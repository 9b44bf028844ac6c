"""What every command does around its call: check the outputs, open the inputs, and write."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from cobra_gpu.methods.messages import listing
from cobra_gpu.methods.normalization import LARGEST_LOG, look_like_counts
from cobra_gpu.slots import Slot, counts_slot

RECORDS = ("cobra", "cobra_history")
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
        self.writer.write(self.adata)
        (cells, genes), seconds = self.adata.shape, time.perf_counter() - self.started
        logger.info(
            f"Wrote {self.writer.destination.path}: {cells:,} cells x {genes:,} genes, in {seconds:.1f} s."
        )

    def write_beside(self, file: Destination, write: Callable[[Path], object]) -> None:
        """Write a further file, after the result, which a failure here must not cost."""
        try:
            with file.staged() as path:
                write(path)
        except (ValueError, KeyError, OSError) as error:
            raise ValueError(
                f"{self.writer.destination.path} was written, but {file.path} was not: {error}"
            ) from error
        logger.info(f"Wrote {file.path}.")

    def report(self, result: str) -> None:
        """Write the report on the matrix or embedding of this name, if one is asked for."""
        if self.page:
            from cobra_gpu.report import html

            self.progress.announce("drawing the report")
            title = ", ".join(path.name for path in self.page.inputs)
            device = self.options.get("device", "auto")

            def draw(path: Path) -> None:
                path.write_text(html(self.adata, after=result, title=title, device=device), encoding="utf-8")

            self.write_beside(self.page, draw)


@contextmanager
def open_job(
    arguments: Namespace,
    *,
    dense: bool = False,
    table: bool = False,
    reads_counts: bool = False,
    needs_batch: bool = False,
) -> Iterator[Job]:
    """Open what `options.add_files` has parsed.

    The result is a `dense` matrix, a `table`, or neither. A call that `reads_counts` prefers that layer to X.
    """
    started, paths, options = time.perf_counter(), arguments.inputs, _options(arguments)
    if needs_batch and "batch_key" not in options:
        raise ValueError("Name the column with the batches with --batch, or give one input file per batch.")
    advice = None if arguments.force else FORGOTTEN + " Otherwise --force replaces it." * (len(paths) == 1)
    read = [*paths, *filter(None, map(vars(arguments).get, ("model", "controls_file")))]
    out = Destination(arguments.output, [".csv"] if table else [".h5ad", ".zarr"], read, advice)
    page, arrays = side_output(arguments, "report", ".html", ".htm"), LazyArrays(out.folder)
    with progress_bar(quiet=arguments.quiet) as progress, streaming(progress), ExitStack() as files:
        progress.announce("opening")
        for path in paths:
            require_anndata(path)
        for first, second in combinations(paths, 2):
            if first.samefile(second):
                raise ValueError(f"{second} is given twice.")
        inputs = {path: files.enter_context(open_file(path, arrays)) for path in paths}
        adata = stack(inputs, shared_genes=arguments.shared_genes) if paths[1:] else inputs[paths[0]]
        slot = Slot.of(options.get("layer"), options.get("obsm"))
        slot = counts_slot(adata, options.get("layer")) if reads_counts else slot
        if slot == Slot() and adata.X is None:
            raise ValueError(f"X of {listing(paths)} is empty: name a layer with --layer instead.")
        if paths[1:] and slot.exists(adata):
            _require_stackable(inputs, slot, corrects_batches="batch_key" in options)
            for key in RECORDS:  # the parts on which the inputs happen to agree describe none of them
                adata.uns.pop(key, None)
        version = 2 if (paths[0] / ".zgroup").exists() else 3
        writer = Writer(out, arrays, progress, not table and arguments.compress, version)
        size = 0 if table or writer.compress else _size(paths, slot.read(adata) if dense else None)
        arrays.room = writer.check(AnnData() if table else adata, size) // 2
        yield Job(adata, options, writer, page, progress, started)


def side_output(arguments: Namespace, option: str, *suffixes: str) -> Destination | None:
    """The file that an option such as --report names, if it is given. Without `suffixes`, any will do."""
    if (path := getattr(arguments, option, None)) is None:
        return None
    advice = None if arguments.force else "Pass --force to replace it."
    file = Destination(path, suffixes or [path.suffix.lower()], arguments.inputs, advice)
    for name in {"output", "report", "save_model"} - {option}:
        if (other := getattr(arguments, name, None)) and path.resolve().is_relative_to(other.resolve()):
            raise ValueError(f"{path} is, or lies in, another output of this command. Name another.")
    return file


def _size(paths: Sequence[Path], corrected: Any) -> int:
    """The bytes of the output: those of the inputs, and of the dense result of correcting a matrix."""
    size = sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    if corrected is None:
        return size
    return size + int(np.prod(corrected.shape)) * (8 if getattr(corrected, "dtype", None) == "float64" else 4)


def _options(arguments: Namespace) -> dict[str, Any]:
    names = {keyword.dest for keyword in arguments.keywords}
    options = {name: value for name, value in vars(arguments).items() if name in names}
    if "batch_key" in names and (
        keys := options.get("batch_key", [FILE_COLUMN] * bool(arguments.inputs[1:]))
    ):
        options["batch_key"] = keys if keys[1:] else keys[0]
    return options


def _require_stackable(inputs: Mapping[Path, AnnData], slot: Slot, *, corrects_batches: bool) -> None:
    """Refuse corrected inputs, and counts stacked on logarithms, as judged by each file's first chunk."""
    scales = {}
    for path, adata in reversed([*inputs.items()]):
        if corrects_batches and adata.uns.get("cobra", {}).get("target") == str(slot):
            raise ValueError(
                f"{slot} of {path} is corrected already, and corrections must not stack. Give the uncorrected "
                "files, or read their counts with --layer counts --key-added NAME."
            )
        if slot.kind != "obsm" and (X := slot.read(adata)).size:
            with open_matrix(
                X.blocks[0], "cpu", cell_names=adata.obs_names, gene_names=adata.var_names
            ) as first:
                survey = first.survey()
                is_log = survey.negative or (survey.fractional and survey.maximum <= LARGEST_LOG)
                if survey.maximum:
                    scales["logarithms" if is_log and not look_like_counts(first) else "counts"] = path
    if len(scales) > 1:
        raise ValueError(
            f"{scales['counts']} holds counts, but {scales['logarithms']} holds logarithms or scaled values. "
            "Bring them to one scale, or read the counts of all with --layer."
        )
