import io
import re
import signal
import subprocess
import sys
import time

import pytest

from cobra_gpu.backend import choice
from cobra_gpu.cli import comparison, main
from cobra_gpu.cli.messages import run_plainly
from tests.files.samples import DESIGN, counts, run, save


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "cobra_gpu", "correct", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--covariate" in result.stdout
    assert not re.search("numpy|pandas|anndata|tqdm", result.stderr)


def test_a_terminal_gets_a_bar_for_each_pass(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    run("correct", save(counts(), tmp_path / "in.h5ad"), tmp_path / "out.h5ad", *DESIGN)
    for text in (
        "pass 1, checking",
        "pass 2, summing",
        "pass 3, writing",
        "/90 cells",
        "copying layers/counts",
    ):
        assert text in terminal.getvalue()


def test_the_demo_removes_the_batch_variance(capsys):
    run("demo", "--cells", 1000, "--genes", 100)
    before, after = map(
        float, re.search(r"batch, within.* ([\d.]+)% +([\d.]+)%", capsys.readouterr().out).groups()
    )
    assert before > 5
    assert after < 0.01


def test_doctor_says_why_there_is_no_gpu(capsys, monkeypatch):
    monkeypatch.setattr(choice, "why_no_gpu", lambda: "there is no driver")
    assert (main(["doctor"]), main(["doctor", "--device", "cuda"])) == (0, 1)
    out = capsys.readouterr().out
    assert "cpu, because there is no driver" in out
    assert re.search(r"numpy +\d", out)


@pytest.fixture
def card(tier, monkeypatch, request):
    monkeypatch.setattr(choice, "why_no_gpu", lambda: None)
    monkeypatch.setattr(choice, "cuda", lambda: tier)
    if tier.name != "cuda" or request.config.getoption("--software-driver"):
        monkeypatch.setattr(comparison, "SHAPE", (60, 12))
    return tier


@pytest.mark.parametrize("tier", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
def test_doctor_passes_a_good_card(card, capsys):
    run("doctor")
    assert capsys.readouterr().out.count("  ok\n") == 5


@pytest.mark.parametrize("tier", ["strict"], indirect=True)
def test_doctor_fails_a_card_that_miscalculates(card, capsys, monkeypatch):
    subtract = card.subtract

    def slightly_off(block, groups, weights, table, out):
        subtract(block, groups, weights, table * 1.0001, out)

    monkeypatch.setattr(card, "subtract", slightly_off)
    assert main(["doctor"]) == 1
    assert "DIFFERS" in capsys.readouterr().out


def test_a_signal_that_lands_in_a_finalizer_still_stops_the_run(capsys):
    class Handle:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def command():
        Handle()
        for _ in range(1000):
            time.sleep(0.01)

    assert run_plainly(command, [], quiet=False, debug=False) == 128 + signal.SIGTERM
    assert capsys.readouterr().err == "Stopped by SIGTERM.\n"
