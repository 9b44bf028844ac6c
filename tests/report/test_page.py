import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import anndata as ad
import numpy as np
import pytest

import cobra_gpu as cg

MARKUP = '<script>x("&")</script>'
TAGS = {
    "html",
    "head",
    "meta",
    "title",
    "style",
    "body",
    "h1",
    "h2",
    "p",
    "div",
    "table",
    "tr",
    "th",
    "td",
    "img",
}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts, self.pictures = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, data = dict(attributes)["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            self.pictures.append(ElementTree.fromstring(base64.b64decode(data)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(autouse=True)
def without_umap(monkeypatch):
    """It takes seconds to compile, so one test alone draws with it."""
    monkeypatch.setattr("cobra_gpu.pl._layout.has_umap", lambda: False)


@pytest.fixture(scope="module")
def confounded():
    """Markup and other scripts in every name and label that reaches the page."""
    adata = cg.datasets.case_control(240, 30, case_share=0.2, n_types=2)
    names = {key: f"<{key}>" for key in adata.obs}
    for key, level in {"batch": "batch_1", "cell_type": "type_1", "condition": "case"}.items():
        adata.obs[key] = adata.obs[key].cat.rename_categories({level: MARKUP, "type_2": "Müller 细胞"})
    adata.obs = adata.obs.rename(columns=names)
    with pytest.warns(UserWarning, match="unevenly spread"):
        cg.pp.cobra(adata, "<batch>", label_key="<cell_type>", covariates="<condition>", orthogonalize=True)
    return adata


@pytest.fixture(scope="module")
def source(confounded):
    return cg.report.html(confounded, title=MARKUP, layout="quick")


def test_labels_stay_text(source):
    page = Page(source)
    assert source.isascii()
    assert page.tags - {"ul", "li"} == TAGS
    assert {f"Batch correction of {MARKUP}", MARKUP, "Müller 细胞"} <= set(page.texts)
    assert len(page.pictures) == 3
    for picture in page.pictures:
        assert not [node for node in picture.iter() if node.tag.endswith("script")]
        assert MARKUP in "".join(picture.itertext())


def test_it_shows_the_scores_the_warnings_and_the_confounding(confounded, source):
    texts, table = Page(source).texts, cg.metrics.compare(confounded).table
    row = texts.index("batch PCR")
    assert texts[row + 1 : row + 4] == [
        f"{table.loc['batch PCR', c]:.3f}" for c in ("before", "after", "mixed")
    ]
    assert confounded.uns["cobra"]["warnings"][0] in texts
    assert texts.count("36.0%") == 2  # (1 - 2 * 0.2)**2 in each type


def test_a_saved_file_gives_the_same_page(confounded, source, tmp_path):
    confounded.copy().write_h5ad(tmp_path / "saved.h5ad")
    assert cg.report.html(ad.read_h5ad(tmp_path / "saved.h5ad"), title=MARKUP, layout="quick") == source


def test_a_lazily_read_file_gives_the_same_page(confounded, source, tmp_path):
    confounded.copy().write_zarr(tmp_path / "saved.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "saved.zarr")
    assert cg.report.html(lazy, title=MARKUP, layout="quick") == source


def test_another_methods_failure_opens_the_page():
    adata = cg.datasets.cell_types(300, 200)
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories({"type_2": MARKUP})
    adata.obsm["X_other"] = cg.metrics.compare(adata, "batch", before="X").before
    page = Page(cg.report.html(adata, "batch", label_key="cell_type", after="X_other"))
    texts = [text for text in page.texts if text.strip()]
    start = texts.index("The correction failed")
    assert texts[start - 1] == "Batch correction"
    assert f"cells labelled {MARKUP!r} of batch" in texts[start + 2]
    assert "script" not in page.tags


def test_scpls_alone_has_a_page():
    adata = cg.datasets.hidden_confounders(120, 40, n_controls=10, n_confounders=1, n_factors=1)
    cg.pp.scpls(adata, "is_control", n_confounders=1, n_factors=1)
    texts = set(Page(cg.report.html(adata)).texts)
    assert {"Correction", "Hidden confounders (scpls)", "variance that the controls predict"} <= texts


def test_pseudo_cell_types_and_scpls_add_their_sections():
    adata = cg.datasets.hidden_confounders(120, 40, n_controls=10, n_confounders=1, n_factors=1)
    adata.obs["batch"] = np.arange(120) % 2
    cg.pp.scpls(adata, "is_control", n_confounders=1, n_factors=1)
    cg.pp.cobra(adata, "batch", key_added="cobra")
    page = Page(cg.report.html(adata))
    assert {"Pseudo-cell types", "Hidden confounders (scpls)"} <= set(page.texts)
    assert "cell type ASW" not in page.texts  # its own clusters are not scored
    assert len(page.pictures) == 7


def test_data_that_was_not_corrected_is_refused():
    with pytest.raises(ValueError, match="Give batch_key="):
        cg.report.html(cg.datasets.cell_types(30, 5))
