"""The norms in NumPy's widest floats, with the error that each dtype may add."""

import math

import numpy as np

from isaac_py.core.dtypes import UNIT_ROUNDOFF, numpy_dtype, wide
from isaac_py.core.op import Expected

_ROUNDINGS = 24  # of the accumulator, on the way to one result
_SMALLEST_FLOAT16 = 2.0**-24


def _expected(dtype: str, values: np.ndarray, magnitude: np.ndarray) -> Expected:
    """`magnitude` is that of the terms that were added to give `values`."""
    tolerance = UNIT_ROUNDOFF[dtype] * np.abs(values) + _SMALLEST_FLOAT16 * (dtype == "float16")
    tolerance += _ROUNDINGS * UNIT_ROUNDOFF[wide(dtype)] * magnitude
    return Expected(values.astype(np.float64), tolerance.astype(np.float64))


def _wide(array: np.ndarray | None, dtype: str, default: float = 0.0) -> np.ndarray:
    widest = np.longdouble if dtype == "float64" else np.float64
    return np.asarray(default if array is None else array).astype(widest)


def _normalised(
    x: np.ndarray, axes: tuple[int, ...], eps: float, centred: bool
) -> tuple[np.ndarray, np.ndarray]:
    for _ in range(2 * centred):  # the second removes the first's rounding
        x = x - x.mean(axes, keepdims=True)
    scale = 1 / np.sqrt(np.square(x).mean(axes, keepdims=True) + eps)
    return x * scale, scale


@np.errstate(all="ignore")
def expected_forward(
    dtype: str,
    x: np.ndarray,
    weight: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    residual: np.ndarray | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    centred: bool = True,
) -> list[Expected]:
    """The result, then the sum if there is a residual."""
    if residual is not None:
        x = (x.astype(wide(dtype)) + residual.astype(wide(dtype))).astype(numpy_dtype(dtype))
    y, _ = _normalised(_wide(x, dtype), tuple(range(axis % x.ndim, x.ndim)), eps, centred)
    weight, bias = _wide(weight, dtype, 1.0), _wide(bias, dtype)
    result = _expected(dtype, y * weight + bias, (np.abs(y) + 1) * np.abs(weight) + np.abs(bias))
    return [result] if residual is None else [result, Expected(x.astype(np.float64))]


@np.errstate(all="ignore")
def expected_backward(
    dtype: str,
    grad: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray | None = None,
    grad_sum: np.ndarray | None = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    centred: bool = True,
) -> list[Expected]:
    """The gradients of x, the weight and, if centred, the bias."""
    outer, axes = tuple(range(axis % x.ndim)), tuple(range(axis % x.ndim, x.ndim))
    y, scale = _normalised(_wide(x, dtype), axes, eps, centred)
    grad, added = np.broadcast_to(_wide(grad, dtype), x.shape), _wide(grad_sum, dtype)
    g, reach = grad * _wide(weight, dtype, 1.0), np.abs(y) + 1

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(values.mean(axes, keepdims=True))

    dx = scale * (g - centred * mean(g) - y * mean(g * y)) + added
    terms = scale * (np.abs(g) + reach * mean(np.abs(g) * reach)) + np.abs(added)
    # Sums down the rows are partly sequential.
    down = np.abs(grad) * (1 + math.sqrt(math.prod(x.shape[:axis])) / 16)
    return [
        _expected(dtype, dx, terms),
        _expected(dtype, (grad * y).sum(outer), (down * reach).sum(outer)),
        _expected(dtype, grad.sum(outer), down.sum(outer)),
    ][: 2 + centred]
