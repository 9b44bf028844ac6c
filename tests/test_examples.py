import runpy
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

PIPELINE = Path(__file__).parents[1] / "examples" / "pipeline.py"


def test_the_pipeline_draws_a_umap_that_mixes_batches_and_parts_types(tmp_path, monkeypatch):
    sc = pytest.importorskip("scanpy")
    with monkeypatch.context() as patch:  # importing it compiles for minutes, and so few cells do not use it
        patch.setattr(numba.config, "DISABLE_JIT", True)
        pytest.importorskip("pynndescent")
    drawn, draw = [], sc.pl.umap
    monkeypatch.setattr(sc.pl, "umap", lambda adata, **options: (drawn.append(adata), draw(adata, **options)))
    monkeypatch.setattr(sys, "argv", [str(PIPELINE), str(tmp_path / "umap.png")])
    runpy.run_path(str(PIPELINE), run_name="__main__")

    assert (tmp_path / "umap.png").read_bytes().startswith(b"\x89PNG")
    (adata,) = drawn
    neighbours = NearestNeighbors(n_neighbors=15).fit(adata.obsm["X_umap"]).kneighbors(return_distance=False)
    batch, cell_type = (np.asarray(adata.obs[key], dtype=str) for key in ("batch", "cell_type"))
    assert np.mean(cell_type[neighbours] == cell_type[:, None]) > 0.99
    shifted = cell_type == "type_2"  # uncorrected, its batches are two islands; perfect mixing gives 0.5
    assert np.mean(batch[neighbours[shifted]] != batch[shifted, None]) > 0.35
