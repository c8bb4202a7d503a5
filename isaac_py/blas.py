"""The BLAS routines, with BLAS's order of arguments, on arrays of any supported dtype and strides.

Those that update an array do so in place, and return it. Transpose a matrix by passing `a.T`.
"""

from typing import Any

from isaac_py.ops.elementwise.api import elementwise, prepare_elementwise
from isaac_py.ops.elementwise.operands import Named
from isaac_py.ops.gemm import api as products
from isaac_py.ops.reduce.api import dot, norm, transform_reduce
from isaac_py.runtime.dispatch import operation, request_of
from isaac_py.runtime.planner import Planner, Request

__all__ = ["asum", "axpy", "copy", "dot", "gemm", "gemv", "ger", "iamax", "nrm2", "scal"]

_elementwise, _gemm = request_of(elementwise), request_of(products.gemm)
_transform_reduce, _norm = request_of(transform_reduce), request_of(norm)


# With a float for alpha, which is usual, there is nothing to sort or convert.
_AXPY = _elementwise("alpha * x + y", alpha=1.0, x=..., y=...)[0]
_SCAL = _elementwise("alpha * x", alpha=1.0, x=...)[0]
_COPY = _elementwise("x", x=...)[0]
_ASUM, _IAMAX = (_transform_reduce("abs(x)", x=..., reduce=each)[0] for each in ("sum", "argmax"))


def _scalar(value: Any) -> Any:
    """Whatever its own precision, a scalar takes that of the arrays."""
    return float(value) if isinstance(value, float) else value


def _check_ranks(rank: int, **arrays: Any) -> None:
    for name, array in arrays.items():
        if getattr(array, "ndim", None) != rank:
            raise ValueError(
                f"{name} is not {rank}-dimensional; pass a {'vector' if rank == 1 else 'matrix'}"
            )


@operation
def axpy(alpha: float, x: Any, y: Any) -> Request:
    """`y = alpha * x + y`"""
    if type(alpha) is float:
        return _AXPY, (x, y), y, (alpha,)
    return _elementwise("alpha * x + y", alpha=_scalar(alpha), x=x, y=y, out=y)


@operation
def scal(alpha: float, x: Any) -> Request:
    """`x = alpha * x`"""
    if type(alpha) is float:
        return _SCAL, (x,), x, (alpha,)
    return _elementwise("alpha * x", alpha=_scalar(alpha), x=x, out=x)


@operation
def copy(x: Any, y: Any) -> Request:
    """`y = x`"""
    return _COPY, (x,), y, ()


@operation
def asum(x: Any) -> Request:
    """The sum of the magnitudes."""
    return _ASUM, (x,), None, ()


@operation
def nrm2(x: Any) -> Request:
    """The Euclidean norm."""
    return _norm(x)


@operation
def iamax(x: Any) -> Request:
    """The place of the first largest magnitude, counted from 0."""
    return _IAMAX, (x,), None, ()


@operation
def gemv(alpha: float, a: Any, x: Any, beta: float, y: Any) -> Request:
    """`y = alpha * a @ x + beta * y`. With `beta=0`, `y` is not read."""
    _check_ranks(2, a=a)
    _check_ranks(1, x=x, y=y)
    return _gemm(a, x, y, alpha=alpha, beta=beta, out=y)


def _prepare_ger(planner: Planner, named: Named) -> None:
    """Stands x up as a column, which a view of it would do again on every call."""
    x = planner.inputs[slot := named.arrays.index("x")]
    planner.inputs[slot] = x._replace(shape=(*x.shape, 1), strides=(*x.strides, 0))
    prepare_elementwise(planner, named)


@operation
def ger(alpha: float, x: Any, y: Any, a: Any) -> Request:
    """`a = alpha * outer(x, y) + a`"""
    _check_ranks(1, x=x, y=y)
    _check_ranks(2, a=a)
    operands = {"alpha": _scalar(alpha), "x": x, "y": y, "a": a}
    recipe, inputs, _, scalars = _elementwise("alpha * x * y + a", **operands)
    return recipe._replace(prepare=_prepare_ger), inputs, a, scalars


@operation
def gemm(alpha: float, a: Any, b: Any, beta: float, c: Any) -> Request:
    """`c = alpha * a @ b + beta * c`. With `beta=0`, `c` is not read."""
    return _gemm(a, b, c, alpha=alpha, beta=beta, out=c)
