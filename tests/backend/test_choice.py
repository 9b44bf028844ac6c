import pytest

from cobra_gpu.backend import choice, cpu, host_memory
from tests import tiers


def test_without_a_gpu_auto_is_the_cpu_and_cuda_says_why(monkeypatch):
    monkeypatch.setattr(choice, "why_no_gpu", lambda: "the driver is missing")
    assert choice.choose("auto", cpu(), compute_bound_values=10**12) is cpu()
    with pytest.raises(ValueError, match="needs a usable GPU, but the driver is missing"):
        choice.choose("cuda", cpu())


def test_with_a_gpu_auto_sends_only_large_arithmetic(monkeypatch):
    card = tiers.backend("strict")
    monkeypatch.setattr(choice, "why_no_gpu", lambda: None)
    monkeypatch.setattr(choice, "cuda", lambda: card)
    assert choice.choose("auto", cpu(), compute_bound_values=choice.WORTH_SENDING - 1) is cpu()
    assert choice.choose("auto", cpu(), compute_bound_values=choice.WORTH_SENDING) is card
    assert choice.choose("cuda", cpu()) is card
    assert choice.choose("auto", card) is card
    assert choice.choose("cpu", card) is cpu()


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="not 'gpu'"):
        choice.choose("gpu", cpu())


@pytest.mark.skipif(not host_memory.psutil.LINUX, reason="control groups are Linux's")
def test_a_container_limit_bounds_the_free_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(host_memory, "CGROUPS", tmp_path)
    (tmp_path / "memory").mkdir()
    for file in (tmp_path / "memory.max", tmp_path / "memory" / "memory.limit_in_bytes"):
        file.write_text("1000\n")
    assert host_memory.free_host_bytes() == 0
