"""Programs, memory and launches in one OpenCL context.

A CPU's kernels share this process's address space, so they take plain addresses and nothing is
mapped or copied. Every other kernel takes buffers.
"""

import ctypes
import math
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pyopencl as cl

from isaac_py.backends.base import Driver, Launcher, Memory, Pointer, Work, scalar_layout
from isaac_py.backends.host_memory import allocate_host
from isaac_py.backends.opencl.platforms import handles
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


@cache
def _enqueue_function() -> Any:
    """That of the loader which PyOpenCL uses, where symbols can be looked up through a module."""
    return getattr(ctypes.CDLL(cl._cl.__file__), "clEnqueueNDRangeKernel", None)


def _enqueuer(kernel: Any, items: tuple[int], group: tuple[int]) -> Callable[[Any], object]:
    """PyOpenCL asks for an event with each launch, which costs a GPU more than a small kernel."""
    if not (function := _enqueue_function()):
        return lambda queue: cl.enqueue_nd_range_kernel(queue, kernel, items, group)
    grid = (ctypes.byref(ctypes.c_size_t(*each)) for each in (items, group))
    arguments = ctypes.c_void_p(kernel.int_ptr), 1, None, *grid, 0, None, None

    def enqueue(queue: Any) -> None:
        if status := function(ctypes.c_void_p(queue.int_ptr), *arguments):
            reason = cl.status_code.to_string(status, "error %d")
            raise DeviceError(f"OpenCL could not launch {kernel.function_name}: {reason}")

    return enqueue


@dataclass(slots=True)
class _HostLaunch:
    """Returns when the kernel has run, which keeps the arrays alive and is what NumPy does."""

    kernel: Any
    lock: Any
    pack: Callable[..., bytes]
    slots: tuple[int, ...]
    sizes: bytes
    grid: tuple[tuple[int], tuple[int]]
    inline_queue: Any

    def __call__(self, values: list[Any], /) -> None:
        fields = self.pack(*[values[slot] for slot in self.slots], self.sizes)
        queue = self.inline_queue or values[-1]
        with self.lock:
            self.kernel._set_arg_buf(0, fields)
            done = cl.enqueue_nd_range_kernel(queue, self.kernel, *self.grid)
        done.wait()

    def write(self, code: FunctionWriter, values: list[str]) -> None:
        """Adds lines that do the same."""
        name, inline = code.name, self.inline_queue is not None
        fields = ", ".join([*(values[slot] for slot in self.slots), name(self.sizes, "sizes")])
        queue = name(self.inline_queue, "queue") if inline else values[-1]
        target = ", ".join([queue, *(name(each, "target") for each in (self.kernel, *self.grid))])
        code.add(f"with {name(self.lock, 'lock')}:")
        code.add(
            f" {name(self.kernel._set_arg_buf, 'set')}(0, {name(self.pack, 'pack')}({fields}))"
        )
        code.add(f" done = {name(cl.enqueue_nd_range_kernel, 'enqueue')}({target})")
        if not inline:
            code.add("done.wait()")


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

    def load(self, source: Source, binary: bytes) -> Any:
        program = _built(self.context, [self.handle], [binary])
        # A kernel object holds its arguments until it is enqueued.
        return cl.Kernel(program, source.entry), threading.Lock()

    def bind(self, launch: Launch, handle: Any, schedule: Schedule) -> Launcher:
        kernel, lock = handle
        sizes = struct.pack(f"{len(launch.sizes)}q", *launch.sizes)
        scalar_format, scalar_slots = scalar_layout(launch, schedule)
        pack = struct.Struct(f"{len(launch.pointers)}q{scalar_format}{len(sizes)}s").pack
        slots = *launch.pointers, *scalar_slots
        grid = (launch.blocks * launch.threads,), (launch.threads,)
        if self.device.host_memory:
            # PyOpenCL holds the GIL as it enqueues. That is brief, since long work is many blocks.
            inline = (launch.blocks == 1 or launch.serial) and self._inline_queue
            return _HostLaunch(kernel, lock, pack, slots, sizes, grid, inline or None)
        pick, count = itemgetter(*slots, -1), len(launch.pointers)
        enqueue = _enqueuer(kernel, *grid)
        set_bytes, set_buffer = kernel._set_arg_buf, kernel.set_arg

        def run_on_buffers(values: list[Any]) -> None:
            picked = pick(values)
            pointers = picked[:count]
            with lock:
                set_bytes(0, pack(*[each.offset for each in pointers], *picked[count:-1], sizes))
                for index, pointer in enumerate(pointers, 1):
                    set_buffer(index, pointer.buffer)
                enqueue(values[-1])

        return run_on_buffers

    def write_launches(
        self, code: FunctionWriter, launchers: Sequence[Launcher], values: list[str]
    ) -> None:
        for launch in launchers:
            if isinstance(launch, _HostLaunch):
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
