"""Writing an AnnData: anndata writes what is in memory, and the lazy matrices go block by block."""

import errno
import io
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anndata as ad
import dask.array
import h5py
import numpy as np
import zarr
from scipy.sparse import csr_matrix

from cobra_gpu.files.destination import Destination
from cobra_gpu.files.lazy import ARRAYS, CHUNK, LazyArrays
from cobra_gpu.matrices.overlap import ahead
from cobra_gpu.matrices.streamed import ChunkRows

PIECE = 1 << 18  # values in a stored chunk, within the cache that HDF5's readers have by default
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Writer:
    destination: Destination
    arrays: LazyArrays
    progress: Callable[[str, int, int], None]
    compress: bool = False
    zarr_format: int = 3

    def check(self, adata: ad.AnnData, size: int) -> int:
        """Refuse a file of `size` bytes that cannot fit, or that anndata cannot write. Return the bytes left."""
        if size > (free := shutil.disk_usage(self.destination.folder).free):
            raise ValueError(
                f"{self.destination.path} would take {size / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB are free. "
                "The corrected matrix is dense: `cobra-gpu pca` gives its principal components without it."
            )
        with self._root(None) as root:
            for key, value in {"obs": adata.obs[:100], "var": adata.var[:100], "uns": {**adata.uns}}.items():
                ad.io.write_elem(root, key, value)
        return free - size

    def write(self, adata: ad.AnnData) -> None:
        """Write all or nothing."""
        with self.destination.staged() as path, self._root(path) as root:
            ad.experimental.write_dispatched(root, "/", adata, self._put)

    def _put(self, write: Callable[..., None], group: Any, key: str, value: Any, **_: Any) -> None:
        if not isinstance(value, dask.array.Array):
            if value is not None or Path(key).name != "raw":  # anndata before 0.11 cannot read None
                write(group, key, value, dataset_kwargs={})
        elif self._is_portable(node := self.arrays.nodes.get(value.name)):
            self.progress(f"copying {Path(group.name, key).as_posix()[1:]}", 0, 0)
            _copy(node, group, key)
        else:
            self._put_blocks(group, key, value)

    def _put_blocks(self, group: Any, key: str, array: Any) -> None:
        rows, is_zarr, (height, width) = ChunkRows(array, array.dtype), self.destination.is_zarr, array.shape
        layout: dict[str, Any] = {"compression": "gzip", "compression_opts": 1} if self.compress else {}
        layout = {"compressors": "auto" if self.compress else None} if is_zarr else layout

        def blocks() -> Iterator[tuple[int, Any]]:
            for number, block in enumerate(ahead(rows.chunk, range(array.numblocks[0]))):
                yield rows.starts[number], block
                self.progress("write", rows.starts[number + 1], height)

        if not rows.is_dense:
            layout |= {"chunks": (int(np.clip(array.size, 1, PIECE)),), "indptr_dtype": np.int64}
            layout |= {} if is_zarr else {"fill_time": "never"}
            ad.io.write_elem(group, key, csr_matrix((0, width), dtype=array.dtype), dataset_kwargs=layout)
            stored = ad.io.sparse_dataset(group[key])
            for _, block in blocks():
                stored.append(block)
            if (offsets := stored.group["indptr"][...])[-1] < 2**31:  # SciPy wants the type of `indices`
                ad.io.write_elem(stored.group, "indptr", offsets.astype(np.int32))
            return
        chunks = min(height, (CHUNK if is_zarr else PIECE) // width or 1), width
        create, dtype = group.create_array if is_zarr else group.create_dataset, array.dtype.newbyteorder("=")
        stored = create(key, shape=array.shape, dtype=dtype, chunks=chunks if layout else None, **layout)
        stored.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        if layout:
            for start, block in blocks():
                stored[start : start + len(block)] = block
            return
        stored[0, 0] = 0  # allots its place in the file
        with open(stored.file.filename, "r+b") as file:  # through h5py, its lock would stall the reader
            file.seek(stored.id.get_offset())
            file.writelines(np.ascontiguousarray(block, dtype).data for _, block in blocks())

    def _is_portable(self, node: Any) -> bool:
        """Whether its bytes can be copied. Virtual and external arrays only point to their values."""
        if isinstance(node, h5py.HLObject) and not self.destination.is_zarr and "encoding-type" in node.attrs:
            arrays = [node] if isinstance(node, ARRAYS) else node.values()
            return not any(array.is_virtual or array.external for array in arrays)
        return (
            self.destination.is_zarr
            and hasattr(node, "store")
            and node.metadata.zarr_format == self.zarr_format
        )

    @contextmanager
    def _root(self, path: Path | None) -> Iterator[Any]:
        """A new file, or one in memory. Whatever fails in writing it becomes one message."""
        strings = ad.settings.override(
            allow_write_nullable_strings=True, disallow_forward_slash_in_h5ad=False
        )
        zeros = zarr.config.set({"array.write_empty_chunks": True})  # spares a search for them
        try:
            with warnings.catch_warnings(action="ignore"), strings, zeros:
                if self.destination.is_zarr:
                    yield (root := zarr.open_group(path, mode="w", zarr_format=self.zarr_format))
                    zarr.consolidate_metadata(root.store)
                else:
                    with _hdf5(path) if path else h5py.File(io.BytesIO(), "w") as root:
                        yield root
        except Exception as error:  # h5py raises OSError or RuntimeError, with a page of HDF5's internals
            why = ". ".join([str(error).rstrip("."), *getattr(error, "__notes__", [])])
            if any(f"errno = {code}," in why or getattr(error, "errno", 0) == code for code in FULL):
                why = "the disk or the quota is full"
            raise ValueError(f"Cannot write {self.destination.path}: {why}. Nothing was changed.") from error


def _copy(node: Any, group: Any, key: str) -> None:
    if isinstance(node, h5py.HLObject):
        group.copy(node, key, expand_soft=True, expand_external=True)
        return
    source, target = Path(node.store.root, node.path), Path(group.store.root, group.path, key)
    for file in filter(Path.is_file, source.rglob("*")):  # not copytree, which would copy "read-only" too
        (new := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, new)


@contextmanager
def _hdf5(path: Path) -> Iterator[h5py.File]:
    """Unbuffered: h5py ignores a write that fails while an array is being closed, and HDF5 then crashes."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 1.0)
    access.set_file_locking(False, True)  # nobody else knows the name, and some disks have no locks
    file = h5py.File(h5py.h5f.create(os.fsencode(path), fapl=access))
    try:
        yield file
        file.flush()
    except BaseException:
        for step in (lambda: os.truncate(path, 0), file.close):  # first make room for what closing writes
            with suppress(OSError, RuntimeError):
                step()
        raise
    file.close()
