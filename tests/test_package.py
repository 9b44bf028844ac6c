"""The shape of the package: its layers, its public names, and what importing it costs."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import cobra_gpu as cg

PACKAGE = Path(cg.__file__).parent
LAYERS = [
    "backend",
    "matrices",
    "methods",
    "slots",
    "datasets",
    "pp",
    "tl",
    "metrics",
    "pl",
    "report",
    "files",
    "cli",
]
ONLY_UP_TO = {
    "numba": "backend",
    "cupy": "backend",
    "cupyx": "backend",
    "cuml": "backend",
    "dask": "matrices",
}
ONLY_FROM = {"anndata": "slots", "matplotlib": "pl"}
MODULES = sorted(
    str(path.relative_to(PACKAGE)) for layer in LAYERS for path in (PACKAGE / layer).rglob("*.py")
)


def imports(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("module", MODULES)
def test_imports_point_down(module):
    layer = LAYERS.index(Path(module).parts[0])
    for library, *inside in imports(module):
        if library == "cobra_gpu" and inside and inside[0] in LAYERS:
            assert LAYERS.index(inside[0]) <= layer
        assert (
            LAYERS.index(ONLY_FROM.get(library, LAYERS[0]))
            <= layer
            <= LAYERS.index(ONLY_UP_TO.get(library, LAYERS[-1]))
        )
    if layer > LAYERS.index("matrices"):
        assert "issparse" not in (PACKAGE / module).read_text(encoding="utf-8")


def test_public_names():
    assert all(getattr(cg, name) for name in cg.__all__)
    assert set(cg.pp.__all__) == {"cobra", "corrected_pca", "normalize", "pseudo_cell_types", "scpls"}


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import cobra_gpu.cli", ["numpy", "anndata"]),
        ("import cobra_gpu as cg; cg.pp, cg.correct, cg.ScPLS", ["numba", "sklearn", "matplotlib", "cuml"]),
        (
            "import cobra_gpu as cg; cg.correct([[1], [2]], [0, 1], [0, 0])",
            ["cupy", "sklearn", "anndata", "dask"],
        ),
    ],
)
def test_nothing_heavy_loads_before_it_is_needed(statement, absent):
    program = f"import sys; {statement}; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
