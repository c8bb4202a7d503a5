"""NVIDIA GPUs, through the driver API and NVRTC."""

from isaac_py.core.errors import DeviceError

try:
    from isaac_py.backends.cuda.compiler import build, toolchain
    from isaac_py.backends.cuda.driver import discover, open_device
except ImportError as error:
    raise DeviceError(
        "CUDA support is not installed; in the isaac_py checkout run pip install '.[cuda13]' "
        "(or '.[cuda12]' for drivers before 580)"
    ) from error

__all__ = ["build", "discover", "open_device", "toolchain"]
