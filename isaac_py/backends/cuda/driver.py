"""Devices, modules, memory and timing, in the primary context that CuPy and PyTorch share."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from isaac_py.backends.base import Driver, Launcher, Memory, Work, fork_guard
from isaac_py.backends.cuda import launcher
from isaac_py.backends.cuda.calls import check, current
from isaac_py.core.device import Device
from isaac_py.core.errors import DeviceError
from isaac_py.core.function import FunctionWriter
from isaac_py.core.launch import Launch, Schedule, Source

OLDEST_ARCH = 75
# A graph this short is replayed, and its better time kept.
_REPLAY_BELOW_US = 20_000


def _describe(index: int) -> Device:
    handle = check(cu.cuDeviceGet(index))

    def attribute(name: str) -> int:
        key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cu.cuDeviceGetAttribute(key, handle)))

    return Device(
        backend="cuda",
        index=index,
        name=check(cu.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode(),
        kind="gpu",
        units=attribute("MULTIPROCESSOR_COUNT"),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        cache_bytes=attribute("L2_CACHE_SIZE"),
        arch=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        driver=str(check(cu.cuDriverGetVersion())),
    )


@cache
def discover() -> list[Device]:
    fork_guard.start()
    try:
        check(cu.cuInit(0))
    except DeviceError as error:
        raise DeviceError(f"the NVIDIA driver did not start ({error})") from error
    except RuntimeError as error:
        raise DeviceError("no NVIDIA driver is installed") from error
    return [_describe(index) for index in range(check(cu.cuDeviceGetCount()))]


class _Allocation:
    """Something for a finalizer to watch."""


class CudaDriver(Driver):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        if device.arch < OLDEST_ARCH:
            raise DeviceError(f"{device.name} is sm_{device.arch}; sm_{OLDEST_ARCH} is the oldest")
        self._alone = len(discover()) == 1
        self.context = check(cu.cuDevicePrimaryCtxRetain(check(cu.cuDeviceGet(device.index))))
        self._events: list[Any] = []

    @cached_property
    def stream(self) -> int:
        with current(self.context):
            return int(check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def load(self, source: Source, binary: bytes) -> Any:
        keys = cu.CUfunction_attribute
        with current(self.context):
            module = check(cu.cuModuleLoadData(binary))
            function = check(cu.cuModuleGetFunction(module, source.entry.encode()))
            static = check(
                cu.cuFuncGetAttribute(keys.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            )
            limit = keys.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            check(cu.cuFuncSetAttribute(function, limit, self.device.shared_bytes - static))
        return ctypes.c_void_p.from_param(int(function))  # ready for a ctypes call

    def bind(self, launch: Launch, handle: Any, schedule: Schedule) -> Launcher:
        overlap = self.device.arch >= 90
        return launcher.CudaLaunch(launch, handle, schedule, self.context, overlap, self._alone)

    def write_launches(
        self, code: FunctionWriter, launchers: Sequence[Any], values: list[str]
    ) -> None:
        launcher.write_launches(code, launchers, values)

    def allocate(self, nbytes: int) -> Memory:
        with current(self.context):
            pointer = int(check(cu.cuMemAlloc(max(nbytes, 1))))
        owner = _Allocation()
        weakref.finalize(owner, cu.cuMemFree, pointer).atexit = False
        return Memory(pointer, owner)

    def capturing(self, stream: int) -> bool:
        return stream != 0 and bool(cu.cuStreamIsCapturing(stream)[1])

    def allocate_in_graph(self, nbytes: int, stream: int) -> Memory:
        """Memory that the graph being captured owns, until the returned owner is dropped."""
        pointer = int(check(cu.cuMemAllocAsync(nbytes, stream)))
        owner = _Allocation()
        weakref.finalize(owner, cu.cuMemFreeAsync, pointer, stream)
        return Memory(pointer, owner)

    def upload(self, pointer: int, data: np.ndarray) -> None:
        with current(self.context):
            check(cu.cuMemcpyHtoDAsync(pointer, data.ctypes.data, data.nbytes, self.stream))
            check(cu.cuStreamSynchronize(self.stream))

    def download(self, pointer: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        with current(self.context):
            check(cu.cuMemcpyDtoHAsync(data.ctypes.data, pointer, nbytes, self.stream))
            check(cu.cuStreamSynchronize(self.stream))
        return data

    def copy(self, target: int, source: int, nbytes: int, stream: Any) -> None:
        with current(self.context):
            check(cu.cuMemcpyDtoDAsync(target, source, nbytes, stream))

    def time(self, trials: Sequence[tuple[Sequence[Work], Sequence[Work]]]) -> list[float]:
        """One graph holds every trial, so no time on the host comes between the launches."""
        with current(self.context):
            while len(self._events) < 2 * len(trials):
                self._events.append(check(cu.cuEventCreate(0)))
            pairs = [self._events[2 * i : 2 * i + 2] for i in range(len(trials))]
            graph = self._capture(trials, pairs)
            executable = check(cu.cuGraphInstantiate(graph, 0))
            try:
                times = self._replay(executable, pairs)
                if sum(times) < _REPLAY_BELOW_US:
                    times = list(map(min, times, self._replay(executable, pairs)))
            finally:
                cu.cuGraphExecDestroy(executable)
                cu.cuGraphDestroy(graph)
        return times

    def _capture(
        self, trials: Sequence[tuple[Sequence[Work], Sequence[Work]]], pairs: list[list[Any]]
    ) -> Any:
        stream = cu.CUstream(self.stream)
        as_node = cu.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        check(cu.cuStreamBeginCapture(stream, mode))
        try:
            for trial, events in zip(trials, pairs, strict=True):
                for works, event in zip(trial, events, strict=True):
                    for work in works:
                        work()
                    check(cu.cuEventRecordWithFlags(event, stream, as_node))
        finally:
            ended = cu.cuStreamEndCapture(stream)
        return check(ended)

    def _replay(self, executable: Any, pairs: list[list[Any]]) -> list[float]:
        check(cu.cuGraphLaunch(executable, self.stream))
        check(cu.cuStreamSynchronize(self.stream))
        return [1e3 * check(cu.cuEventElapsedTime(*pair)) for pair in pairs]


def open_device(device: Device) -> CudaDriver:
    return CudaDriver(device)
