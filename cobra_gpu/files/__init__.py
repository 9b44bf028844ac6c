"""AnnData files, .h5ad and .zarr, read and written with their matrices never in memory."""

from cobra_gpu.files.contents import Contents
from cobra_gpu.files.destination import Destination
from cobra_gpu.files.stacking import FILE_COLUMN, open_files
from cobra_gpu.files.writing import require_space, write

__all__ = ["FILE_COLUMN", "Contents", "Destination", "open_files", "require_space", "write"]
