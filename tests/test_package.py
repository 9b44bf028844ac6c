"""The shape of the package: its layers, its public names, and what importing it costs."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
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
        assert library != "dask" or LAYERS[layer] in ("matrices", "files")


@pytest.mark.parametrize("module", MODULES)
def test_containers_and_devices_are_told_apart_only_in_the_lowest_layers(module):
    layer, source = Path(module).parts[0], (PACKAGE / module).read_text(encoding="utf-8")
    assert layer in ("backend", "matrices", "files") or "issparse" not in source
    tests_for_a_device = re.findall(
        r'(?<!arguments\.device )[!=]= "(?:cpu|cupy|cuda)"|"cupy" in|is (?:not )?cpu\(\)', source
    )
    assert layer == "backend" or not tests_for_a_device


@pytest.mark.parametrize("module", MODULES)
def test_private_modules_stay_in_their_package(module):
    for library, *inside in imports(module):
        for depth, name in enumerate(inside):
            if name.startswith("_") and not name.startswith("__"):
                assert (library, *inside[:depth]) == ("cobra_gpu", *Path(module).parent.parts)


@pytest.mark.parametrize("unit", ["module", "package"])
def test_imports_have_no_cycle(unit):
    """Imports inside functions and for type checkers count too."""

    def file_of(parts):
        candidates = (
            Path(*parts[:end], *last) for end in range(len(parts), 0, -1) for last in ([], ["__init__"])
        )
        return next(
            (file for each in candidates if (PACKAGE / (file := each.with_suffix(".py"))).is_file()), None
        )

    def name(file):
        return file if unit == "module" or file.parent == Path("methods") else file.parent

    graph = TopologicalSorter()
    for module in map(Path, MODULES):
        files = [file_of(inside) for library, *inside in imports(module) if library == "cobra_gpu"]
        graph.add(name(module), *{name(file) for file in files if file} - {name(module)})
    assert list(graph.static_order())  # raises, and names the cycle, if there is one


def test_public_names():
    assert all(getattr(cg, name) for name in cg.__all__)
    assert set(cg.pp.__all__) == {
        "cobra",
        "corrected_counts",
        "corrected_pca",
        "fit_reference",
        "map_query",
        "normalize",
        "pseudo_cell_types",
        "scpls",
    }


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
