"""isaac_py in PyTorch: operators with gradients, `accelerate` for whole models, binary layers."""

from isaac_py.torch.binary import BinaryConv2d, BinaryLinear, pack
from isaac_py.torch.functional import (
    layer_norm,
    linear,
    matmul,
    rms_norm,
    xnor_conv2d,
    xnor_matmul,
)
from isaac_py.torch.models import Report, accelerate, restore

__all__ = [
    "BinaryConv2d",
    "BinaryLinear",
    "Report",
    "accelerate",
    "layer_norm",
    "linear",
    "matmul",
    "pack",
    "restore",
    "rms_norm",
    "xnor_conv2d",
    "xnor_matmul",
]
