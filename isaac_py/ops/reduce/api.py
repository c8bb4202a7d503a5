"""`sum` and its kin, `dot` and `transform_reduce`."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from isaac_py.core.dtypes import promote
from isaac_py.core.operand import Shape
from isaac_py.ops import find_op
from isaac_py.ops.elementwise.formula import Formula
from isaac_py.ops.elementwise.operands import Named, Splitter, name_operands
from isaac_py.ops.reduce.base import combine
from isaac_py.ops.reduce.problem import CHOOSERS, REDUCTIONS, as_reduction, kept_dtype, result_dtype
from isaac_py.runtime.dispatch import operation
from isaac_py.runtime.planner import Planner, Recipe, Request

Axis = int | tuple[int, ...] | None


class Options(NamedTuple):
    named: Named
    reduction: str
    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    ddof: int = 0


def _axes(axis: tuple[int, ...] | None, shape: Shape) -> list[int]:
    from numpy.exceptions import AxisError

    rank = len(shape)
    if axis is None:
        return list(range(rank))
    for each in axis:
        if not -rank <= each < rank:
            raise AxisError(f"axis {each} is out of bounds for shape {shape}; pass one that it has")
    axes = sorted({each % rank for each in axis})
    if len(axes) < len(axis):
        raise ValueError(f"axis {axis} names an axis twice; name each once")
    return axes


def _reduce(planner: Planner, options: Options, formula: Formula, dtype: str) -> None:
    named, reduction, axis, keepdims, ddof = options
    shape = named.shape(planner.inputs)
    axes = _axes(axis, shape)
    if kept_dtype(reduction, formula.dtype) == "float64" and not planner.device.has_float64:
        raise TypeError(
            f"this device has no float64 for a {reduction} of {formula.dtype}; convert to float32"
        )
    empty = not math.prod([shape[each] for each in axes])
    if empty and reduction in CHOOSERS:
        raise ValueError(
            f"{reduction} of an empty axis of shape {shape} has no value; pass some elements"
        )
    kept = [1 if i in axes else size for i, size in enumerate(shape) if keepdims or i not in axes]
    slot, out = planner.result(dtype, tuple(kept))
    if 0 in kept:
        return
    problem = as_reduction(reduction, formula, planner.inputs, shape, axes, out, ddof)
    if empty:
        combine(problem, slot, 0, planner.device, planner.schedule)
    else:
        planner.solve(find_op("reduce"), problem)


def prepare_reduction(planner: Planner, options: Options) -> None:
    formula = options.named.formula(planner)
    _reduce(planner, options, formula, result_dtype(options.reduction, formula.dtype))


def _recipe(named: Named, reduction: str, axis: Any, keepdims: bool, ddof: Any) -> Recipe:
    if reduction not in REDUCTIONS:
        raise ValueError(f"unknown reduce {reduction!r}; choose from {', '.join(REDUCTIONS)}")
    if ddof and reduction not in ("var", "std"):
        raise ValueError(f"ddof means nothing to {reduction}; leave it at 0")
    try:
        if axis is not None:
            axis = tuple(map(operator.index, axis if isinstance(axis, tuple) else (axis,)))
    except TypeError:
        raise TypeError(f"axis is {axis!r}; pass an integer, a tuple of them or None") from None
    if not hasattr(ddof, "__index__") or abs(ddof) >= 2**62:
        raise TypeError(f"ddof is {ddof!r}; pass an integer such as 0 or 1")
    options = Options(named, reduction, axis, bool(keepdims), int(ddof))
    return Recipe(prepare_reduction, named.arrays, options)


_X = Named("x", ("x",))


@lru_cache(maxsize=1024, typed=True)
def _remembered_recipe(*settings: Any) -> Recipe:
    return _recipe(_X, *settings)


def _plain_recipe(*settings: Any) -> Recipe:
    try:
        return _remembered_recipe(*settings)
    except TypeError:  # it may be only that a setting has no hash
        return _recipe(_X, *settings)


def _public(function: Callable[..., Request], name: str, summary: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}\n\n`axis` is one axis, a tuple of them, or None for all."
    return operation(function)


def _reduction(name: str, summary: str) -> Callable[..., Any]:
    whole = _plain_recipe(name, None, False, 0)

    def function(x: Any, axis: Axis = None, *, keepdims: bool = False, out: Any = None) -> Request:
        if axis is None and keepdims is False:
            return whole, (x,), out, ()
        return _plain_recipe(name, axis, keepdims, 0), (x,), out, ()

    return _public(function, name, summary)


def _spread(name: str, summary: str) -> Callable[..., Any]:
    def function(
        x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False, out: Any = None
    ) -> Request:
        return _plain_recipe(name, axis, keepdims, ddof), (x,), out, ()

    return _public(function, name, summary)


sum = _reduction("sum", "The sum, as accurate as a pairwise one. Integers give 64 bits.")
prod = _reduction("prod", "The product. Integers give 64 bits.")
mean = _reduction("mean", "The mean. Integers give float64.")
max = _reduction("max", "The largest element, or NaN if there is one.")
min = _reduction("min", "The smallest element, or NaN if there is one.")
argmax = _reduction("argmax", "The place of the first NaN, or else of the first largest element.")
argmin = _reduction("argmin", "The place of the first NaN, or else of the first smallest element.")
norm = _reduction("norm", "The Euclidean norm, with no overflow or underflow on the way.")
var = _spread("var", "The squares around the mean, summed and divided by their number less `ddof`.")
std = _spread("std", "The square root of `var`.")


def _prepare_dot(planner: Planner, named: Named) -> None:
    x, y = planner.inputs
    if len(x.shape) != 1 or x.shape != y.shape:
        raise ValueError(
            f"x has shape {x.shape} and y {y.shape}; pass two vectors of one length, or use matmul"
        )
    widened = promote(x.dtype, y.dtype) == "int8"
    formula = named.formula(planner, ("int32", "int32") if widened else ())
    logical = formula.dtype == "bool" and x.shape != (0,)
    _reduce(planner, Options(named, "max" if logical else "sum"), formula, formula.dtype)


_DOT = Recipe(_prepare_dot, ("x", "y"), Named("x * y", ("x", "y")))


@operation
def dot(x: Any, y: Any, *, out: Any = None) -> Request:
    """The inner product of two vectors. int8 gives int32."""
    return _DOT, (x, y), out, ()


@lru_cache(maxsize=1024, typed=True)
def _transform_recipe(
    text: str, names: tuple[str, ...], kinds: tuple[type, ...], *settings: Any
) -> tuple[Recipe, Splitter]:
    named, split = name_operands(text, names, kinds)
    return _recipe(named, *settings), split


@operation
def transform_reduce(
    expression: str,
    /,
    *,
    reduce: str = "sum",
    axis: Axis = None,
    ddof: int = 0,
    keepdims: bool = False,
    out: Any = None,
    **operands: Any,
) -> Request:
    """Reduce `expression`, such as "abs(a - b)", with no array in between.

    The expression and its operands are as for `elementwise`. `reduce` names any of sum, prod,
    mean, var, std, max, min, argmax, argmin and norm.
    """
    kinds = tuple(map(type, operands.values()))
    settings = expression, tuple(operands), kinds, reduce, axis, keepdims, ddof
    try:
        recipe, split = _transform_recipe(*settings)
    except TypeError:  # it may be only that a setting has no hash
        recipe, split = _transform_recipe.__wrapped__(*settings)
    arrays, scalars = split(operands)
    return recipe, arrays, out, scalars
