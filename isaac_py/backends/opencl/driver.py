"""Programs, memory and queues in one OpenCL context."""

import ctypes
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from isaac_py.backends.base import Driver, Launcher, Memory, Pointer, Work
from isaac_py.backends.host_memory import allocate_host
from isaac_py.backends.opencl.launchers import HostLauncher, LoadedKernel, buffer_launcher
from isaac_py.backends.opencl.platforms import handles, threadless_twin
from isaac_py.backends.opencl.seating import seater
from isaac_py.core.device import Device, cpu_features
from isaac_py.core.errors import CompileError, DeviceError
from isaac_py.core.function import FunctionWriter
from isaac_py.core.launch import Launch, Schedule, Source

_THREAD_LOCAL_EXECUTION = 1 << 31  # the queue property of cl_intel_exec_by_local_thread


@dataclass(slots=True)
class BufferPointer:
    buffer: Any
    offset: int = 0

    def __add__(self, nbytes: int) -> "BufferPointer":
        return BufferPointer(self.buffer, self.offset + nbytes)

    def __sub__(self, other: "BufferPointer") -> float:
        """Pointers into different buffers are infinitely far apart."""
        return self.offset - other.offset if self.buffer == other.buffer else math.inf


@cache
def _own_context(index: int) -> cl.Context:
    try:
        return cl.Context([handles()[index]])
    except cl.Error as error:
        raise DeviceError(str(error)) from error


def toolchain(device: Device) -> str:
    # A CPU's binary holds native code, and virtual machines give unlike CPUs one name.
    features = cpu_features() if device.kind == "cpu" else ""
    return f"{device.runtime} {device.driver} {device.name} {device.host_memory} {features}"


def _built(context: cl.Context, *contents: Any) -> Any:
    # The bare program class, since cl.Program adds a second disk cache, outside ISAAC_HOME.
    program = cl._cl._Program(context, *contents)
    try:
        program._build(b"-w", None)
    except cl.Error as error:
        log = program.get_build_info(context.devices[0], cl.program_build_info.LOG)
        raise CompileError(f"the OpenCL compiler failed: {error}\n{log}") from error
    return program


def build(device: Device, text: str) -> bytes:
    return bytes(_built(_own_context(device.index), text).get_info(cl.program_info.BINARIES)[0])


def _is_brief(launch: Launch) -> bool:
    """Long work is many blocks."""
    return launch.blocks == 1 or launch.serial


@contextmanager
def holding(queue: cl.CommandQueue) -> Iterator[None]:
    """Nothing runs until the queue is full, so that the host's pace is not measured."""
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    try:
        yield
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)


class OpenClDriver(Driver):
    def __init__(self, device: Device, context: cl.Context, handle: cl.Device) -> None:
        super().__init__(device)
        self.context = context
        self.handle = handle

    @cached_property
    def stream(self) -> cl.CommandQueue:
        profiling = 0 if self.device.host_memory else cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.context, self.handle, profiling)

    @cached_property
    def _inline_queue(self) -> cl.CommandQueue | None:
        """Runs a kernel within the call that enqueues it, which saves waking another thread."""
        offered = "cl_intel_exec_by_local_thread" in self.handle.extensions
        if not (offered and self.device.host_memory):
            return None
        return cl.CommandQueue(self.context, self.handle, _THREAD_LOCAL_EXECUTION)

    @cached_property
    def twin(self) -> Driver | None:
        """PoCL's way to the same end is a device with no threads, which has its own binaries."""
        index = threadless_twin(self.handle) if self.device.host_memory else None
        if index is None:
            return None
        return open_device(replace(self.device, index=index, name=handles()[index].name))

    def runner_of(self, launch: Launch) -> Driver:
        return (_is_brief(launch) and self.twin) or self

    def load(self, source: Source, binary: bytes) -> LoadedKernel:
        program = _built(self.context, [self.handle], [binary])
        return LoadedKernel(cl.Kernel(program, source.entry), threading.Lock())

    def bind(self, launch: Launch, handle: LoadedKernel, schedule: Schedule) -> Launcher:
        if not self.device.host_memory:
            return buffer_launcher(launch, handle, schedule)
        # With one thread the caller does long work too, or it would spin beside a worker.
        alone = self.device.units == 1
        inline = (alone or _is_brief(launch)) and self._inline_queue
        manner = {"immediate": bool(inline), "holds_gil": not alone}
        queue, take_seat = (inline, None) if inline else (self.stream, seater(self.device))
        return HostLauncher(launch, handle, schedule, queue, take_seat=take_seat, **manner)

    def write_launches(
        self, code: FunctionWriter, launchers: Sequence[Launcher], values: list[str]
    ) -> None:
        for launch in launchers:
            if isinstance(launch, HostLauncher):
                launch.write(code, values)
            else:
                super().write_launches(code, [launch], values)

    def allocate(self, nbytes: int) -> Memory:
        if self.device.host_memory:
            return Memory(*allocate_host(nbytes))
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
        return Memory(BufferPointer(buffer), buffer)

    def upload(self, pointer: Pointer, data: np.ndarray) -> None:
        if self.device.host_memory:
            ctypes.memmove(pointer, data.ctypes.data, data.nbytes)
        elif data.nbytes:
            raw = data.reshape(-1).view(np.uint8)
            cl.enqueue_copy(self.stream, pointer.buffer, raw, dst_offset=pointer.offset)

    def download(self, pointer: Pointer, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        if self.device.host_memory:
            ctypes.memmove(data.ctypes.data, pointer, nbytes)
        elif nbytes:
            cl.enqueue_copy(self.stream, data, pointer.buffer, src_offset=pointer.offset)
        return data

    def copy(self, target: Pointer, source: Pointer, nbytes: int, stream: Any) -> None:
        if self.device.host_memory:
            ctypes.memmove(target, source, nbytes)
        else:
            offsets = {"src_offset": source.offset, "dst_offset": target.offset}
            cl.enqueue_copy(stream, target.buffer, source.buffer, byte_count=nbytes, **offsets)

    def time(self, trials: Sequence[tuple[Sequence[Work], Sequence[Work]]]) -> list[float]:
        measure = self._time_on_host if self.device.host_memory else self._time_on_device
        return [measure(*trial) for trial in trials]

    def _time_on_host(self, warm_up: Sequence[Work], timed: Sequence[Work]) -> float:
        for work in warm_up:
            work()
        times = []
        for work in timed:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        # Other processes only ever add time, and do so in bursts.
        return 1e6 * len(times) * sorted(times)[len(times) // 3] if times else 0.0

    def _time_on_device(self, warm_up: Sequence[Work], timed: Sequence[Work]) -> float:
        marks = []
        with holding(self.stream):
            for works in (warm_up, timed):
                for work in works:
                    work()
                marks.append(cl.enqueue_marker(self.stream))
        self.stream.finish()
        return float(marks[1].profile.end - marks[0].profile.end) / 1e3


def open_device(device: Device) -> OpenClDriver:
    return OpenClDriver(device, _own_context(device.index), handles()[device.index])
