"""The simulation of the scPLS paper (Chen and Zhou 2017), with the constants of its R package's vignette."""

import numpy as np
from anndata import AnnData

from cobra_gpu.datasets._splat import CONDITIONS, Seed, annotate, named, require_at_least


def hidden_confounders(
    n_cells: int = 200,
    n_targets: int = 1000,
    *,
    n_controls: int = 50,
    n_confounders: int = 6,
    n_factors: int = 10,
    pve: float = 0.1,
    scenario: int = 1,
    rng: Seed = 0,
) -> AnnData:
    """Simulate log expression in two equal groups of cells, with hidden confounders that also act on controls.

    Parameters
    ----------
    n_cells, n_targets, n_controls
        The matrix holds the targets, then the controls. The first tenth of the targets have the group effect in
        place of the biological factors.
    n_confounders, n_factors
        The numbers of hidden confounders, which act on every gene, and of biological factors.
    pve
        Sets the deviation of the group effects, ``2.8 * sqrt(pve / (1 - pve))``.
    scenario
        1: the confounders are independent of the group. 2: they are higher by 0.5 in the cases.
        3: as 1, but with no group effect.
    rng
        Seed or generator.

    Returns
    -------
    Dense float32 values, with ``obs["condition"]`` (``"control"`` or ``"case"``), ``var["is_control"]``, and the
    truth in ``var["is_de"]``, ``var["group_effect"]``, ``obsm["confounders"]`` and ``varm["confounder_loadings"]``.
    The unwanted effect is ``obsm["confounders"] @ varm["confounder_loadings"].T``.
    """
    require_at_least(1, n_cells=n_cells, n_targets=n_targets, n_controls=n_controls)
    require_at_least(0, n_confounders=n_confounders, n_factors=n_factors)
    if not 0 <= pve < 1:
        raise ValueError(f"pve must be at least 0 and below 1, not {pve}.")
    if scenario not in (1, 2, 3):
        raise ValueError(f"scenario must be 1, 2 or 3, not {scenario!r}.")
    rng = np.random.default_rng(rng)
    n_genes = n_targets + n_controls
    is_case = (np.arange(n_cells) >= n_cells // 2).astype(np.intp)
    is_control = np.arange(n_genes) >= n_targets
    responds = np.arange(n_genes) < n_targets // 10

    confounders = rng.normal(size=(n_cells, n_confounders)) + 0.5 * (scenario == 2) * is_case[:, None]
    loadings = rng.normal(np.where(is_control, 0.2, -0.2)[:, None], np.sqrt(0.4), (n_genes, n_confounders))
    biology = rng.normal(0, np.sqrt(1.2), (n_factors, n_genes)) * ~(is_control | responds)
    effect = rng.normal(0, 2.8 * np.sqrt(pve / (1 - pve)), n_genes) * responds * (scenario != 3)
    scores = np.column_stack([confounders, rng.normal(size=(n_cells, n_factors)), is_case])
    values = rng.standard_normal((n_cells, n_genes), dtype=np.float32)
    values *= np.sqrt(2.4)
    values += scores.astype(np.float32) @ np.vstack([loadings.T, biology, effect]).astype(np.float32)

    adata = annotate(
        values,
        obs={"condition": named(is_case, CONDITIONS)},
        var={"is_control": is_control, "is_de": effect != 0, "group_effect": effect},
    )
    adata.obsm["confounders"], adata.varm["confounder_loadings"] = confounders, loadings
    return adata
