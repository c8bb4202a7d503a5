"""Lets two array libraries compete in one run, on the same memory and the same stream."""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from isaac_py.bench.workbench import Workbench
from isaac_py.core.op import Case

_LABELS = {"numpy": "NumPy", "torch": "PyTorch", "cupy": "CuPy"}


@dataclass(frozen=True)
class Peer:
    """A contender that takes its own library's arrays from `shared_arguments`."""

    function: Callable[..., Any]
    library: str

    def __call__(self, arrays: dict[str, Sequence[Any]]) -> Any:
        return self.function(*arrays[self.library])


def namespaces(case: Case, bench: Workbench) -> dict[str, Any]:
    """By label, the installed libraries that can see the workbench's arrays."""
    second = {"numpy": "torch", "torch": "cupy" if bench.device.backend == "cuda" else "numpy"}
    names = [bench.library, second.get(bench.library, "")]
    if case.problem.dtype == "bfloat16":  # DLPack does not carry it between these
        names = [name for name in names[:1] if name == "torch"]
    found = [name for name in names if name in _LABELS and importlib.util.find_spec(name)]
    return {_LABELS[name]: importlib.import_module(name) for name in found}


def shared_arguments(
    case: Case, bench: Workbench, sets: list[Sequence[Any]]
) -> list[Sequence[Any]]:
    """Each set of arrays becomes one argument: its views, by library."""
    others = [xp for xp in namespaces(case, bench).values() if xp.__name__ != bench.library]
    for xp in others:
        if xp.__name__ == "cupy":
            _follow_torch(bench.xp.cuda.current_stream()).use()
    return [
        [{bench.library: each, **{xp.__name__: list(map(xp.from_dlpack, each)) for xp in others}}]
        for each in sets
    ]


@cache
def _follow_torch(stream: Any) -> Any:
    import cupy

    return cupy.cuda.ExternalStream(stream.cuda_stream)


@cache
def cublas_axpy(xp: Any) -> Callable[..., Any] | None:
    """cuBLAS's axpy for CuPy's arrays. CuPy's own wrapper refuses to be captured in a graph."""
    if xp.__name__ != "cupy":
        return None
    import ctypes

    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    handle, address = ctypes.c_void_p(), ctypes.c_void_p
    if library.cublasCreate_v2(ctypes.byref(handle)):
        return None
    library.cublasSetStream_v2(handle, address(xp.cuda.get_current_stream().ptr))

    def axpy(alpha: float, x: Any, y: Any) -> None:
        single = x.dtype == np.float32
        function = library.cublasSaxpy_v2 if single else library.cublasDaxpy_v2
        scale = (ctypes.c_float if single else ctypes.c_double)(alpha)
        arrays = address(x.data.ptr), 1, address(y.data.ptr), 1
        if status := function(handle, x.size, ctypes.byref(scale), *arrays):
            raise RuntimeError(f"cuBLAS's axpy failed with status {status}")

    return axpy
