"""Checked calls into the CUDA driver."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from isaac_py.core.errors import DeviceError


def check(result: tuple[Any, ...]) -> Any:
    """The values that a cuda-bindings call returned after its status."""
    status, *values = result
    if status:
        name = cu.CUresult(status)
        raise DeviceError(f"{name.name}: {cu.cuGetErrorString(name)[1].decode()}")
    return values[0] if len(values) == 1 else values


@contextmanager
def current(context: Any) -> Iterator[None]:
    check(cu.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


@cache
def raw_function(name: str) -> Any:
    """A driver function that takes ready-made C values, for calls where microseconds count."""
    address, _ = check(cu.cuGetProcAddress(name.encode(), 12000, 0))
    function = ctypes.CFUNCTYPE(ctypes.c_int)(int(address))
    function.argtypes = None  # type: ignore[assignment]
    return function
