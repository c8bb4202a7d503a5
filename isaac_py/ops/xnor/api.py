"""`xnor_matmul` and `xnor_conv2d`."""

import math
import operator
from collections.abc import Iterable
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np

from isaac_py.core.operand import Shape, collapse
from isaac_py.ops import find_op
from isaac_py.ops.convert import convert, dense_scratch
from isaac_py.ops.xnor.packing import pack, whole_thresholds, words_shape
from isaac_py.ops.xnor.problem import MAX_SIGNS, Output, Pair, Threshold, Window, Xnor, words_for
from isaac_py.ops.xnor.signs import (
    PackedSigns,
    Packing,
    check_signed,
    dtype_name,
    packed_result,
)
from isaac_py.runtime.dispatch import operation
from isaac_py.runtime.planner import Planner, Recipe, Request

_RESULT_DTYPES = ("int32", "int16")
# The longest sums that are exact in the dtypes that cannot hold them all.
_MAX_SIGNS_IN = {"int8": 2**7 - 1, "int16": 2**15 - 1}
_MAX_SIGNS_IN |= {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}
_MAX_EXTENT = 2**29  # of a padded image, whose coordinates kernels hold in 32 bits


class Options(NamedTuple):
    packings: tuple[Packing | None, Packing | None]  # None where an operand is not yet packed
    kind: str  # of the result: "int32", "int16" or "packed"
    threshold: int  # serves where there is no array of them
    sliding: tuple[Pair, ...]  # a convolution's stride, padding and dilation


def _shape(planner: Planner, options: Options, slot: int, name: str) -> Shape:
    operand, packing = planner.inputs[slot], options.packings[slot]
    if packing:
        return packing.checked_shape(operand, name)
    check_signed(operand, name)
    return operand.shape


def _check_axis(packing: Packing | None, axis: int, name: str) -> None:
    if packing and packing.axis != axis:
        raise ValueError(
            f"{name} is packed along axis {packing.axis}, but the sum runs along its axis {axis}; "
            f"use pack_signs({name}, axis={axis})"
        )


def _check_depth(signs: int, dtype: str, name: str = "dtype") -> None:
    if signs > MAX_SIGNS:
        raise ValueError(f"a sum of {signs} signs may not fit in int32; split it into parts")
    if signs > _MAX_SIGNS_IN.get(dtype, MAX_SIGNS):
        raise ValueError(f"{name} is {dtype}, which may not hold a sum of {signs} signs; use int32")


def _words(planner: Planner, options: Options, slot: int, axis: int) -> int:
    """The slot of an operand's words, which are packed into scratch memory if need be."""
    if options.packings[slot]:
        return slot
    operand = planner.inputs[slot]
    target, _ = dense_scratch("int32", words_shape(operand.shape, axis), planner.schedule)
    pack((slot, operand), axis, target, planner.device, planner.schedule)
    return target


def _threshold(planner: Planner, options: Options, result: Shape, axis: int) -> Threshold:
    """A vector runs along `axis` of the result. Other arrays line up with it as in NumPy."""
    if len(planner.inputs) < 3:
        return Threshold(constant=options.threshold)
    values, columns = planner.inputs[2], result[axis]
    lined_up = tuple(columns if each == axis else 1 for each in range(len(result)))
    if len(values.shape) < 2:
        lined_up, axis = (columns,), 0
    stride = values.broadcast_strides(lined_up, "threshold")[axis]
    if values.dtype == "int32" or not columns:
        return Threshold(2, stride)
    slot = whole_thresholds(2, values.dtype, columns, stride, planner.device, planner.schedule)
    return Threshold(slot, 1)


def _prepare_matmul(planner: Planner, options: Options) -> None:
    a, b = _shape(planner, options, 0, "a"), _shape(planner, options, 1, "b")
    if not a or len(b) not in (1, 2):
        raise ValueError(f"a has shape {a} and b {b}; give a (..., K), and b (K, N) or (K,)")
    if a[-1] != b[0]:
        raise ValueError(
            f"a {a} has {a[-1]} columns but b {b} has {b[0]} rows; transpose or repack one so "
            "that they agree"
        )
    _check_axis(options.packings[0], len(a) - 1, "a")
    _check_axis(options.packings[1], 0, "b")
    _check_depth(b[0], options.kind)
    shape, m, n = a[:-1] + b[1:], math.prod(a[:-1]), math.prod(b[1:])
    target = written = None
    if options.kind == "packed":
        if len(b) == 1:
            raise ValueError("a threshold needs columns to pack; give b the shape (K, 1)")
        out = Output(packed_result(planner, shape, len(shape) - 1), "packed", words_for(n))
    else:
        target = written = planner.result(options.kind, shape)
        _check_depth(b[0], target[1].dtype, "out")
        rows, (steps,) = collapse(a[:-1], [target[1].strides[: len(a) - 1]])
        if len(rows) > 1 or target[1].dtype != options.kind:
            written, steps = dense_scratch(options.kind, shape, planner.schedule), (n,)
        slot, operand = written
        col = operand.strides[-1] if n > 1 else 1
        out = Output(slot, options.kind, steps[0] if steps else 0, col, 0, operand.misalignment)
    threshold = _threshold(planner, options, shape, len(shape) - 1)
    if m * n:
        from isaac_py.ops.xnor.fused import FUSED_OP, fusable  # families load on first use

        values = None if options.packings[0] else fusable(planner.inputs[0], n, planner.device)
        a_slot = 0 if values else _words(planner, options, 0, len(a) - 1)
        slots = a_slot, _words(planner, options, 1, 0)
        problem = Xnor(m, n, b[0], *slots, out, threshold, None, values)
        planner.solve(FUSED_OP if values else find_op("xnor"), problem)
        if written and target and written is not target:
            convert(written, target, planner.device, planner.schedule)


def _prepare_conv(planner: Planner, options: Options) -> None:
    x, w = _shape(planner, options, 0, "x"), _shape(planner, options, 1, "w")
    if len(x) != 4 or len(w) != 4 or 0 in w[2:]:
        raise ValueError(f"x has shape {x} and w {w}; give x (N, C, H, W) and w (O, C, R, S)")
    if x[1] != w[1]:
        raise ValueError(f"x {x} has {x[1]} channels but w {w} has {w[1]}; make them agree")
    _check_axis(options.packings[0], 1, "x")
    _check_axis(options.packings[1], 1, "w")
    _check_depth(math.prod(w[1:]), options.kind)
    window = Window((x[2], x[3]), (w[2], w[3]), *options.sliding)
    if min(*window.stride, *window.dilation) < 1 or min(window.padding) < 0:
        raise ValueError("stride and dilation must be at least 1, and padding at least 0")
    if max(map(max, window)) > _MAX_EXTENT:
        raise ValueError(f"image sizes, stride, padding and dilation must not pass {_MAX_EXTENT}")
    if min(window.positions) < 1:
        raise ValueError(f"w {w}, once dilated, is larger than the images of x {x}; add padding")
    shape, pixels, n = (x[0], w[0], *window.positions), math.prod(window.positions), w[0]
    if options.kind == "packed":
        out = Output(packed_result(planner, shape, 1), "packed", words_for(n))
    else:
        out = Output(planner.result("int32", shape)[0], "int32", 1, pixels, n * pixels)
    threshold = _threshold(planner, options, shape, 1)
    if x[0] * n:
        slots = _words(planner, options, 0, 1), _words(planner, options, 1, 1)
        planner.solve(find_op("xnor"), Xnor(x[0] * pixels, n, x[1], *slots, out, threshold, window))


@lru_cache(maxsize=1024)
def _recipe(prepare: Any, names: tuple[str, ...], *options: Any) -> Recipe:
    return Recipe(prepare, names, Options(*options))


def _request(
    prepare: Any, names: tuple[str, ...], a: Any, b: Any, threshold: Any, kind: str, sliding: Any
) -> tuple[Recipe, tuple[Any, ...]]:
    a_packing = b_packing = None
    if isinstance(a, PackedSigns):
        a, a_packing = a.words, a.packing
    if isinstance(b, PackedSigns):
        b, b_packing = b.words, b.packing
    inputs, constant = (a, b), 0
    if threshold is not None:
        kind = "packed"
        if type(threshold) is type(a) or not isinstance(threshold, Real):
            inputs, names = (a, b, threshold), (*names, "threshold")  # type: ignore[assignment]
        else:
            value, limit = cast(float, threshold), MAX_SIGNS + 1
            constant = math.ceil(max(value, -limit)) if value < limit else limit
    return _recipe(prepare, names, (a_packing, b_packing), kind, constant, sliding), inputs


@operation
def xnor_matmul(
    a: Any, b: Any, *, threshold: Any = None, dtype: Any = "int32", out: Any = None
) -> Request:
    """The exact product of the signs of `a` (..., K) and `b` (K, N), as int32 or int16.

    Each may be `PackedSigns` along K, or an array. With `threshold`, a number or one for each
    column, the result is `PackedSigns` that are +1 where `product >= threshold`.
    """
    if dtype != "int32" and (dtype := dtype_name(dtype)) not in _RESULT_DTYPES:
        raise TypeError(f"dtype is {dtype}; use int32, or int16 where K is below 32768")
    if out is not None:
        if isinstance(out, PackedSigns) != (threshold is not None):
            raise TypeError("out must be PackedSigns with a threshold, and an array without one")
        if threshold is not None:
            if out.packing != (out.words.ndim - 1, *np.shape(b)[-1:]):
                raise ValueError(f"out is {out}; give it the result's shape, packed along axis -1")
            out = out.words
    return *_request(_prepare_matmul, ("a", "b"), a, b, threshold, dtype, ()), out, ()


def _pair(value: Any, name: str) -> Pair:
    if type(value) is int:
        return value, value
    try:
        down, across = map(operator.index, value if isinstance(value, Iterable) else (value, value))
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {value!r}; give a whole number, or a pair of them") from None
    return down, across


@operation
def xnor_conv2d(
    x: Any, w: Any, *, stride: Any = 1, padding: Any = 0, dilation: Any = 1, threshold: Any = None
) -> Request:
    """The exact cross-correlation of the signs of `x` (N, C, H, W) and `w` (O, C, R, S), as int32.

    Each may be `PackedSigns` along axis 1, or an array. Padding contributes 0. With `threshold`,
    a number or one for each filter, the result is `PackedSigns` of `result >= threshold`.
    """
    sliding = _pair(stride, "stride"), _pair(padding, "padding"), _pair(dilation, "dilation")
    return *_request(_prepare_conv, ("x", "w"), x, w, threshold, "int32", sliding), None, ()
