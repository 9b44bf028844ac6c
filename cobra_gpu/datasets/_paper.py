"""The three simulations of the COBRA paper (section 2.3.2 and the discussion)."""

import numpy as np
from anndata import AnnData

from cobra_gpu.datasets._splat import (
    CONDITIONS,
    Seed,
    annotate,
    base_means,
    draw_counts,
    factors,
    named,
    numbered,
    require_at_least,
    require_share,
)


def cell_types(n_cells: int = 3000, n_genes: int = 1000, *, rng: Seed = 0) -> AnnData:
    """Simulate three cell types whose batch effects differ: the paper's simulation 1.

    ``type_1`` has a slight batch effect (location and scale 0.05), ``type_2`` a strong one (0.5), and ``type_3``
    occurs in the first of the two batches only.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the matrix. The types are equally common.
    rng
        Seed or generator.

    Returns
    -------
    Counts as CSR float32, with ``obs["batch"]``, ``obs["cell_type"]`` and, in ``varm["batch_log2_fold_change"]``,
    the true effect of the second batch against the first for each gene and type.
    """
    require_at_least(1, n_cells=n_cells, n_genes=n_genes)
    rng = np.random.default_rng(rng)
    cell_type = np.arange(n_cells) % 3
    batch = (np.arange(n_cells) // 3 % 2) * (cell_type != 2)
    profiles = base_means(rng, n_genes) * factors(rng, (3, n_genes), 1, 1, share=0.3)
    effects = np.stack([factors(rng, (2, n_genes), size, size) for size in (0.05, 0.5, 0)])
    adata = annotate(
        draw_counts(rng, profiles[cell_type] * effects[cell_type, batch]),
        obs={"batch": numbered("batch", batch, 2), "cell_type": numbered("type", cell_type, 3)},
    )
    adata.varm["batch_log2_fold_change"] = np.log2(effects[:, 1] / effects[:, 0]).T
    return adata


def case_control(
    n_cells: int = 5000,
    n_genes: int = 1000,
    *,
    case_share: float = 0.3,
    batch_location: float = 0.5,
    batch_scale: float = 0.1,
    de_share: float = 0.1,
    n_types: int = 1,
    rng: Seed = 0,
) -> AnnData:
    """Simulate cases and controls that are unevenly spread over two batches: the paper's simulation 2.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the matrix. The batches are equally large.
    case_share
        The share of cases in the first batch, and of controls in the second, within each type.
        0.5 is a balanced design, and 0 nests the condition in the batch.
    batch_location, batch_scale
        Mean and deviation of the size of each batch's effect on a gene, in natural-log units.
    de_share
        The share of genes that differ between cases and controls. 0 gives a null run.
    n_types
        Cell types, equally common, each with batch effects of its own. The paper has one.
    rng
        Seed or generator. For one seed, the same genes differ at every ``case_share`` and ``batch_location``.

    Returns
    -------
    Counts as CSR float32, with ``obs["batch"]``, ``obs["cell_type"]``, ``obs["condition"]`` (``"control"`` or
    ``"case"``), and the truth in ``var["is_de"]`` and ``var["log2_fold_change"]`` (case against control).
    """
    require_at_least(1, n_cells=n_cells, n_genes=n_genes, n_types=n_types)
    require_at_least(0, batch_location=batch_location, batch_scale=batch_scale)
    require_share(case_share=case_share, de_share=de_share)
    rng = np.random.default_rng(rng)
    rank, group = np.divmod(np.arange(n_cells), 2 * n_types)
    cell_type, batch = np.divmod(group, 2)
    in_minority = rank < np.round(case_share * np.bincount(group)[group])
    is_case = (in_minority != batch).astype(np.intp)
    profiles = base_means(rng, n_genes) * factors(rng, (n_types, n_genes), 1, 1, share=0.3 * (n_types > 1))
    disease = factors(rng, n_genes, 1, 1, de_share)
    effects = factors(rng, (n_types, 2, n_genes), batch_location, batch_scale)
    means = profiles[cell_type] * effects[cell_type, batch] * np.where(is_case[:, None], disease, 1)
    return annotate(
        draw_counts(rng, means),
        obs={
            "batch": numbered("batch", batch, 2),
            "cell_type": numbered("type", cell_type, n_types),
            "condition": named(is_case, CONDITIONS),
        },
        var={"is_de": disease != 1, "log2_fold_change": np.log2(disease)},
    )


def trajectory(
    n_cells: int = 3000, n_genes: int = 1000, *, batch_location: float = 0.3, rng: Seed = 0
) -> AnnData:
    """Simulate a Y-shaped differentiation in two batches: a trunk that forks into two branches.

    Parameters
    ----------
    n_cells, n_genes
        The shape of the matrix. Each batch covers the whole trajectory evenly.
    batch_location
        Mean size of each batch's effect on a gene, in natural-log units.
    rng
        Seed or generator.

    Returns
    -------
    Counts as CSR float32, with ``obs["batch"]``, ``obs["cell_type"]`` (``"trunk"``, ``"branch_1"`` or
    ``"branch_2"``) and ``obs["pseudotime"]``, which runs from 0 to 1 on the trunk and on to 2 on a branch.
    """
    require_at_least(1, n_cells=n_cells, n_genes=n_genes)
    require_at_least(0, batch_location=batch_location)
    rng = np.random.default_rng(rng)
    path, batch = np.arange(n_cells) % 3, np.arange(n_cells) % 2
    progress = rng.random(n_cells)
    change = factors(rng, (3, n_genes), 1, 0.4, share=0.2)
    start = base_means(rng, n_genes) * np.where(path[:, None] > 0, change[0], 1)
    means = start * change[path] ** progress[:, None] * factors(rng, (2, n_genes), batch_location, 0.1)[batch]
    return annotate(
        draw_counts(rng, means),
        obs={
            "batch": numbered("batch", batch, 2),
            "cell_type": named(path, ("trunk", "branch_1", "branch_2")),
            "pseudotime": progress + (path > 0),
        },
    )
