"""oneDNN 2's layer norm, as a peer, through its C interface."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

from isaac_py.core.errors import DeviceError

# From dnnl_types.h.
_CPU, _IN_ORDER, _FLOAT32, _INFERENCE, _SCALE_AND_SHIFT = 1, 1, 3, 96, 0x8 | 0x10
_SOURCE, _SCALE, _SHIFT, _DESTINATION = 1, 51, 52, 17
_DESCRIPTOR_BYTES = 8192  # more than either descriptor takes


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", c_void_p))


@cache
def library() -> Any:
    """None where it is not installed."""
    try:
        return ctypes.CDLL("libdnnl.so.2")
    except OSError:
        return None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), f"dnnl_{name}")(*arguments):
        raise DeviceError(f"oneDNN's {name} failed with status {status}")


def _create(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    _call(f"{name}_create", byref(handle), *arguments)
    return handle


def _dense(*shape: int) -> Any:
    descriptor = ctypes.create_string_buffer(_DESCRIPTOR_BYTES)
    sizes = (c_int64 * 12)(*shape)
    _call("memory_desc_init_by_strides", descriptor, len(shape), sizes, _FLOAT32, None)
    return descriptor


def layer_norm(rows: int, width: int, eps: float) -> Callable[..., np.ndarray]:
    """A prepared call on dense float32 NumPy arrays x, weight and bias, which returns a new one."""
    engine = _create("engine", _CPU, c_size_t(0))
    stream = _create("stream", engine, _IN_ORDER)
    matrix, vector = _dense(rows, width), _dense(width)
    operation = ctypes.create_string_buffer(_DESCRIPTOR_BYTES)
    settings = (_INFERENCE, matrix, None, c_float(eps), _SCALE_AND_SHIFT)
    _call("layer_normalization_forward_desc_init", operation, *settings)
    primitive = _create("primitive", _create("primitive_desc", operation, None, engine, None))
    layouts = {_SOURCE: matrix, _SCALE: vector, _SHIFT: vector, _DESTINATION: matrix}
    memories = [_create("memory", layout, engine, None) for layout in layouts.values()]
    arguments = (_Argument * 4)(*map(_Argument, layouts, memories))
    point_at, execute = library().dnnl_memory_set_data_handle, library().dnnl_primitive_execute

    def run(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        out = np.empty_like(x)
        for memory, array in zip(memories, (x, weight, bias, out), strict=True):
            point_at(memory, byref(ctypes.c_char.from_buffer(array.data)))
        # With OpenMP threads, it returns when the work is done.
        if status := execute(primitive, stream, 4, arguments):
            raise DeviceError(f"oneDNN's layer norm failed with status {status}")
        return out

    return run
