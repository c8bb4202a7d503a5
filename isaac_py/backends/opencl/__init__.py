"""CPUs and GPUs of any maker, through PyOpenCL."""

import sys

CALLER_USES_PYOPENCL = "pyopencl" in sys.modules  # asked before the next lines import it

from isaac_py.backends.opencl.driver import build, open_device, toolchain  # noqa: E402
from isaac_py.backends.opencl.platforms import discover  # noqa: E402

__all__ = ["build", "discover", "open_device", "toolchain"]
