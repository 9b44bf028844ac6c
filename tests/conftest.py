from pathlib import Path

import anndata as ad
import pytest
from hypothesis import HealthCheck, settings

from tests import tiers

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(params=tiers.NAMES, scope="session")
def tier(request):
    """Each backend in turn, to be passed as ``device=``."""
    backend = tiers.backend(request.param)
    with backend.active():
        yield backend


@pytest.fixture(scope="session")
def real_path():
    """The path of a public data set by name. These are not part of the project, so the test skips without it."""

    def path(name):
        if not (file := REAL_DATA / f"{name}.h5ad").exists():
            pytest.skip(f"the public data set {name} is not at hand")
        return file

    return path


@pytest.fixture(scope="session")
def real_data(real_path):
    return lambda name: ad.read_h5ad(real_path(name))
