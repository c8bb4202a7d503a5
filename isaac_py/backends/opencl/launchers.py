"""Launches with all but their addresses and scalars worked out beforehand.

A CPU's kernels share this process's address space, so they take plain addresses and nothing is
mapped or copied. Every other kernel takes buffers.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

import pyopencl as cl

from isaac_py.backends.base import Launcher, rounding, scalar_layout
from isaac_py.core.errors import DeviceError
from isaac_py.core.function import FunctionWriter
from isaac_py.core.launch import Launch, Schedule

# Python packs a `long` several times faster than a `long long`.
_INT64 = "l" if struct.calcsize("l") == 8 else "q"


class LoadedKernel(NamedTuple):
    kernel: cl.Kernel
    lock: Any  # a kernel holds its arguments until it is enqueued


@cache
def _bare_enqueue(holds_gil: bool = True) -> Any:
    """That of the loader which PyOpenCL uses, where symbols can be looked up through a module.
    PyOpenCL's own asks for an event with each launch, which costs more than a small kernel."""
    library = (ctypes.PyDLL if holds_gil else ctypes.CDLL)(cl._cl.__file__)
    return getattr(library, "clEnqueueNDRangeKernel", None)


class _Launcher:
    def __init__(self, launch: Launch, loaded: LoadedKernel, schedule: Schedule) -> None:
        self.kernel, self.lock = loaded
        self.sizes = struct.pack(f"{len(launch.sizes)}{_INT64}", *launch.sizes)
        scalar_format, scalar_slots = scalar_layout(launch, schedule)
        layout = f"{len(launch.pointers)}{_INT64}{scalar_format}{len(self.sizes)}s"
        self.pack = rounding(struct.Struct(layout).pack, launch)
        self.slots = *launch.pointers, *scalar_slots
        self.grid = (launch.blocks * launch.threads,), (launch.threads,)

    def bare_arguments(self) -> tuple[Any, ...]:
        """All that follow the queue."""
        grid = (ctypes.byref(ctypes.c_size_t(*each)) for each in self.grid)
        return ctypes.c_void_p.from_param(self.kernel.int_ptr), 1, None, *grid, 0, None, None

    def fail(self, status: int) -> NoReturn:
        reason = cl.status_code.to_string(status, "error %d")
        raise DeviceError(f"OpenCL could not launch {self.kernel.function_name}: {reason}")


class HostLauncher(_Launcher):
    """Returns when the kernel has run, which keeps the arrays alive and is what NumPy does.
    A queue that is `immediate` runs a kernel within the call that enqueues it."""

    def __init__(
        self,
        launch: Launch,
        loaded: LoadedKernel,
        schedule: Schedule,
        queue: Any,
        *,
        immediate: bool,
        holds_gil: bool,
        take_seat: Callable[[], None] | None,
    ) -> None:
        super().__init__(launch, loaded, schedule)
        self.take_seat = take_seat
        self.queue, self.waits = queue, not (immediate and _bare_enqueue())
        self.enqueue: Callable[[], Any]
        if self.waits:
            self.enqueue = partial(cl.enqueue_nd_range_kernel, queue, self.kernel, *self.grid)
        else:
            handle = ctypes.c_void_p.from_param(queue.int_ptr)
            self.enqueue = partial(_bare_enqueue(holds_gil), handle, *self.bare_arguments())

    def __call__(self, values: list[Any], /) -> None:
        fields = self.pack(*[values[slot] for slot in self.slots], self.sizes)
        if self.take_seat:
            self.take_seat()
        with self.lock:
            self.kernel._set_arg_buf(0, fields)
            outcome = self.enqueue()
        if self.waits:
            outcome.wait()
        elif outcome:
            self.fail(outcome)

    def write(self, code: FunctionWriter, values: list[str]) -> None:
        """Adds lines that do the same."""
        name = code.name
        fields = ", ".join([*(values[slot] for slot in self.slots), name(self.sizes, "sizes")])
        set_fields, pack = name(self.kernel._set_arg_buf, "set"), name(self.pack, "pack")
        if self.take_seat:
            code.add(f"{name(self.take_seat, 'take_seat')}()")
        code.add(f"with {name(self.lock, 'lock')}:")
        code.add(f" {set_fields}(0, {pack}({fields})); outcome = {name(self.enqueue, 'enqueue')}()")
        code.add(
            "outcome.wait()" if self.waits else f"if outcome: {name(self.fail, 'fail')}(outcome)"
        )


def buffer_launcher(launch: Launch, loaded: LoadedKernel, schedule: Schedule) -> Launcher:
    prepared = _Launcher(launch, loaded, schedule)
    (kernel, lock), pack, sizes = loaded, prepared.pack, prepared.sizes
    pick, count = itemgetter(*prepared.slots, -1), len(launch.pointers)
    enqueue, arguments = _bare_enqueue(), prepared.bare_arguments()
    set_bytes, set_buffer = kernel._set_arg_buf, kernel.set_arg

    def run(values: list[Any]) -> None:
        picked = pick(values)
        pointers = picked[:count]
        with lock:
            set_bytes(0, pack(*[each.offset for each in pointers], *picked[count:-1], sizes))
            for index, pointer in enumerate(pointers, 1):
                set_buffer(index, pointer.buffer)
            if not enqueue:
                cl.enqueue_nd_range_kernel(values[-1], kernel, *prepared.grid)
            elif status := enqueue(ctypes.c_void_p(values[-1].int_ptr), *arguments):
                prepared.fail(status)

    return run
