"""Atomic output: write to a temporary path, then rename."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from glob import escape
from pathlib import Path


class Destination:
    def __init__(self, path: Path, suffixes: Sequence[str], inputs: Sequence[Path], if_exists: str | None):
        """Refuse a name that cannot or must not be written. Without the advice `if_exists`, it is replaced."""
        self.path, self.inputs, self._if_exists = path, inputs, if_exists
        self.is_zarr, self.folder = path.suffix.lower() == ".zarr", path.resolve().parent
        self._require_replaceable()
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"The output {path} must end in {' or '.join(suffixes)}.")
        if not (self.folder.is_dir() and os.access(self.folder, os.W_OK)):
            raise ValueError(f"The folder of {path} does not exist, or is not writable.")
        for other in self.folder.glob(f"{escape(path.name)}.partial-*"):
            warnings.warn(f"{other} is from another run. If that was killed, delete it.", stacklevel=1)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A path to write to, which takes the output's name only if the block ends well."""
        stage = Path(tempfile.mkdtemp(prefix=f"{self.path.name}.partial-", dir=self.folder))
        final, new, old = self.path.resolve(), stage / f"new{self.path.suffix}", stage / "old"
        try:
            yield new
            self._require_replaceable()  # the run may have been long
            for file in filter(Path.is_file, stage.rglob("*") if final.exists() else ()):
                with file.open("r+b") as stream:
                    os.fsync(stream.fileno())  # or a power cut could take both the old and the new
            if final.exists() and (final.is_dir() or new.is_dir()):
                final.rename(old)  # only Linux swaps folders in one step
            new.replace(final)
        finally:
            if old.exists() and not final.exists():
                old.rename(final)
            shutil.rmtree(stage, ignore_errors=True)

    def _require_replaceable(self) -> None:
        path = self.path
        for file in self.inputs:
            if _lies_in(path, file) or _lies_in(file, path):
                raise ValueError(f"The output {path} is, holds or lies in the input {file}. Name another.")
        if path.exists() and not (path.is_file() or (self.is_zarr and is_zarr_store(path))):
            raise ValueError(f"{path} is not a file or a zarr store, and is never replaced. Name another.")
        if path.exists() and self._if_exists:
            raise ValueError(f"{path} exists. {self._if_exists}")


def is_zarr_store(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def _lies_in(inner: Path, outer: Path) -> bool:
    """By identity on disk, which sees through links and through letter case where that is ignored."""
    places = {inner.resolve(), *inner.resolve().parents, *inner.parent.resolve().joinpath("_").parents}
    return outer.exists() and any(place.exists() and place.samefile(outer) for place in places)
