"""`layer_norm`, `rms_norm` and their gradients."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from isaac_py.core.dtypes import FLOATS, promote
from isaac_py.core.operand import Operand
from isaac_py.ops.convert import Slotted, convert, dense_scratch
from isaac_py.ops.layer_norm.base import add_gradients
from isaac_py.ops.layer_norm.op import OP
from isaac_py.ops.layer_norm.problem import MATRICES, as_norm, row_pitch
from isaac_py.runtime.dispatch import operation
from isaac_py.runtime.planner import Planner, Recipe, Request

_FORWARD, _BACKWARD = "x weight bias residual", "grad x weight grad_sum"
# The kernels' names for the arguments that they know by another.
_ROLES = {"residual": "addend", "grad_sum": "addend"}


class Options(NamedTuple):
    names: tuple[str, ...]
    centred: bool
    axis: int


def _inputs(planner: Planner, options: Options) -> tuple[dict[str, Slotted], int]:
    """The inputs by role, broadcast to their full shapes, and the number of normalised axes."""
    shape = planner.inputs[options.names.index("x")].shape
    if not -len(shape) <= options.axis < len(shape):
        fix = f"choose from {-len(shape)} to {len(shape) - 1}" if shape else "give x an axis"
        raise ValueError(f"axis {options.axis} is out of bounds for x of shape {shape}; {fix}")
    arrays = {}
    for slot, (name, operand) in enumerate(zip(options.names, planner.inputs, strict=True)):
        role = _ROLES.get(name, name)
        full = shape if role in MATRICES else shape[options.axis :]
        if operand.shape != full:
            operand = operand._replace(shape=full, strides=operand.broadcast_strides(full, name))
        arrays[role] = slot, operand
    return arrays, len(shape[options.axis :])


def _prepare(planner: Planner, options: Options) -> None:
    device, schedule = planner.device, planner.schedule
    arrays, axes = _inputs(planner, options)
    shape = arrays["x"][1].shape
    dtype = promote(*[operand.dtype for operand in planner.inputs])
    dtype = dtype if dtype in FLOATS else "float64"
    planner.in_place = tuple(slot for role, (slot, _) in arrays.items() if role in MATRICES)
    target = arrays["out"] = planner.result(dtype, shape)
    if "grad" in arrays:
        for role in ("dweight", "dbias")[: 1 + options.centred]:
            arrays[role] = planner.result(dtype, shape[-axes:])
    elif "addend" in arrays:
        arrays["sum"] = planner.result(dtype, shape)
    if 0 in shape:
        if "grad" in arrays and 0 not in shape[-axes:]:
            add_gradients(as_norm(arrays, {}, axes, options.centred), 0, 0, device, schedule)
        return

    pitches = {}
    for role, array in arrays.items():
        operand: Operand = array[1]
        pitch = row_pitch(operand, axes)
        if pitch is None or operand.dtype != dtype:
            arrays[role] = dense_scratch(dtype, operand.shape, schedule)
            if role != "out":
                convert(array, arrays[role], device, schedule)
        else:
            pitches[role] = pitch
    planner.solve(OP, as_norm(arrays, pitches, axes, options.centred))
    if arrays["out"] is not target:
        convert(arrays["out"], target, device, schedule)


@lru_cache(maxsize=1024, typed=True)
def _recipe(
    names: str, centred: bool, axis: int, *absent: bool
) -> tuple[Recipe, Callable[[tuple[Any, ...]], tuple[Any, ...]]]:
    """Also a function that picks the arrays that are present. The first always is."""
    kept = [i for i, missing in enumerate((False, *absent)) if not missing]
    present = tuple(names.split()[i] for i in kept)
    recipe = Recipe(_prepare, present, Options(present, centred, operator.index(axis)))
    return recipe, operator.itemgetter(*kept) if kept[1:] else operator.itemgetter(slice(1))


def _request(
    names: str, arrays: tuple[Any, ...], centred: bool, axis: int, eps: float, out: Any
) -> Request:
    _, second, third, fourth = arrays
    no_weight = second is None and names is _FORWARD
    try:
        recipe, present = _recipe(names, centred, axis, no_weight, third is None, fourth is None)
    except TypeError:
        raise TypeError(f"axis is {axis!r}; give one integer, the first to normalise") from None
    if type(eps) is not float:
        try:
            eps = float(+eps)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"eps is {eps!r}; give a real number") from None
    if not 0.0 <= eps < math.inf:
        raise ValueError(f"eps is {eps}; give a finite number that is not negative")
    return recipe, present(arrays), out, (eps,)


@operation
def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    residual: Any = None,
    out: Any = None,
) -> Request:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over `axis` and every axis after it.

    With `residual` it normalises `x + residual`, and returns that sum as a second result.
    """
    return _request(_FORWARD, (x, weight, bias, residual), True, axis, eps, out)


@operation
def rms_norm(
    x: Any,
    weight: Any = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    residual: Any = None,
    out: Any = None,
) -> Request:
    """`x / sqrt(mean(x**2) + eps) * weight`, over `axis` and every axis after it.

    With `residual` it normalises `x + residual`, and returns that sum as a second result.
    """
    return _request(_FORWARD, (x, weight, None, residual), False, axis, eps, out)


@operation
def layer_norm_backward(
    grad: Any,
    x: Any,
    weight: Any = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    grad_sum: Any = None,
    out: Any = None,
) -> Request:
    """The gradients of `x`, `weight` and `bias`, given `grad`, that of `layer_norm`'s result.

    After a call with `residual`, pass the sum that it returned as `x` and the sum's gradient as
    `grad_sum`; the first result is then the gradient of both `x` and `residual`.
    """
    return _request(_BACKWARD, (grad, x, weight, grad_sum), True, axis, eps, out)


@operation
def rms_norm_backward(
    grad: Any,
    x: Any,
    weight: Any = None,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    grad_sum: Any = None,
    out: Any = None,
) -> Request:
    """The gradients of `x` and `weight`, given `grad`, that of `rms_norm`'s result.

    `grad_sum` is as in `layer_norm_backward`.
    """
    return _request(_BACKWARD, (grad, x, weight, grad_sum), False, axis, eps, out)
