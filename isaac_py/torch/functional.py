"""Functions like those of `torch.nn.functional`."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.utils import _pair

from isaac_py.torch import direct, operators, xnor

Pair = int | Sequence[int]

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`torch.matmul`."""
    return operators.matmul(a, b)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, activation: str | None = None
) -> Tensor:
    """`activation(x @ weight.T + bias)`. Activations: relu, gelu, gelu_tanh and silu."""
    if activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation {activation!r}; choose from {tuple(ACTIVATIONS)}")
    if direct.inferring(x, weight, bias):
        return direct.linear(x, weight, bias, activation)
    return ACTIVATIONS[activation](operators.linear(x, weight, bias))


def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.layer_norm`."""
    return operators.layer_norm(x, normalized_shape, weight, bias, eps)


def rms_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`torch.nn.functional.rms_norm`. `eps` defaults to that of the type it is computed in."""
    if eps is None:
        eps = 2.0**-52 if x.dtype == torch.float64 else 2.0**-23
    return operators.rms_norm(x, normalized_shape, weight, eps)


def xnor_matmul(a: Tensor, b: Tensor) -> Tensor:
    """The product of the signs of `a` (..., K) and `b` (K, N), in the dtype of `a`.

    Gradients pass straight through each sign where its argument lies in [-1, 1].
    """
    return xnor.matmul(a, b)


def xnor_conv2d(
    x: Tensor, w: Tensor, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1
) -> Tensor:
    """As `xnor_matmul`, for images `x` (N, C, H, W) and filters `w` (O, C, R, S)."""
    return xnor.conv2d(x, w, _pair(stride), _pair(padding), _pair(dilation))
