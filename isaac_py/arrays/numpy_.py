"""NumPy arrays."""

import ctypes
import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from isaac_py.arrays.base import HOST, Library, Place, operand_from_bytes, write_equalities
from isaac_py.backends.host_memory import LARGE_BYTES, allocate_host
from isaac_py.core.dtypes import numpy_dtype
from isaac_py.core.function import FunctionWriter
from isaac_py.core.operand import Operand

# The address is the first field after the object header, which NumPy's ABI fixes. Reading it
# there, as `_data_fields[id(array) >> _WORD_SHIFT]`, is ten times faster than `array.ctypes.data`.
_data_fields = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
_WORD_SHIFT = ctypes.sizeof(ctypes.c_size_t).bit_length() - 1


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name` is computed in Python on each use."""
    return dtype.name if dtype.isnative else dtype.str


class NumPy(Library):
    name = "NumPy"
    array_type = np.ndarray
    has_shortcuts = True
    unwrap_scalar = itemgetter(())

    def inspect(self, arrays: Sequence[Any]) -> tuple[Hashable, list[int]]:
        key: tuple[Any, ...] = ()
        addresses = []
        for array in arrays:
            if not isinstance(array, np.ndarray):
                raise TypeError
            address = _data_fields[id(array) >> _WORD_SHIFT]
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
        return f"{code.name(_data_fields, 'data_fields')}[id({variable}) >> {_WORD_SHIFT}]"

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

        def allocate() -> tuple[Any, int]:
            array = np.empty(shape, dtype)
            return array, _data_fields[id(array) >> _WORD_SHIFT]

        def allocate_large() -> tuple[Any, int]:
            address, memory = allocate_host(nbytes)
            return np.ndarray(shape, dtype, memory), address

        nbytes = math.prod(shape) * dtype.itemsize
        return allocate_large if nbytes >= LARGE_BYTES else allocate


LIBRARY = NumPy()
