from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import tiers
from tests.tiers import software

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


def pytest_addoption(parser):
    parser.addoption("--software-driver", action="store_true", help="run the gpu tier's CuPy without a GPU")


def pytest_configure(config):
    if config.getoption("--software-driver"):
        software.install()


def pytest_collection_modifyitems(config, items):
    """Leave out the tests that this run has no device for, unless ``-m gpu`` asks for them."""
    from cobra_gpu.backend.choice import why_no_gpu

    absent = set() if software.is_installed() else {"software_driver"}
    if absent and config.getoption("-m") != "gpu" and why_no_gpu():
        absent.add("gpu")
    left_out = {item for item in items if absent & {marker.name for marker in item.iter_markers()}}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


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
    import anndata as ad  # it imports CuPy, which must wait for the software driver

    return lambda name: ad.read_h5ad(real_path(name))
