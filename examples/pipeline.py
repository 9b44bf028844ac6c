"""From counts to a UMAP, with COBRA between the logarithm and the PCA.

It runs on rapids-singlecell where that is installed and there is a GPU, and otherwise on scanpy.

    python examples/pipeline.py umap.png
    python examples/pipeline.py umap.png --counts counts.h5ad --batch donor --label cell_type
"""

import argparse
from importlib.util import find_spec

import anndata as ad
import matplotlib.pyplot as plt
import scanpy as sc

import cobra_gpu as cg


def has_rapids() -> bool:
    if find_spec("rapids_singlecell") is None:
        return False
    import cupy

    return cupy.is_available()


def embed(adata: ad.AnnData, batch_key: str, label_key: str | None) -> None:
    adata.X = adata.X.astype("float32")  # CuPy's sparse matrices hold no integers
    if on_gpu := has_rapids():
        import rapids_singlecell as toolkit

        toolkit.get.anndata_to_GPU(adata)
    else:
        toolkit = sc
    toolkit.pp.filter_genes(adata, min_cells=3)
    toolkit.pp.normalize_total(adata, target_sum=1e4)
    toolkit.pp.log1p(adata)
    toolkit.pp.highly_variable_genes(adata, flavor="seurat", n_top_genes=min(2000, adata.n_vars // 2))

    cg.pp.cobra(adata, batch_key, label_key=label_key)

    toolkit.pp.pca(adata, n_comps=30)
    toolkit.pp.neighbors(adata)
    toolkit.tl.umap(adata)
    if on_gpu:
        toolkit.get.anndata_to_CPU(adata)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", help="where to save the UMAP")
    parser.add_argument("--counts", help="an .h5ad file of raw counts; default: a simulation")
    parser.add_argument("--batch", default="batch", help="the column of obs with the batches")
    parser.add_argument("--label", help="the column with the cell types; default: estimate them")
    arguments = parser.parse_args()

    adata = ad.read_h5ad(arguments.counts) if arguments.counts else cg.datasets.cell_types(1500, 500)
    embed(adata, arguments.batch, arguments.label)
    sc.pl.umap(adata, color=[arguments.batch, arguments.label or "pseudo_cell_type"], wspace=0.3, show=False)
    plt.savefig(arguments.picture, bbox_inches="tight")
    print(f"Corrected {adata.n_obs:,} cells on {adata.uns['cobra']['device']}, and drew {arguments.picture}.")


if __name__ == "__main__":
    main()
