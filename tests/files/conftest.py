import pytest

from cobra_gpu.backend import cpu
from cobra_gpu.files import arrays, copying
from cobra_gpu.matrices import transposed


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Blocks, copied runs and chunks that are several to a small file, and never line up."""
    monkeypatch.setattr(type(cpu()), "block_values", lambda self, resident: 250)
    monkeypatch.setattr(transposed, "RUN", 100)
    monkeypatch.setattr(copying, "RUN", 330)
    monkeypatch.setattr(arrays, "ZARR_CHUNK", 410)
    monkeypatch.setattr(arrays, "HDF5_CHUNK", 170)
