"""`cobra-gpu` from file to file: time, peak memory, and offsets beyond 2^31.

    python -m bench.streaming FOLDER [correct] [zarr] [layouts] [growth] [offsets] [atlas] [counts]

The simulated inputs stay in FOLDER for the next run: 2 GB, and 11 GB for `atlas`. Outputs need up to 13 GB more,
and 26 GB for `offsets`.
"""

import argparse
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import zarr

import cobra_gpu as cg
from bench import large_files
from bench.harness import Row, show

LABELLED = ("--batch", "batch", "--label", "cell_type")
RUN = 1 << 22
# The process reports its own peak, since the one that `wait4` gives starts from this process's size. Linux only.
REPORTING = """
import re, sys
from cobra_gpu.cli import main
status = main()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mb: float


def command(*arguments: object) -> Usage:
    """A new process, with its start and its imports, as a user would time it."""
    start = time.perf_counter()
    line = [sys.executable, "-c", REPORTING, *map(str, arguments), "--quiet"]
    kilobytes = subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout
    return Usage(time.perf_counter() - start, int(kilobytes) * 1024 / 1e6)


def floor(source: Path, target: Path) -> float:
    """Seconds to read the counts once, and to write them twice (for raw) and a dense matrix, with no arithmetic."""
    start = time.perf_counter()
    with h5py.File(source) as old:
        new = zarr.open_group(target, mode="w") if target.suffix == ".zarr" else h5py.File(target, "w")

        def create(key, shape, dtype, height):
            if target.suffix == ".h5ad":
                return new.create_dataset(key, shape, dtype)
            return new.create_array(
                key, shape=shape, dtype=dtype, chunks=(height, *shape[1:]), compressors=None
            )

        for key, vector in old["X"].items():
            copies = [create(f"{name}_{key}", vector.shape, vector.dtype, RUN) for name in ("counts", "raw")]
            for first in range(0, len(vector), RUN):
                copies[0][first : first + RUN] = copies[1][first : first + RUN] = vector[first : first + RUN]
        n_cells, n_genes = old["X"].attrs["shape"].tolist()
        block = np.ones((RUN // n_genes, n_genes), np.float32)
        dense = create("X", (n_cells, n_genes), block.dtype, len(block))
        for first in range(0, n_cells, len(block)):
            dense[first : first + len(block)] = block[: n_cells - first]
        if target.suffix == ".h5ad":
            new.close()
    return time.perf_counter() - start


def warm(path: Path) -> None:
    """Both sides start with the input in the page cache, and with no memory that was only just freed.

    A virtual machine may hand freed memory back to its host, and writing to it is then several times slower.
    """
    time.sleep(20)
    with path.open("rb") as file:
        while file.read(RUN):
            pass


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def correct(folder: Path, suffix: str = ".h5ad") -> None:
    source, out = large_files.atlas(folder, 1_000_000, 2_000), folder / f"out{suffix}"
    warm(source)
    seconds = floor(source, out)
    remove(out)
    warm(source)
    usage = command("correct", source, out, *LABELLED)
    remove(out)
    show([Row(f"1M x 2,000 CSR to {suffix}", usage.seconds, "reading and writing", seconds, 1.5)])
    print(f"Peak resident memory: {usage.peak_mb:.0f} MB (goal: under 1,000)")


def layouts(folder: Path) -> None:
    adata = ad.read_h5ad(plain := large_files.atlas(folder, 100_000, 2_000))
    adata.write_h5ad(packed := folder / "gzip.h5ad", compression="gzip")
    adata.write_zarr(store := folder / "csr.zarr")
    ad.AnnData(adata.X.tocsc(), adata.obs).write_h5ad(by_gene := folder / "csc.h5ad")
    for source in (plain, packed, store, by_gene):
        usage = command("correct", source, out := folder / f"out{source.suffix}", *LABELLED)
        print(f"{source.name}: {usage.seconds:.1f} s, {usage.peak_mb:.0f} MB")
        remove(out)
    for source in (packed, store, by_gene):
        remove(source)


def growth(folder: Path) -> None:
    peaks = []
    for n_cells in (100_000, 1_000_000):
        source = large_files.atlas(folder, n_cells, 2_000)
        peaks.append(command("correct", source, folder / "out.h5ad", *LABELLED).peak_mb)
        remove(folder / "out.h5ad")
    print(f"Peak memory: {peaks[0]:.0f} MB at 100,000 cells, {peaks[1]:.0f} MB at 1M:", end=" ")
    print(f"{(peaks[1] - peaks[0]) / 0.9:.0f} bytes per added cell, whose counts take 1,600")


def offsets(folder: Path) -> None:
    """Many copies of some cells have the same group means as one copy, so the right answer is known."""
    tile, out = cg.datasets.atlas(10_000, 2_000, n_types=4, density=0.97), folder / "out.h5ad"
    times = 2**31 // tile.X.nnz + 2
    source = large_files.repeated(folder / "repeated.h5ad", tile, times)
    usage = command("correct", source, out, *LABELLED, "--normalize", "none", "--no-keep-raw")
    expected = cg.correct(tile.X, tile.obs["batch"], tile.obs["cell_type"])
    with h5py.File(out) as file:
        worst = max(
            np.abs(file["X"][i * tile.n_obs : (i + 1) * tile.n_obs] - expected).max() for i in (0, times - 1)
        )
    remove(out)
    print(
        f"{tile.X.nnz * times:,} stored values, in {usage.seconds:.0f} s and {usage.peak_mb:.0f} MB:", end=" "
    )
    print(f"the first and last cells are within {worst / tile.X.max():.1e} of the largest value")
    assert worst <= 2.0**-22 * tile.X.max()


def atlas(folder: Path) -> None:
    source, out = large_files.atlas(folder, 833_000, 17_000), folder / "pcs.h5ad"
    usage = command("pca", source, out, "--batch", "batch")
    remove(out)
    print(f"833,000 x 17,000, unlabelled, to corrected PCs: {usage.seconds:.0f} s,", end=" ")
    print(f"{usage.peak_mb:.0f} MB (goal: under 4,000)")


def counts(folder: Path) -> None:
    """The input repeats 4,900 cells and the output is compressed, so that they take little disk."""
    source = large_files.repeated(folder / "repeated.h5ad", cg.datasets.atlas(4_900, 17_000), 170)
    usage = command("counts", source, out := folder / "counts.zarr", *LABELLED, "--compress")
    remove(out)
    print(
        f"833,000 x 17,000, to corrected counts: {usage.seconds:.0f} s, {usage.peak_mb:.0f} MB (goal: under 2,000)"
    )


PARTS = {"correct": correct, "zarr": lambda folder: correct(folder, ".zarr")}
PARTS |= {"layouts": layouts, "growth": growth, "offsets": offsets, "atlas": atlas, "counts": counts}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=[*PARTS])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        PARTS[part](arguments.folder)
