"""Shape-aware GPU and CPU kernels: measured once per device, predicted on every call."""

from isaac_py import blas
from isaac_py.core.errors import DeviceError, IsaacWarning
from isaac_py.ops.elementwise.api import elementwise
from isaac_py.ops.gemm.api import gemm, matmul
from isaac_py.ops.layer_norm.api import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from isaac_py.ops.reduce.api import (
    argmax,
    argmin,
    dot,
    max,
    mean,
    min,
    norm,
    prod,
    std,
    sum,
    transform_reduce,
    var,
)
from isaac_py.ops.xnor.api import xnor_conv2d, xnor_matmul
from isaac_py.ops.xnor.signs import PackedSigns, pack_signs
from isaac_py.runtime.explain import explain
from isaac_py.runtime.plan import plan
from isaac_py.tuning.record import record, record_if_asked

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "IsaacWarning",
    "PackedSigns",
    "argmax",
    "argmin",
    "blas",
    "dot",
    "elementwise",
    "explain",
    "gemm",
    "layer_norm",
    "layer_norm_backward",
    "matmul",
    "max",
    "mean",
    "min",
    "norm",
    "pack_signs",
    "plan",
    "prod",
    "record",
    "rms_norm",
    "rms_norm_backward",
    "std",
    "sum",
    "transform_reduce",
    "var",
    "xnor_conv2d",
    "xnor_matmul",
]

record_if_asked()
