"""The manual's code: each page's ```python blocks, top to bottom, and the docstrings' examples."""

import doctest
import re
import textwrap
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import cobra_gpu as cg

ROOT = Path(__file__).parents[1]
PACKAGE = Path(cg.__file__).parent
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def containing(text, paths):
    return [path for path in sorted(paths) if text in path.read_text(encoding="utf-8")]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    containing("```python\n", [ROOT / "README.md", *ROOT.glob("docs/*.md")]),
    ids=lambda path: path.name,
)
def test_the_code_of_a_page_runs(page):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    if "import scanpy" in text:
        pytest.importorskip("scanpy")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python\n")
    for block in blocks:
        above = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback gives the page's line
        exec(compile(above + textwrap.dedent(block[1]), page, "exec"), names)


@pytest.mark.parametrize("file", containing(">>> ", PACKAGE.rglob("*.py")), ids=lambda path: path.name)
def test_the_examples_in_docstrings(file):
    name = ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    result = doctest.testmod(import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert result.attempted
    assert not result.failed


def test_the_site_lists_every_page():
    listed = re.findall(r"([\w-]+\.md)$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))
