"""PyOpenCL arrays, which run on their own queue."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from isaac_py.arrays.base import Library, Place, ScratchAllocator, operand_from_bytes
from isaac_py.arrays.numpy_ import dtype_name
from isaac_py.backends.base import Driver
from isaac_py.backends.opencl.driver import BufferPointer
from isaac_py.core.dtypes import numpy_dtype
from isaac_py.core.operand import Operand

_NO_MEMORY = object()


def _pointer(array: Any) -> BufferPointer:
    buffer = array.base_data
    # Sub-buffers are named by their parent, so that overlaps between them are seen.
    if isinstance(buffer, cl.Buffer) and (parent := buffer.associated_memobject) is not None:
        return BufferPointer(parent, buffer.offset + array.offset)
    return BufferPointer(buffer, array.offset)


@lru_cache(maxsize=16)
def _scratch_pool(queue: Any) -> Any:
    """A GPU's buffers are slow to make and free. On one in-order queue, reusing them is safe."""
    return pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))


class PyOpenCL(Library):
    name = "PyOpenCL"
    array_type = pyopencl.array.Array
    tracks_new_arrays = True

    def inspect(self, arrays: Sequence[Any]) -> tuple[Hashable, list[BufferPointer]]:
        key = tuple([(x.queue, x.shape, x.strides, x.dtype, x.offset & 15) for x in arrays])
        return (key, arrays[0].allocator), [_pointer(array) for array in arrays]

    def describe(self, array: Any, name: str, written: bool) -> tuple[Operand, Place]:
        queue = array.queue
        if (
            queue is None
            or queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        ):
            raise ValueError(f"{name} needs an in-order queue; pass {name}.with_queue(queue)")
        operand = operand_from_bytes(array, dtype_name(array.dtype), array.offset, name)
        return operand, Place("opencl", queue)

    def allocator(self, like: Any, result: Operand) -> Callable[[], tuple[Any, BufferPointer]]:
        # Copying an array's description is ten times faster than PyOpenCL's checks of a new one.
        layout = like.queue, result.shape, numpy_dtype(result.dtype)
        blank = pyopencl.array.Array(*layout, allocator=like.allocator, data=_NO_MEMORY)

        def allocate() -> tuple[Any, BufferPointer]:
            array = blank._new_with_changes(None, 0)
            return array, BufferPointer(array.base_data)

        return allocate

    def scratch_allocator(self, place: Place, driver: Driver) -> ScratchAllocator:
        def allocate(nbytes: int, queue: Any) -> tuple[BufferPointer, Any]:
            buffer = _scratch_pool(queue).allocate(nbytes)
            return BufferPointer(buffer), buffer

        return allocate

    def stream_getter(self, place: Place, driver: Driver) -> Callable[[], Any]:
        return lambda: place.which

    @staticmethod
    def before_launch(arrays: Sequence[Any]) -> None:
        """An array may still be being written on a queue that it had earlier."""
        queue = arrays[0].queue
        if events := [each for x in arrays for each in x.events if each.command_queue != queue]:
            cl.enqueue_barrier(queue, wait_for=events)

    @staticmethod
    def after_write(arrays: Sequence[Any]) -> None:
        for array in arrays:
            array.add_event(cl.enqueue_marker(array.queue))


LIBRARY = PyOpenCL()
