import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("flavor", ["cpu", "cu12", "cu13"])
def test_an_images_pins_meet_the_requirements(flavor):
    """If not, run docker/pin."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = (ROOT / "docker" / f"requirements-{flavor}.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line)
    for wanted in map(
        Requirement, project["dependencies"] + project["optional-dependencies"].get(flavor, [])
    ):
        assert pins[wanted.name] in wanted.specifier
