import pytest

from cobra_gpu.backend import cpu
from cobra_gpu.files import lazy, writing
from cobra_gpu.matrices import transposed


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Blocks, lazy chunks and stored chunks that are several to a small file, and never line up."""
    monkeypatch.setattr(type(cpu()), "block_values", lambda self, resident: 250)
    monkeypatch.setattr(transposed, "RUN", 100)
    monkeypatch.setattr(lazy, "CHUNK", 330)
    monkeypatch.setattr(writing, "CHUNK", 410)
    monkeypatch.setattr(writing, "PIECE", 170)
