"""CLBlast's GEMM on PyOpenCL arrays, as a peer, through its C interface."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_size_t, c_void_p
from functools import cache
from typing import Any

from isaac_py.core.errors import DeviceError
from isaac_py.core.op import Case
from isaac_py.core.operand import Operand

# From clblast_c.h.
_ROW_MAJOR, _AS_STORED, _TRANSPOSED = 101, 111, 112
_PRECISIONS = {"float32": ("S", c_float), "float64": ("D", c_double)}


@cache
def library() -> Any:
    """None where it is not installed."""
    try:
        return ctypes.CDLL("libclblast.so.1")
    except OSError:
        return None


def _layout(operand: Operand) -> tuple[int, list[c_size_t]]:
    """Whether a dense operand is transposed; its offset, its pitch and any batch stride."""
    *batch, rows, cols = operand.shape
    stored = operand.strides[-2:] == (cols, 1)
    sizes = 0, cols if stored else rows, *[rows * cols] * len(batch)
    return _AS_STORED if stored else _TRANSPOSED, list(map(c_size_t, sizes))


def matmul(case: Case) -> Callable[[Any, Any], Any] | None:
    """A prepared product of this case's operands, which returns a new array."""
    from isaac_py.arrays.pyopencl_ import LIBRARY

    problem, (result,) = case.problem, case.outputs
    if problem.dtype not in _PRECISIONS or not library():
        return None
    letter, real = _PRECISIONS[problem.dtype]
    *batch, m, n = result.shape
    function = getattr(library(), f"CLBlast{letter}gemm{'StridedBatched' * len(batch)}")
    (a_order, a_sizes), (b_order, b_sizes), (_, c_sizes) = map(_layout, (*case.inputs, result))
    head = _ROW_MAJOR, a_order, b_order, *map(c_size_t, (m, n, problem.k)), real(1)
    c_sizes += map(c_size_t, batch)
    allocators: dict[Any, Callable[[], tuple[Any, Any]]] = {}

    def run(a: Any, b: Any) -> Any:
        # Its results come from where ours do, so that neither gains by its allocator.
        if a.queue not in allocators:
            allocators[a.queue] = LIBRARY.allocator(a, result)
        out, _ = allocators[a.queue]()
        left, right, target = (c_void_p(each.base_data.int_ptr) for each in (a, b, out))
        operands = left, *a_sizes, right, *b_sizes, real(0), target, *c_sizes
        if status := function(*head, *operands, byref(c_void_p(a.queue.int_ptr)), None):
            raise DeviceError(f"CLBlast's GEMM failed with status {status}")
        return out

    return run
