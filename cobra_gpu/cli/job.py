"""From the input files to the output file: what every command that has both does around its method."""

import time
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

from anndata import AnnData

from cobra_gpu import files
from cobra_gpu.cli.messages import logger
from cobra_gpu.cli.progress import Progress, progress_bar
from cobra_gpu.matrices import Matrix
from cobra_gpu.matrices.local import LocalMatrix
from cobra_gpu.matrices.stacked import Stacked
from cobra_gpu.slots import Outcome, Slot


@dataclass(frozen=True)
class Job:
    contents: files.Contents
    source: Slot
    target: Slot
    matrix: Matrix
    """The source, read block by block."""
    destination: files.Destination
    compress: bool
    progress: Progress

    @property
    def adata(self) -> AnnData:
        """The input's `obs`, `var` and `uns`. `contents.load` adds an embedding."""
        return self.contents.adata

    def write(self, outcome: Outcome) -> None:
        """Write the input with this outcome in it. As in `pp`, counts that leave X go to a layer."""
        contents = self.contents
        if outcome.replaces_counts and outcome.target == Slot() and "layers/counts" not in contents.elements:
            contents = contents.with_element("layers/counts", contents.elements["X"])
        self._write(contents.with_result(outcome.target, outcome.matrix), outcome.fields)

    def annotate(self, fields: Mapping[str, Mapping[str, Any]]) -> None:
        """Write the input with these entries in "obs", "obsm", "uns" and so on, and no new matrix."""
        self._write(self.contents, fields)

    def _write(self, contents: files.Contents, fields: Mapping[str, Mapping[str, Any]]) -> None:
        files.require_space(contents, self.destination, compress=self.compress)
        files.write(
            contents,
            fields,
            self.destination,
            compress=self.compress,
            carrying=lambda path: self.progress.announce(f"copying {path}"),
        )


@contextmanager
def open_job(
    arguments: Namespace, *, compute_bound: bool = False, writes_matrix: bool = True
) -> Iterator[Job]:
    """Check what `options.add_files` has parsed, and open the inputs."""
    started = time.perf_counter()
    source = Slot.of(arguments.layer, arguments.obsm)
    target = source.target(arguments.key_added)
    destination = files.Destination(arguments.output, arguments.inputs, arguments.force)
    destination.check(".h5ad", ".zarr")
    with progress_bar(quiet=arguments.quiet) as progress:
        progress.announce("opening")
        with (
            files.open_files(
                arguments.inputs, shared_genes=arguments.shared_genes, scratch=destination.folder
            ) as contents,
            contents.open(source, arguments.device, compute_bound=compute_bound) as matrix,
        ):
            planned = contents.with_element(str(target), matrix) if writes_matrix else contents
            spare = files.require_space(planned, destination, compress=arguments.compress)
            matrix = replace(cast(LocalMatrix, matrix), progress=progress)
            cast(Stacked, matrix.source).unpack_once(destination.folder, spare // 2)
            yield Job(contents, source, target, matrix, destination, arguments.compress, progress)
    (cells, genes), seconds = contents.adata.shape, time.perf_counter() - started
    logger.info(f"Wrote {destination.path}: {cells:,} cells x {genes:,} genes, in {seconds:.1f} s.")
