"""An output's name, which holds a whole result or whatever it held before."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cobra_gpu.files.nodes import is_zarr_store

PARTIAL = ".partial-"


@dataclass(frozen=True)
class Destination:
    path: Path
    inputs: Sequence[Path] = ()
    force: bool = False

    @property
    def is_zarr(self) -> bool:
        return self.path.suffix.lower() == ".zarr"

    @property
    def folder(self) -> Path:
        """Where the bytes go, which a link may put on another disk."""
        return self.path.resolve().parent

    def check(self, *suffixes: str) -> None:
        """Refuse a name that cannot or must not be written."""
        self._require_replaceable()
        if self.path.suffix.lower() not in suffixes:
            raise ValueError(f"The output {self.path} must end in {' or '.join(suffixes)}.")
        if not self.folder.is_dir():
            raise ValueError(f"The folder of {self.path} does not exist.")
        if not os.access(self.folder, os.W_OK):
            raise ValueError(f"The folder of {self.path} is not writable.")
        for other in self.folder.iterdir():
            if other.name.startswith(self.path.name + PARTIAL):
                warnings.warn(f"{other} is from another run. If that was killed, delete it.", stacklevel=1)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A path to write to, which takes the output's name only if the block ends well."""
        final = self.path.resolve()
        stage = Path(tempfile.mkdtemp(prefix=self.path.name + PARTIAL, dir=final.parent))
        new, old = stage / "new", stage / "old"
        try:
            yield new
            self._require_replaceable()  # the run may have been long
            if final.exists():
                _flush(new)
                if final.is_dir() or new.is_dir():
                    final.rename(old)  # no system but Linux swaps folders in one step
            new.replace(final)
        finally:
            if old.exists() and not final.exists():
                old.rename(final)
            shutil.rmtree(stage, ignore_errors=True)

    def _require_replaceable(self) -> None:
        for file in self.inputs:
            if _lies_in(self.path, file) or _lies_in(file, self.path):
                raise ValueError(
                    f"The output {self.path} is, holds or lies in the input {file}. Name another."
                )
        if not self.path.exists():
            return
        if not (self.path.is_file() or (self.is_zarr and is_zarr_store(self.path))):
            raise ValueError(
                f"{self.path} is not a file or a zarr store, and is never replaced. Name another."
            )
        if not self.force:
            raise ValueError(f"{self.path} exists. Pass --force to replace it.")


def _lies_in(inner: Path, outer: Path) -> bool:
    """By identity on disk, which sees through links and through letter case where that is ignored."""
    places = {inner.resolve(), *inner.resolve().parents, *inner.parent.resolve().joinpath("_").parents}
    return outer.exists() and any(place.exists() and place.samefile(outer) for place in places)


def _flush(path: Path) -> None:
    """Put a result on the disk itself before it replaces an older one, so that a power cut cannot take both."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
