"""CPUs and GPUs of any maker, through PyOpenCL."""

from isaac_py.backends.opencl.driver import build, open_device, toolchain
from isaac_py.backends.opencl.platforms import discover

__all__ = ["build", "discover", "open_device", "toolchain"]
