"""Tests run on every device that works here: OpenCL always, and CUDA where there is a GPU."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Compiled kernels are shared between tests and runs; models and timings never are.
HOME = Path(os.environ.get("ISAAC_TEST_HOME") or Path(tempfile.gettempdir(), "isaac_py-tests"))
os.environ["ISAAC_HOME"] = str(HOME)
os.environ.pop("ISAAC_DEVICE", None)
# Or PoCL would compile each kernel a second time, at its first launch.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
# Or it would compile many a second time for its threadless device, which has a test of its own.
os.environ.setdefault("POCL_DEVICES", "pthread")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("ISAAC_TEST_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    from tests import support

    if "library" in metafunc.fixturenames:
        libraries = support.libraries()
        metafunc.parametrize("library", libraries, ids=[each.name for each in libraries])


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An ISAAC_HOME with no models or timings, and the shared cache."""
    from tests.support import forget_models

    (HOME / "cache").mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").symlink_to(HOME / "cache")
    monkeypatch.setenv("ISAAC_HOME", str(tmp_path))
    monkeypatch.setenv("ISAAC_DEVICE", "")  # the CLI sets it; this restores it
    forget_models()
    yield tmp_path
    forget_models()
