"""A new file of either format, which fails with one message if the disk fills up."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import zarr

from cobra_gpu.files import nodes
from cobra_gpu.files.destination import Destination

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def create(path: Path, destination: Destination, zarr_format: int) -> Iterator[nodes.Node]:
    try:
        with _zarr(path, zarr_format) if destination.is_zarr else _hdf5(path) as root:
            yield root
    except (OSError, RuntimeError) as error:  # h5py raises either, with a page of HDF5's internals
        full = any(f"errno = {code}," in str(error) or getattr(error, "errno", 0) == code for code in FULL)
        reason = "the disk or the quota is full" if full else error
        raise ValueError(f"Cannot write {destination.path}: {reason}. Nothing was changed.") from error


@contextmanager
def _zarr(path: Path, zarr_format: int) -> Iterator[zarr.Group]:
    yield (root := zarr.open_group(path, mode="w", zarr_format=zarr_format))
    with nodes.quietly():
        zarr.consolidate_metadata(root.store)


@contextmanager
def _hdf5(path: Path) -> Iterator[h5py.File]:
    """Unbuffered: a write that fails while an array is being closed is ignored by h5py, and then crashes HDF5."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 1.0)
    access.set_file_locking(False, True)  # nobody else knows the name, and some disks have no locks
    file = h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access))
    try:
        yield file
        file.flush()
    except BaseException:
        with suppress(OSError, RuntimeError):
            os.truncate(path, 0)  # room for what closing still writes
        with suppress(OSError, RuntimeError):
            file.close()
        raise
    file.close()
