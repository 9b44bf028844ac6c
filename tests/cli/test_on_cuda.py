"""The command with ``--device cuda``, through CuPy, against the CPU."""

import anndata as ad
import pytest

import cobra_gpu as cg
from cobra_gpu.cli import main
from tests import oracles

DESIGN = ["--batch", "batch", "--label", "cell_type", "--covariate", "condition"]


@pytest.mark.gpu
@pytest.mark.parametrize("data", ["simulated", "kang_ifnb"])
def test_the_result_is_the_cpus(tmp_path, real_path, data):
    if data == "simulated":
        cg.datasets.atlas(300, 80, n_batches=4, n_types=3).write_h5ad(path := tmp_path / "in.h5ad")
    else:
        path = real_path(data)
    for device in ("cpu", "cuda"):
        assert (
            main(["correct", str(path), str(tmp_path / f"{device}.h5ad"), *DESIGN, "--device", device]) == 0
        )
    expected, actual = (ad.read_h5ad(tmp_path / f"{device}.h5ad") for device in ("cpu", "cuda"))
    assert actual.uns["cobra"]["device"] == "cuda"
    logs = cg.pp.normalize(ad.read_h5ad(path), "batch", method="log", inplace=False)
    oracles.assert_parity(actual.X, expected.X, [[logs.max()]])
