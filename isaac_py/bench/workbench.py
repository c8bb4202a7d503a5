"""One array library on one device: makes test data, and times calls on it."""

import importlib.util
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE, numpy_dtype, random_values
from isaac_py.core.errors import DeviceError
from isaac_py.core.operand import Operand
from isaac_py.runtime.devices import driver_for

Call = Callable[[], Any]
Replay = Callable[[], float]  # runs its calls once more, and returns their microseconds

_SEED_VALUES = 1_000_003  # a prime, so that repeating them lines up with no row


class Workbench(ABC):
    library: str
    xp: Any  # the library's namespace
    slow_peers = False  # whether to time peers that take seconds to prepare for each shape

    def __init__(self, device: Device) -> None:
        self.device = device
        self._rng = np.random.default_rng(0)
        self._seeds: dict[str, Iterator[Any]] = {}

    @abstractmethod
    def from_numpy(self, array: np.ndarray) -> Any: ...

    @abstractmethod
    def to_numpy(self, array: Any) -> np.ndarray: ...

    def synchronize(self) -> None:  # noqa: B027
        pass

    def _repeat(self, seed: Any, count: int) -> Any:
        return self.xp.tile(seed, (-(-count // len(seed)),))

    def _view(self, flat: Any, operand: Operand) -> Any:
        strides = [stride * ITEMSIZE[operand.dtype] for stride in operand.strides]
        return self.xp.lib.stride_tricks.as_strided(flat, operand.shape, strides)

    def _seed(self, dtype: str) -> np.ndarray:
        return random_values(self._rng, dtype, _SEED_VALUES)

    def random(self, operand: Operand, copies: int) -> list[Any]:
        """Arrays of random values with this layout, each in memory of its own."""
        if operand.dtype not in self._seeds:
            # Operands drawn in a row get different values, or their products would pile up.
            seeds = [self.from_numpy(self._seed(operand.dtype)) for _ in range(5)]
            self._seeds[operand.dtype] = itertools.cycle(seeds)
        count = operand.span()[1] // ITEMSIZE[operand.dtype]
        pitch = count + -count % 512
        flat = self._repeat(next(self._seeds[operand.dtype]), pitch * copies)
        return [self._view(flat[i * pitch : (i + 1) * pitch], operand) for i in range(copies)]

    def whole_call_us(self, calls: Sequence[Call]) -> float:
        """What a caller's loop sees: the slower of the host and the device."""
        self.synchronize()
        start = time.perf_counter()
        for call in calls:
            call()
        self.synchronize()
        return 1e6 * (time.perf_counter() - start)

    def record(self, calls: Sequence[Call]) -> Replay:
        """Prepares to time the device's work alone. On a CPU that is the whole call."""
        return lambda: self.whole_call_us(calls)


class NumPyBench(Workbench):
    library, xp = "numpy", np

    def from_numpy(self, array: np.ndarray) -> Any:
        return array

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def _view(self, flat: Any, operand: Operand) -> Any:
        strides = [stride * flat.itemsize for stride in operand.strides]
        return np.ndarray(operand.shape, flat.dtype, flat.view(np.uint8), 0, strides)


class TorchBench(Workbench):
    library = "torch"

    def __init__(self, device: Device) -> None:
        import torch

        super().__init__(device)
        self.xp, self._cuda = torch, device.backend == "cuda"
        self._place = torch.device("cuda", device.index) if self._cuda else torch.device("cpu")
        if self._cuda:
            torch.cuda.set_device(self._place)
            self._stream = torch.cuda.Stream()
            torch.cuda.set_stream(self._stream)

    def from_numpy(self, array: np.ndarray) -> Any:
        if array.dtype.name == "bfloat16":
            return self.from_numpy(array.view(np.int16)).view(self.xp.bfloat16)
        return self.xp.from_numpy(array).to(self._place)

    def to_numpy(self, array: Any) -> np.ndarray:
        if array.dtype == self.xp.bfloat16:
            return self.to_numpy(array.view(self.xp.int16)).view(numpy_dtype("bfloat16"))
        return np.asarray(array.cpu())

    def synchronize(self) -> None:
        if self._cuda:
            self._stream.synchronize()

    def _view(self, flat: Any, operand: Operand) -> Any:
        return flat.as_strided(operand.shape, operand.strides)

    def record(self, calls: Sequence[Call]) -> Replay:
        if not self._cuda:
            return super().record(calls)
        # Earlier graphs' memory is returned only on request, and never during a capture.
        self.xp.cuda.empty_cache()
        graph = self.xp.cuda.CUDAGraph()
        start, end = (self.xp.cuda.Event(enable_timing=True, external=True) for _ in range(2))
        graph.capture_begin()
        try:
            calls[-1]()  # brings the code into the cache
            start.record()
            for call in calls:
                call()
            end.record()
        finally:
            graph.capture_end()

        def replay() -> float:
            graph.replay()
            self.synchronize()
            return float(1e3 * start.elapsed_time(end))

        return replay


class CuPyBench(Workbench):
    library = "cupy"

    def __init__(self, device: Device) -> None:
        import cupy

        super().__init__(device)
        self.xp = cupy
        cupy.cuda.Device(device.index).use()
        self._stream = cupy.cuda.Stream(non_blocking=True).use()
        self._spin = cupy.RawKernel(
            'extern "C" __global__ void spin(long long cycles) {'
            "for (long long start = clock64(); clock64() - start < cycles;); }",
            "spin",
        )

    def from_numpy(self, array: np.ndarray) -> Any:
        return self.xp.asarray(array)

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array.get())

    def synchronize(self) -> None:
        self._stream.synchronize()

    def record(self, calls: Sequence[Call]) -> Replay:
        # CuPy refuses to capture cuBLAS, so the calls queue up behind a kernel that waits.
        start, end = self.xp.cuda.Event(), self.xp.cuda.Event()
        cycles = np.int64(4000 * (min(self.whole_call_us(calls), 200 * len(calls)) + 100))

        def replay() -> float:
            self._spin((1,), (1,), (cycles,))
            start.record()
            for call in calls:
                call()
            end.record()
            end.synchronize()
            return float(1e3 * self.xp.cuda.get_elapsed_time(start, end))

        return replay


class PyOpenCLBench(Workbench):
    library = "pyopencl"

    def __init__(self, device: Device) -> None:
        import pyopencl.array
        from pyopencl.tools import ImmediateAllocator, MemoryPool

        super().__init__(device)
        self.xp, self._driver = pyopencl.array, driver_for(device)
        # Not the driver's own queue, where profiling makes every event slow.
        self.queue = pyopencl.CommandQueue(self._driver.stream.context)
        self._pool = MemoryPool(ImmediateAllocator(self.queue))  # for results, which inherit it

    def from_numpy(self, array: np.ndarray) -> Any:
        return self.xp.to_device(self.queue, array)

    def to_numpy(self, array: Any) -> np.ndarray:
        whole = self.xp.Array(self.queue, array.base_data.size, np.uint8, data=array.base_data)
        return np.ndarray(array.shape, array.dtype, whole.get(), array.offset, array.strides)

    def synchronize(self) -> None:
        self.queue.finish()

    def random(self, operand: Operand, copies: int) -> list[Any]:
        size = ITEMSIZE[operand.dtype]
        count = operand.span()[1] // size
        flat = np.resize(random_values(self._rng, operand.dtype, min(count, _SEED_VALUES)), count)
        layout = {"shape": operand.shape, "strides": tuple(each * size for each in operand.strides)}
        self._pool.free_held()
        buffers = (self.from_numpy(flat).data for _ in range(copies))
        make = partial(self.xp.Array, self.queue, dtype=flat.dtype, allocator=self._pool, **layout)
        return [make(data=buffer) for buffer in buffers]

    def record(self, calls: Sequence[Call]) -> Replay:
        if self.device.host_memory:
            return super().record(calls)
        from isaac_py.backends.opencl.driver import holding

        def replay() -> float:
            with holding(self.queue):
                for call in calls:
                    call()
                start = time.perf_counter()
            self.synchronize()
            return 1e6 * (time.perf_counter() - start)

        return replay


_WORKBENCHES = {each.library: each for each in (NumPyBench, TorchBench, CuPyBench, PyOpenCLBench)}


def open_workbench(device: Device, library: str | None = None) -> Workbench:
    """By default, the first library that is installed and can hold arrays on the device."""
    if device.backend == "cuda":
        fitting = ["torch", "cupy"]
    else:
        fitting = ["numpy", "torch", "pyopencl"] if device.kind == "cpu" else ["pyopencl"]
    installed = [name for name in fitting if importlib.util.find_spec(name)]
    if device.backend == "cuda" and "torch" in installed and library != "cupy":
        import torch

        if not torch.cuda.is_available():
            installed.remove("torch")
    if not installed:
        raise DeviceError("benchmarks on CUDA need CuPy or PyTorch; pip install '.[cuda13]'")
    if library not in (None, *installed):
        raise ValueError(
            f"{library!r} cannot be used on {device.id}; choose from {', '.join(installed)}"
        )
    return _WORKBENCHES[library or installed[0]](device)
