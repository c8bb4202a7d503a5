"""Shape-aware GPU and CPU kernels: measured once per device, predicted on every call."""

import importlib
import os
from typing import TYPE_CHECKING

from isaac_py.core.errors import DeviceError, IsaacWarning

if TYPE_CHECKING:
    from isaac_py import blas
    from isaac_py.ops.elementwise.api import elementwise
    from isaac_py.ops.gemm.api import gemm, matmul
    from isaac_py.ops.layer_norm.api import (
        layer_norm,
        layer_norm_backward,
        rms_norm,
        rms_norm_backward,
    )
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
    from isaac_py.tuning.record import record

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

# A program pays for importing only the ops that it uses.
_NAMES_BY_MODULE = {
    "ops.elementwise.api": "elementwise",
    "ops.gemm.api": "gemm matmul",
    "ops.layer_norm.api": "layer_norm layer_norm_backward rms_norm rms_norm_backward",
    "ops.reduce.api": "argmax argmin dot max mean min norm prod std sum transform_reduce var",
    "ops.xnor.api": "xnor_conv2d xnor_matmul",
    "ops.xnor.signs": "PackedSigns pack_signs",
    "runtime.explain": "explain",
    "runtime.plan": "plan",
    "tuning.record": "record",
}


def __getattr__(name: str) -> object:
    if name == "blas":
        return importlib.import_module("isaac_py.blas")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"isaac_py.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'isaac_py' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


if os.environ.get("ISAAC_RECORD"):
    importlib.import_module("isaac_py.tuning.record").record_if_asked()
