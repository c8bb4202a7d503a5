"""Shape-aware GPU and CPU kernels: measured once per device, predicted on every call."""

from isaac_py.core.errors import DeviceError, IsaacWarning
from isaac_py.ops.gemm.api import gemm, matmul
from isaac_py.ops.xnor.api import xnor_conv2d, xnor_matmul
from isaac_py.ops.xnor.signs import PackedSigns, pack_signs
from isaac_py.runtime.explain import explain
from isaac_py.runtime.plan import plan

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "IsaacWarning",
    "PackedSigns",
    "explain",
    "gemm",
    "matmul",
    "pack_signs",
    "plan",
    "xnor_conv2d",
    "xnor_matmul",
]
