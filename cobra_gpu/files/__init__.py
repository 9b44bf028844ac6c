"""AnnData files, .h5ad and .zarr, read and written with their matrices never in memory."""
