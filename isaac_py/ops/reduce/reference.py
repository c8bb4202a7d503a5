"""The right answer to a reduction, and how far rounding may take a kernel from it."""

import math

import numpy as np

from isaac_py.core.dtypes import FLOATS, UNIT_ROUNDOFF, numpy_dtype, wide
from isaac_py.core.op import Expected
from isaac_py.ops.reduce.problem import CHOOSERS, result_dtype

_ROUNDINGS = 24  # no path through the trees and compensated sums is much longer


def expected_reduction(
    reduction: str, dtype: str, x: np.ndarray, axes: tuple[int, ...], ddof: int = 0
) -> Expected:
    """`dtype` is the one that the values count as. The axes are dropped from the result."""
    result = result_dtype(reduction, dtype)
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    x = np.moveaxis(x, sorted(axes), range(-len(axes), 0)).reshape(*rest, length)
    # A contiguous last axis is what makes NumPy sum pairwise.
    x = np.ascontiguousarray(x, np.float64 if dtype in FLOATS or result in FLOATS else None)
    with np.errstate(all="ignore"):
        if reduction == "norm":
            scale = np.abs(x).max(-1, initial=0, keepdims=True)
            scale = np.where(np.isfinite(scale) & (scale > 0), scale, 1)
            values = np.sqrt(np.square(x / scale).sum(-1)) * scale[..., 0]
        elif reduction in ("var", "std"):
            values = getattr(np, reduction)(x - x[..., :1], -1, ddof=ddof)
        else:
            values = getattr(np, reduction)(x, -1)
        values = np.asarray(values)
        if reduction in CHOOSERS or result not in FLOATS:
            return Expected(values)
        adds = reduction in ("sum", "mean")
        size = getattr(np, reduction)(np.abs(x), -1) if adds else np.abs(values)
        return within_rounding(values, size, result, length if reduction == "prod" else _ROUNDINGS)


def within_rounding(
    values: np.ndarray, size: np.ndarray, result: str, roundings: int = _ROUNDINGS
) -> Expected:
    """Exact `values`, reached by rounding numbers of up to this size so many times."""
    with np.errstate(all="ignore"):
        tolerance = roundings * UNIT_ROUNDOFF[wide(result)] * size
        smallest = 2.0**-14 if result == "float16" else np.finfo(wide(result)).tiny
        tolerance += 2 * UNIT_ROUNDOFF[result] * (np.abs(values) + smallest)
        rounded = values.astype(numpy_dtype(result)).astype(np.float64)
        return Expected(np.where(np.isinf(rounded), rounded, values), tolerance)
