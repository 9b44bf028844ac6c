import re

import pytest

import cobra_gpu as cg
from tests.files.samples import DESIGN, counts, load, run, save
from tests.pp import scpls_cases

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    ("command", "options", "result"),
    [
        ("pca", [], "X_pca_cobra"),
        ("counts", [], "corrected_counts"),
        ("correct", ["--layer", "counts", "--key-added", "new"], "new"),
    ],
)
def test_the_report_is_on_this_commands_result_and_not_an_earlier_one(tmp_path, command, options, result):
    paths = [save(counts(200, 20), tmp_path / "in.h5ad"), tmp_path / "one.h5ad", tmp_path / "two.h5ad"]
    run("correct", *paths[:2], "--batch", "condition", "--label", "cell_type")
    run(command, *paths[1:], *DESIGN, *options, "--report", page := tmp_path / "page.html")
    assert words(page.read_text()) == words(cg.report.html(load(paths[2]), after=result, title="one.h5ad"))


def test_scpls_has_one_too(tmp_path):
    path, out, page = (
        save(scpls_cases.counts(), tmp_path / "in.h5ad"),
        tmp_path / "out.h5ad",
        tmp_path / "page.html",
    )
    run("scpls", path, out, "--controls", "ERCC-", "--report", page)
    assert words(page.read_text()) == words(cg.report.html(load(out), title="in.h5ad"))


def words(page):
    """The text without pictures, tags and figures."""
    return re.findall("[a-z_]{3,}", re.sub("<[^>]*>", " ", page))
