"""Shape-aware GPU and CPU kernels: measured once per device, predicted on every call."""

from isaac_py.core.errors import DeviceError, IsaacWarning
from isaac_py.ops.gemm.api import gemm, matmul
from isaac_py.runtime.explain import explain
from isaac_py.runtime.plan import plan

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "IsaacWarning",
    "explain",
    "gemm",
    "matmul",
    "plan",
]
