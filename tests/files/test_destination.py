import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cobra_gpu.cli import main
from cobra_gpu.files.destination import Destination
from cobra_gpu.files.writing import Writer
from tests.files.samples import DESIGN, assert_corrected, counts, load, refusal, run, save, snapshot

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, links and limits")

KILL_WHILE_WRITING = """
from cobra_gpu.files.writing import Writer
Writer._put_blocks = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
"""
FILL_THE_DISK = """
from cobra_gpu.files.writing import Writer
write = Writer.write
def limited(*arguments, **options):
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
    write(*arguments, **options)
Writer.write = limited
"""


def replace_older_output(folder, suffix, mishap, *options):
    """Run the command in a process that meets a mishap. The older output must be left whole."""
    path, out = save(counts(400, 50), folder / "in.h5ad"), save(counts(), folder / f"out{suffix}")
    before = snapshot(folder)
    script = f"import os, resource, signal\n{mishap}\nimport cobra_gpu.__main__"
    command = [sys.executable, "-c", script, "correct", path, out, *DESIGN, "--force", "--quiet", *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    after = snapshot(folder)
    assert after.items() >= before.items()
    return result, {path.relative_to(folder).parts[0] for path in after.keys() - before.keys()}


@posix
@pytest.mark.parametrize(
    ("name", "suffix"),
    [("SIGINT", ".h5ad"), ("SIGTERM", ".zarr"), ("SIGUSR1", ".h5ad"), ("SIGXCPU", ".h5ad")],
)
def test_a_stopped_run_leaves_nothing(tmp_path, capsys, monkeypatch, name, suffix):
    path, out = save(counts(), tmp_path / "in.h5ad"), save(counts(5), tmp_path / f"out{suffix}")
    before, number = snapshot(tmp_path), signal.Signals[name]
    monkeypatch.setattr(Writer, "_put_blocks", lambda *_: signal.raise_signal(number))
    handler = signal.signal(number, signal.SIG_DFL)  # a job in the background starts with SIGINT ignored
    status = main(["correct", str(path), str(out), *DESIGN, "--force", "--quiet"])
    signal.signal(number, handler)
    assert (status, capsys.readouterr().err) == (128 + number, f"Stopped by {name}.\n")
    assert snapshot(tmp_path) == before


@posix
def test_a_killed_run_leaves_a_folder_that_the_next_run_points_out(tmp_path, capsys):
    result, (left,) = replace_older_output(tmp_path, ".h5ad", KILL_WHILE_WRITING)
    assert result.returncode == -signal.SIGKILL
    run("correct", tmp_path / "in.h5ad", tmp_path / "out.h5ad", *DESIGN, "--force")
    assert f"{left} is from another run" in capsys.readouterr().err


@posix
@pytest.mark.parametrize(("suffix", "options"), [(".h5ad", ["--compress"]), (".zarr", [])])
def test_a_full_disk_leaves_nothing(tmp_path, suffix, options):
    result, left = replace_older_output(tmp_path, suffix, FILL_THE_DISK, *options)
    (line,) = result.stderr.splitlines()
    assert f"out{suffix}: the disk or the quota is full" in line
    assert (result.returncode, left) == (1, set())


def test_an_older_store_comes_back_if_the_new_one_cannot_take_its_place(tmp_path, capsys, monkeypatch):
    def fail(*_):
        raise OSError("cannot rename")

    path, out = save(counts(), tmp_path / "in.h5ad"), save(counts(), tmp_path / "out.zarr")
    rename = Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda old, new: (fail if new == out.resolve() else rename)(old, new)
    )
    assert "cannot rename" in refusal(capsys, tmp_path, "correct", path, out, *DESIGN, "--force")


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_only_force_replaces_an_output(tmp_path, capsys, suffix):
    path, out = save(counts(), tmp_path / "in.h5ad"), save(counts(5), tmp_path / f"out{suffix}")
    assert f"{out} exists" in refusal(capsys, tmp_path, "correct", path, out, *DESIGN)
    run("correct", path, out, *DESIGN, "--force")
    assert_corrected(load(out).X, counts())
    assert set(tmp_path.iterdir()) == {path, out}


@posix
@pytest.mark.parametrize(
    ("source", "output", "words"),
    [
        ("in.h5ad", "in.h5ad", "the input"),
        ("in.h5ad", "store.zarr/../in.h5ad", "the input"),
        ("in.h5ad", "soft.h5ad", "the input"),
        ("in.h5ad", "hard.h5ad", "the input"),
        ("store.zarr", "store.zarr/out.zarr", "the input"),
        ("store.zarr/inner.h5ad", "store.zarr", "the input"),
        ("in.h5ad", "thesis.zarr", "never replaced"),
        ("in.h5ad", "out.csv", "must end in .h5ad or .zarr"),
        ("in.h5ad", "nowhere/out.h5ad", "does not exist"),
    ],
)
def test_force_never_touches_an_input_or_a_plain_folder(tmp_path, capsys, source, output, words):
    path = save(counts(), tmp_path / "in.h5ad")
    for name in ("store.zarr/.zgroup", "store.zarr/inner.h5ad", "thesis.zarr/chapter.tex"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    (tmp_path / "soft.h5ad").symlink_to(path)
    (tmp_path / "hard.h5ad").hardlink_to(path)
    line = refusal(capsys, tmp_path, "correct", tmp_path / source, tmp_path / output, *DESIGN, "--force")
    assert output in line
    assert words in line


def test_a_file_that_appears_during_the_run_is_not_replaced(tmp_path):
    out = Destination(tmp_path / "out.csv", [".csv"], [], "Pass --force.")

    def write():
        with out.staged() as path:
            path.write_text("ours")
            out.path.write_text("theirs")

    with pytest.raises(ValueError, match="exists"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
