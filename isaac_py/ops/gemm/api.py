"""`matmul` and `gemm`."""

from functools import cache
from typing import Any, NamedTuple

from isaac_py.core.dtypes import FLOATS, promote
from isaac_py.core.operand import Operand
from isaac_py.ops.convert import Slotted, convert, converted, dense_scratch
from isaac_py.ops.gemm.op import OP
from isaac_py.ops.gemm.problem import ACTIVATIONS, result_dtype
from isaac_py.ops.gemm.shapes import as_gemm, result_shape, with_axis
from isaac_py.runtime.dispatch import operation
from isaac_py.runtime.planner import Planner, Recipe, Request

# Scalars reach int8 kernels as float32, which holds every integer up to here.
_MAX_INTEGER_SCALAR = 1 << 24


class Options(NamedTuple):
    has_c: bool = False
    reads_c: bool = False
    activation: str | None = None
    whole_scalars: bool = True


def _compute_dtype(inputs: list[Operand], options: Options) -> str:
    dtype = promote(*[operand.dtype for operand in inputs])
    if dtype in FLOATS:
        return dtype
    if promote(inputs[0].dtype, inputs[1].dtype) != "int8" or promote(dtype, "int32") != "int32":
        found = " and ".join(dict.fromkeys(operand.dtype for operand in inputs))
        raise TypeError(f"there is no product of {found}; convert to a float type or to int8")
    if not options.whole_scalars or options.activation not in (None, "relu"):
        raise TypeError(
            "int8 products take whole alpha and beta up to 2**24 and no activation but relu; "
            "convert a and b to a float type"
        )
    return "int8"


def _prepare(planner: Planner, options: Options) -> None:
    inputs, device, schedule = planner.inputs, planner.device, planner.schedule
    shape = result_shape(inputs[0].shape, inputs[1].shape)
    dtype = _compute_dtype(inputs, options)
    out_dtype = result_dtype(dtype)
    target = planner.result(out_dtype, shape)
    added: list[Slotted] = []
    for slot, operand in enumerate(inputs[2:], 2):
        is_c = options.has_c and slot == 2
        strides = operand.broadcast_strides(shape, "c" if is_c else "bias")
        if options.reads_c or not is_c:
            added.append((slot, operand._replace(shape=shape, strides=strides)))
    if 0 in shape:
        return
    planner.in_place = (2,) * options.has_c
    a = converted((0, inputs[0]), dtype, device, schedule)
    b = converted((1, inputs[1]), dtype, device, schedule)
    out = target if target[1].dtype == out_dtype else dense_scratch(out_dtype, shape, schedule)
    arrays = [a, b, out, *[converted(each, out_dtype, device, schedule) for each in added]]
    for vector, position in ((1, -1), (0, -2)):
        if len(inputs[vector].shape) == 1:
            for i in (vector, *range(2, len(arrays))):
                arrays[i] = arrays[i][0], with_axis(arrays[i][1], position)
    written = arrays[2]
    problem = as_gemm(arrays, options.reads_c, options.activation)
    if problem is None:
        # Dense copies have one batch axis, however many the originals had.
        batch = written[1].shape[:-2]
        copies = [dense_scratch(x.dtype, batch + x.shape[-2:], schedule) for _, x in arrays]
        for i in (0, 1, *range(3, len(arrays))):
            convert(arrays[i], copies[i], device, schedule)
        problem = as_gemm(copies, options.reads_c, options.activation)
        assert problem is not None
        planner.solve(OP, problem)
        convert(copies[2], written, device, schedule)
    else:
        planner.solve(OP, problem)
    if out is not target:
        convert(out, target, device, schedule)


@cache
def _recipe(has_bias: bool, *settings: Any) -> Recipe:
    options = Options(*settings)
    return Recipe(_prepare, ("a", "b") + ("c",) * options.has_c + ("bias",) * has_bias, options)


_MATMUL = _recipe(False)


@operation
def matmul(a: Any, b: Any, *, out: Any = None) -> Request:
    """`a @ b`, by NumPy's rules for vectors, batches and broadcasting. int8 gives int32."""
    return _MATMUL, (a, b), out, (1.0, 0.0)


@operation
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
) -> Request:
    """`activation(alpha * a @ b + beta * c + bias)`, rounded once.

    `c` and `bias` broadcast to the product's shape and are not changed; pass `out=c` to update
    in place. With `beta=0`, `c` is not read. Activations: relu, gelu, gelu_tanh and silu.
    """
    try:
        alpha, beta = float(+alpha), float(+beta)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            f"alpha and beta must be real numbers, not {alpha!r} and {beta!r}"
        ) from None
    if activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation {activation!r}; choose from {ACTIVATIONS}")
    if beta and c is None:
        raise ValueError(f"beta is {beta} but there is no c to scale; pass c, or leave beta at 0")
    whole = alpha % 1 == 0 == beta % 1 and abs(alpha) <= _MAX_INTEGER_SCALAR >= abs(beta)
    inputs = (a, b) if c is None else (a, b, c)
    recipe = _recipe(bias is not None, c is not None, beta != 0, activation, whole)
    return recipe, inputs if bias is None else (*inputs, bias), out, (alpha, beta)
