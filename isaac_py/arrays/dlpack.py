"""Arrays of any other library that speaks DLPack, such as JAX.

Inputs are read where they lie. Results are made by NumPy or CuPy, and handed over once complete.
"""

import ctypes
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np

from isaac_py.arrays import library_of
from isaac_py.arrays.base import HOST, Library, Place, ScratchAllocator, supported_dtype
from isaac_py.backends.base import Driver
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import VECTOR_BYTES, Operand

# Numbers from dlpack.h.
_CPU, _CUDA = 1, 2
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY_OR_COPIED = 0b11
_FLAGS_OFFSET, _TENSOR_OFFSET = 24, 32  # in a DLManagedTensorVersioned
_LEGACY_DEFAULT_STREAM = 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """A DLTensor. It is read here because `numpy.from_dlpack` refuses bfloat16."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Address(int):
    """Keeps the exported memory alive for as long as a call holds the address."""

    capsule: Any


def _cuda_stream(index: int) -> Any:
    import cupy

    return cupy.cuda.get_current_stream(index)


def _capsule(array: Any, name: str) -> tuple[Any, Place]:
    try:
        kind, index = array.__dlpack_device__()
        place, options = HOST, {}
        if kind == _CUDA:
            # The exporter makes this stream wait for whatever is still writing the array.
            place = Place("cuda", index)
            options["stream"] = _cuda_stream(index).ptr or _LEGACY_DEFAULT_STREAM
        elif kind != _CPU:
            raise ValueError(f"{name} is on DLPack device {kind}; move it to CUDA or the CPU")
        try:
            return array.__dlpack__(max_version=(1, 0), **options), place
        except TypeError:  # an exporter from before DLPack 1.0
            return array.__dlpack__(**options), place
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise TypeError(
            f"{name} cannot share its memory; pass a concrete array on one device, "
            "outside transforms such as jax.jit"
        ) from error


def _read(array: Any, name: str) -> tuple[Operand, Place, bool, _Address]:
    """The third value says whether the array may be written."""
    capsule, place = _capsule(array, name)
    label = _capsule_name(capsule)
    start, writable = _capsule_pointer(capsule, label), True
    if label == b"dltensor_versioned":
        flags = ctypes.c_uint64.from_address(start + _FLAGS_OFFSET).value
        start, writable = start + _TENSOR_OFFSET, not flags & _READ_ONLY_OR_COPIED
    tensor = _Tensor.from_address(start)
    dtype = f"{_TYPE_CODES.get(tensor.code, 'narrow float')}{tensor.bits}".replace("bool8", "bool")
    supported_dtype(dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}", name)
    address = _Address(tensor.data + tensor.byte_offset)
    address.capsule = capsule
    if address % ITEMSIZE[dtype]:
        raise ValueError(f"the elements of {name} are not aligned to their size; pass a copy")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = (
        tensor.strides[: tensor.ndim] if tensor.strides else Operand.dense(dtype, shape).strides
    )
    return Operand(dtype, shape, tuple(strides), address % VECTOR_BYTES), place, writable, address


def _stand_in(place: Place) -> Any:
    """An array of the library that provides memory and streams there."""
    if place == HOST:
        return np.empty(1)
    import cupy

    with cupy.cuda.Device(place.which):
        return cupy.empty(1)


class DLPack(Library):
    def __init__(self, array_type: type) -> None:
        self.array_type = array_type
        self.name = array_type.__module__.partition(".")[0].replace("jaxlib", "jax")

    def inspect(self, arrays: Sequence[Any]) -> tuple[Hashable, list[int]]:
        if not all(isinstance(array, self.array_type) for array in arrays):
            raise TypeError
        found = [_read(array, "an array") for array in arrays]
        return (self.array_type, *[each[:3] for each in found]), [each[3] for each in found]

    def describe(self, array: Any, name: str, written: bool) -> tuple[Operand, Place]:
        operand, place, writable, _ = _read(array, name)
        # JAX's arrays are immutable, but it exports them with no flag that says so.
        if written and (not writable or self.name == "jax"):
            raise ValueError(f"{name} is read-only; leave it out and use the returned array")
        return operand, place

    def allocator(self, like: Any, result: Operand) -> Callable[[], tuple[Any, int]]:
        stand_in = _stand_in(_capsule(like, "an array")[1])
        return library_of(stand_in, "").allocator(stand_in, result)

    def stream_getter(self, place: Place, driver: Driver) -> Callable[[], Any]:
        return library_of(_stand_in(place), "").stream_getter(place, driver)

    def scratch_allocator(self, place: Place, driver: Driver) -> ScratchAllocator:
        return library_of(_stand_in(place), "").scratch_allocator(place, driver)

    def finisher(self, place: Place, like: Any) -> Callable[[list[Any]], list[Any]]:
        package: Any = sys.modules.get(self.name)
        namespace = like.__array_namespace__() if hasattr(like, "__array_namespace__") else package

        def hand_over(result: Any) -> Any:
            if isinstance(result, self.array_type) or not hasattr(namespace, "from_dlpack"):
                return result
            if result.dtype.name == "bfloat16":  # which NumPy cannot export
                return namespace.from_dlpack(result.view("uint16")).view(namespace.bfloat16)
            return namespace.from_dlpack(result)

        def finish(results: list[Any]) -> list[Any]:
            # DLPack cannot tell an exporter when its memory is done with, and the exporter may
            # reuse an input, or read `out`, on a stream of its own as soon as this returns.
            if place != HOST:
                _cuda_stream(place.which).synchronize()
            return list(map(hand_over, results))

        return finish


library_for = cache(DLPack)
