"""Counts with a technical factor, a cell cycle and two cell types."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

SPIKE_INS = [f"ERCC-{number:05}" for number in range(12)]
CYCLE = [f"Cyc{number}" for number in range(15)]


def counts(n_cells=120):
    rng = np.random.default_rng(0)
    names = pd.Index(["ERCC1", "Müller/1", *(f"Gene{number}" for number in range(58)), *SPIKE_INS, *CYCLE])
    names = names[rng.permutation(len(names))]
    is_ercc, is_cycle = names.isin(SPIKE_INS), names.isin(CYCLE)
    cell_type = np.arange(n_cells) % 2
    technical, cycle = rng.normal(size=(2, n_cells))
    logs = np.outer(technical, rng.uniform(0.3, 0.7, len(names)))
    logs += np.outer(cycle, rng.normal(0, 0.4, len(names)) * ~is_ercc)
    logs += np.outer(cell_type, rng.normal(0, 0.8, len(names)) * ~(is_ercc | is_cycle))
    X = rng.poisson(np.exp(logs + rng.uniform(1.5, 3, len(names)))).astype(np.float32)
    obs = {
        "technical": technical,
        "cycle": cycle,
        "cell_type": cell_type,
        "batch": np.arange(n_cells) % 3,
        "size": rng.uniform(0.9, 1.1, n_cells),
    }
    cells = [f"cell{number}" for number in range(n_cells)]
    return AnnData(sp.csr_matrix(X), pd.DataFrame(obs, cells), pd.DataFrame({"is_ercc": is_ercc}, names))
