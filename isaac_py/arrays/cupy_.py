"""CuPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import cupy

from isaac_py.arrays.base import (
    Library,
    Place,
    ScratchAllocator,
    byte_strides,
    operand_from_bytes,
    write_equalities,
)
from isaac_py.arrays.numpy_ import dtype_name
from isaac_py.backends.base import Driver
from isaac_py.backends.cuda.driver import CudaDriver, discover
from isaac_py.core.dtypes import numpy_dtype
from isaac_py.core.function import FunctionWriter
from isaac_py.core.operand import Operand

# cupy.ndarray(shape, dtype) is these two steps, behind argument handling that adds a third.
_blank_array = partial(cupy.ndarray.__base__.__new__, cupy.ndarray)


def _on_device[FunctionT: Callable[..., Any]](index: int, function: FunctionT) -> FunctionT:
    """CuPy allocates on the current device, which need not be the arrays'."""
    if len(discover()) == 1:
        return function

    def switched(*arguments: Any) -> Any:
        with cupy.cuda.Device(index):
            return function(*arguments)

    return switched  # type: ignore[return-value]


class CuPy(Library):
    name = "CuPy"
    array_type = cupy.ndarray
    any_order = has_shortcuts = True

    def inspect(self, arrays: Sequence[Any]) -> tuple[Hashable, list[int]]:
        key: list[Any] = []
        addresses = []
        for array in arrays:
            memory = array.data
            address = memory.ptr
            addresses.append(address)
            strides = array._c_contiguous or array.strides  # the flag is far cheaper to fetch
            key += array.shape, strides, array.dtype, memory.device_id, address & 15
        return tuple(key), addresses

    def write_likeness(
        self, code: FunctionWriter, arrays: dict[str, Any], written: str | None
    ) -> list[str]:
        conditions = []
        for variable, array in arrays.items():
            fields = "shape", "_c_contiguous" if array._c_contiguous else "strides", "dtype"
            conditions += write_equalities(code, variable, array, *fields, "data.device_id")
        return conditions

    def write_address(self, code: FunctionWriter, variable: str) -> str:
        return f"{variable}.data.ptr"

    def describe(self, array: Any, name: str, written: bool) -> tuple[Operand, Place]:
        operand = operand_from_bytes(array, dtype_name(array.dtype), array.data.ptr, name)
        return operand, Place("cuda", array.data.device_id)

    def allocator(self, like: Any, result: Operand) -> Callable[[], tuple[Any, int]]:
        shape, dtype = result.shape, numpy_dtype(result.dtype)
        strides, nbytes = byte_strides(result), result.span()[1]

        def allocate() -> tuple[Any, int]:
            array = _blank_array()
            array._init(shape, dtype)
            return array, array.data.ptr

        def allocate_reordered() -> tuple[Any, int]:
            array, memory = _blank_array(), cupy.cuda.alloc(nbytes)
            array._init(shape, dtype, memory, strides)
            return array, memory.ptr

        return _on_device(like.data.device_id, allocate_reordered if strides else allocate)

    def stream_getter(self, place: Place, driver: Driver) -> Callable[[], Any]:
        current_stream, index = cupy.cuda.get_current_stream, place.which
        return lambda: current_stream(index).ptr

    def scratch_allocator(self, place: Place, driver: Driver) -> ScratchAllocator:
        assert isinstance(driver, CudaDriver)

        def allocate(nbytes: int, stream: int) -> tuple[int, object]:
            # CuPy's pool would hand a captured block to some array before the graph is replayed.
            if driver.capturing(stream):
                return driver.allocate_in_graph(nbytes, stream)
            block = cupy.cuda.alloc(nbytes)
            return block.ptr, block

        return _on_device(place.which, allocate)


LIBRARY = CuPy()
