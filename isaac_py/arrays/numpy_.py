"""NumPy arrays."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from isaac_py.arrays.base import HOST, Library, Place, operand_from_bytes, write_equalities
from isaac_py.core.dtypes import numpy_dtype
from isaac_py.core.function import FunctionWriter
from isaac_py.core.operand import Operand

# The address is the first field after the object header, which NumPy's ABI fixes. Reading it
# there is five times faster than `array.ctypes.data`.
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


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
            address = _word_at(id(array) + _DATA_FIELD).value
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
        return f"{code.name(_word_at, 'word_at')}(id({variable}) + {_DATA_FIELD}).value"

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
            return array, _word_at(id(array) + _DATA_FIELD).value

        return allocate


LIBRARY = NumPy()
