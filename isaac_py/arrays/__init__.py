"""One adapter an array library. None is imported until the caller passes one of its arrays."""

import importlib
from typing import Any

from isaac_py.arrays.base import Library

# By the top-level package that defines the array class.
_ADAPTERS = {"numpy": "numpy_", "torch": "torch_", "cupy": "cupy_", "pyopencl": "pyopencl_"}


def library_of(array: Any, name: str) -> Library:
    for cls in type(array).__mro__:
        if adapter := _ADAPTERS.get(cls.__module__.partition(".")[0]):
            library: Library = importlib.import_module(f"{__name__}.{adapter}").LIBRARY
            if isinstance(array, library.array_type):
                return library
    if hasattr(type(array), "__dlpack__"):
        from isaac_py.arrays.dlpack import library_for

        kind: type = type(array)
        return library_for(kind)
    raise TypeError(
        f"{name} is of type {type(array).__name__}; pass a NumPy, PyTorch, CuPy, PyOpenCL or "
        "DLPack array (numpy.asarray converts lists and scalars)"
    )
