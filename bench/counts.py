"""The speed of corrected counts and of the tests.

python -m bench.counts [counts] [combat-seq] [markers] [sums] [file]

"combat-seq" needs inmoose, "sums" needs pydeseq2, and "file" writes 6 GB to the temporary folder.
"""

import resource
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc

import cobra_gpu as cg
from bench.harness import Row, best_of, counts, show
from bench.large_files import repeated

SHAPE = 100_000, 2_000


def corrected(adata: ad.AnnData) -> object:
    return cg.pp.corrected_counts(adata, "batch", label_key="cell_type", inplace=False)


def corrected_counts() -> Iterator[Row]:
    adata, dense = counts(*SHAPE), np.ones(SHAPE, np.float32)
    yield Row(
        "Corrected counts",
        best_of(lambda: corrected(adata)),
        "A copy of the dense matrix",
        best_of(dense.copy),
        6,
    )
    tracemalloc.start()
    corrected(adata)
    peak, size = tracemalloc.get_traced_memory()[1], adata.X.data.nbytes + adata.X.indices.nbytes
    tracemalloc.stop()
    yield Row("Its peak memory, in GB", peak / 1e9, "The sparse input", size / 1e9, 3)


def combat_seq(cells: int = 1000, genes: int = 500) -> Iterator[Row]:
    """The peer runs on a part, and its time is scaled up in proportion to the values."""
    from inmoose.pycombat import pycombat_seq

    adata = counts(*SHAPE)
    part = adata[:cells, :genes]
    table, batch = part.X.T.toarray().astype(int), part.obs["batch"].cat.codes.tolist()
    peer = best_of(lambda: pycombat_seq(table, batch), 1, warm_up=False) * np.prod(SHAPE) / (cells * genes)
    yield Row(
        "Corrected counts", best_of(lambda: corrected(adata)), "pycombat_seq, scaled up", peer, 1 / 1000
    )


def markers() -> Iterator[Row]:
    """scanpy is given the logarithms, and ours takes them itself."""
    adata = counts(*SHAPE)
    ours = best_of(lambda: cg.tl.differential_expression(adata, "cell_type", batch_key="batch"))
    cg.pp.normalize(adata, "batch")
    for method in ("t-test", "wilcoxon"):
        peer = partial(sc.tl.rank_genes_groups, groupby="cell_type", method=method)
        peer(adata[:2000].copy())  # compiles its kernels
        yield Row(
            "Markers of 12 types",
            ours,
            f"scanpy's {method}",
            best_of(partial(peer, adata), 1, warm_up=False),
            1 / 20,
        )


def deseq2(sums: ad.AnnData, key: str, case: str, control: str) -> pd.DataFrame:
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    table = pd.DataFrame(sums.layers["sum"].astype(int), sums.obs_names, sums.var_names)
    data = DeseqDataSet(counts=table, metadata=sums.obs, design=f"~{key}", quiet=True, n_cpus=1)
    data.deseq2()
    test = DeseqStats(data, contrast=[key, case, control], quiet=True, n_cpus=1)
    test.summary()
    return test.results_df


def sums() -> Iterator[Row]:
    adata = counts(*SHAPE, n_batches=40)
    adata.obs["disease"] = pd.Categorical.from_codes(adata.obs["batch"].cat.codes % 2, ["no", "yes"])
    ours = best_of(lambda: cg.tl.differential_expression(adata, "disease", batch_key="batch", reference="no"))
    peer = best_of(
        lambda: deseq2(sc.get.aggregate(adata, ["batch", "disease"], "sum"), "disease", "yes", "no"), 1
    )
    yield Row("Summed counts of 40 donors", ours, "sc.get.aggregate and PyDESeq2", peer, 1 / 20)


def file() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        source = repeated(Path(folder, "in.h5ad"), counts(4900, 17_000, density=0.05, n_batches=40), 170)
        options = [source, Path(folder, "out.h5ad"), "--batch", "batch", "--label", "cell_type", "--quiet"]
        subprocess.run([sys.executable, "-m", "cobra_gpu", "counts", *options], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    yield Row("Peak memory in GB, 833,000 x 17,000 from file to file", peak, "The goal", 2, 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        "counts": corrected_counts,
        "combat-seq": combat_seq,
        "markers": markers,
        "sums": sums,
        "file": file,
    }
    show(row for name in sys.argv[1:] or parts for row in parts[name]())
