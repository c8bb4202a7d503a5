"""Back ends compile, load, launch and time kernels. Each is imported on first use."""

import importlib
from typing import cast

from isaac_py.backends.base import Backend

BACKENDS = ("cuda", "opencl")


def backend(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"isaac_py.backends.{name}"))
