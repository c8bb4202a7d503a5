"""NumPy arrays."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from isaac_py.arrays.base import (
    HOST,
    Library,
    Place,
    byte_strides,
    operand_from_bytes,
    write_equalities,
)
from isaac_py.backends.host_memory import DATA_FIELDS, LARGE_BYTES, WORD_SHIFT, allocate_host
from isaac_py.core.dtypes import numpy_dtype
from isaac_py.core.function import FunctionWriter
from isaac_py.core.operand import Operand, Shape


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name` is computed in Python on each use."""
    return dtype.name if dtype.isnative else dtype.str


def _allocate(shape: Shape, dtype: np.dtype[Any]) -> tuple[Any, int]:
    array = np.empty(shape, dtype)
    return array, DATA_FIELDS[id(array) >> WORD_SHIFT]


def _allocate_reordered(shape: Shape, dtype: np.dtype[Any], strides: Shape) -> tuple[Any, int]:
    array = np.ndarray(shape, dtype, strides=strides)
    return array, DATA_FIELDS[id(array) >> WORD_SHIFT]


def _allocate_large(shape: Shape, dtype: np.dtype[Any], strides: Shape | None) -> tuple[Any, int]:
    address, memory = allocate_host(math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, memory, 0, strides), address


class NumPy(Library):
    name = "NumPy"
    array_type = np.ndarray
    any_order = has_shortcuts = True
    unwrap_scalar = itemgetter(())

    def inspect(self, arrays: Sequence[Any]) -> tuple[Hashable, list[int]]:
        key: tuple[Any, ...] = ()
        addresses = []
        for array in arrays:
            if not isinstance(array, np.ndarray):
                raise TypeError
            address = DATA_FIELDS[id(array) >> WORD_SHIFT]
            addresses.append(address)
            key += type(array), array.shape, array.strides, array.dtype, address & 15
        return (key, arrays[-1].flags.writeable), addresses

    def write_likeness(
        self, code: FunctionWriter, arrays: dict[str, Any], written: str | None
    ) -> list[str]:
        conditions = []
        for variable, array in arrays.items():
            conditions += write_equalities(code, variable, array, "shape", "strides", "dtype")
        return [*conditions, f"{written}.flags.writeable"] if written else conditions

    def write_address(self, code: FunctionWriter, variable: str) -> str:
        return f"{code.name(DATA_FIELDS, 'data_fields')}[id({variable}) >> {WORD_SHIFT}]"

    def write_allocation(self, code: FunctionWriter, variable: str, allocate: Any) -> None:
        if allocate.func is not _allocate:
            return super().write_allocation(code, variable, allocate)
        code.add(f"{variable} = {code.name(partial(np.empty, *allocate.args), 'empty')}()")
        code.add(f"{variable}_at = {self.write_address(code, variable)}")

    def describe(self, array: Any, name: str, written: bool) -> tuple[Operand, Place]:
        if hasattr(array, "mask"):
            raise TypeError(f"{name} is a masked array; pass {name}.filled(value)")
        if written and not array.flags.writeable:
            raise ValueError(f"{name} is read-only; pass a writable array")
        return operand_from_bytes(array, dtype_name(array.dtype), array.ctypes.data, name), HOST

    def readable(self, array: Any) -> Any:
        if array.flags.aligned and array.dtype.isnative:
            return array
        return array.astype(array.dtype.newbyteorder("="))

    def allocator(self, like: Any, result: Operand) -> Callable[[], tuple[Any, int]]:
        shape, dtype = result.shape, numpy_dtype(result.dtype)
        strides = byte_strides(result)
        if math.prod(shape) * dtype.itemsize >= LARGE_BYTES:
            return partial(_allocate_large, shape, dtype, strides)
        if strides:
            return partial(_allocate_reordered, shape, dtype, strides)
        return partial(_allocate, shape, dtype)


LIBRARY = NumPy()
