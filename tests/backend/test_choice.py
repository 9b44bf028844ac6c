import pytest

from cobra_gpu.backend import choice, cpu, host_memory, launcher
from tests import tiers


def test_without_a_gpu_auto_is_the_cpu_and_cuda_says_why(monkeypatch):
    monkeypatch.setattr(choice, "why_no_gpu", lambda: "the driver is missing")
    assert choice.choose("auto", cpu(), compute_bound_values=10**12) is cpu()
    with pytest.raises(ValueError, match="needs a usable GPU, but the driver is missing"):
        choice.choose("cuda", cpu())


def test_with_a_gpu_auto_sends_only_large_products_that_fit(monkeypatch):
    gpu = tiers.backend("strict")
    monkeypatch.setattr(choice, "why_no_gpu", lambda: None)
    monkeypatch.setattr(choice, "cuda", lambda: gpu)
    assert choice.choose("auto", cpu(), compute_bound_values=choice.WORTH_SENDING - 1) is cpu()
    assert choice.choose("auto", cpu(), compute_bound_values=choice.WORTH_SENDING) is gpu
    large = {"compute_bound_values": 10**12, "n_bytes": gpu.free_bytes()}
    assert choice.choose("auto", cpu(), **large) is cpu()
    assert choice.choose("cuda", cpu(), **large) is gpu
    assert choice.choose("auto", gpu) is gpu
    assert choice.choose("cpu", gpu) is cpu()


@pytest.mark.gpu
@pytest.mark.software_driver
@pytest.mark.parametrize("missing", ["Cublas.gemmEx", "Cusolver.xsyevd", "our kernels"])
def test_the_probe_reaches_every_library(monkeypatch, missing):
    probe = choice.why_no_gpu.__wrapped__
    assert probe() is None
    if missing == "our kernels":
        monkeypatch.setattr(launcher, "options", lambda value: ("--no-such-option",))
        monkeypatch.setattr(launcher, "compiled", launcher.compiled.__wrapped__)
    else:
        monkeypatch.delattr(f"tests.tiers.software.libraries.{missing}")
    monkeypatch.setattr(choice, "why_no_gpu", probe)
    assert choice.choose("auto", cpu(), compute_bound_values=10**12) is cpu()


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
