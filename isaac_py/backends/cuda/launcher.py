"""Prepared launches: a call packs its values into one buffer and makes one driver call."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Hashable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

from cuda.bindings import driver as cu

from isaac_py.backends.base import rounding, scalar_layout
from isaac_py.backends.cuda.calls import check, current, raw_function
from isaac_py.core.errors import DeviceError
from isaac_py.core.function import FunctionWriter
from isaac_py.core.launch import Launch, Schedule, TensorMap

# A CUlaunchConfig is (grid, block, shared bytes), the stream, then its attributes.
_GEOMETRY = struct.Struct("7I4x")
_ATTRIBUTE_LIST = struct.Struct("QI12x")
_ATTRIBUTE = struct.Struct("I4x3I52x")
_CONFIG_LAYOUT = "=32sQ24s"
_MAX_ARGUMENT_BYTES = 4096
_WRONG_CONTEXT = (cu.CUresult.CUDA_ERROR_INVALID_CONTEXT, cu.CUresult.CUDA_ERROR_INVALID_HANDLE)

_MAP_BYTES = 128
_MAP_TYPE = {1: 0, 2: 1, 4: 2, 8: 4}  # CUtensorMapDataType: unsigned integers of each size
_MAP_SWIZZLE = {0: 0, 32: 1, 64: 2, 128: 3}
_MAP_PROMOTE_128_BYTES = 2  # 256 costs a sixth more time where rows straddle cache lines
_MAP_UNIT_STEPS = struct.pack("5I", 1, 1, 1, 1, 1)
_MAP_PACKERS = {
    rank: [struct.Struct(each).pack for each in (f"{rank}Q", f"{rank - 1}Q", f"{rank}I")]
    for rank in range(1, 6)
}
_PLACEHOLDER = ctypes.c_void_p(0x7F00_1234_5600)
_PLACEHOLDER_BYTES = bytes(_PLACEHOLDER)


class _PerThread(threading.local):
    """The driver reads these buffers after the GIL is released, so threads cannot share them."""

    def __init__(self) -> None:
        config_bytes = struct.calcsize(_CONFIG_LAYOUT)
        memory = ctypes.create_string_buffer(config_bytes + _MAX_ARGUMENT_BYTES)
        self.parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory) + config_bytes)
        self.launch = memoryview(memory), ctypes.byref(memory), ctypes.byref(self.parameters)
        room = ctypes.create_string_buffer(2 * _MAP_BYTES)
        start = -ctypes.addressof(room) % _MAP_BYTES
        self.map = ctypes.byref(room, start), memoryview(room)[start : start + _MAP_BYTES]


_per_thread = _PerThread()
_attribute_memory: list[Any] = []
_layouts: dict[Hashable, tuple[Any, Any, Any]] = {}


@cache
def _attributes(cluster: int, overlap: bool) -> bytes:
    ids = cu.CUlaunchAttributeID
    attributes = []
    if cluster > 1:
        attributes.append((ids.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster, 1, 1))
    if overlap:
        attributes.append((ids.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0))
    memory = ctypes.create_string_buffer(b"".join(_ATTRIBUTE.pack(*each) for each in attributes))
    _attribute_memory.append(memory)
    return _ATTRIBUTE_LIST.pack(ctypes.addressof(memory), len(attributes))


def _encode(tensor: TensorMap, context: Any) -> bytes:
    """A descriptor without its first 8 bytes, which hold the address and change with each call."""
    _, itemsize, shape, byte_strides, box, swizzle_bytes = tensor
    pointer, written = _per_thread.map
    rank = len(shape)
    pack_shape, pack_strides, pack_box = _MAP_PACKERS[rank]
    arguments = (
        *(pointer, _MAP_TYPE[itemsize], rank, _PLACEHOLDER),
        *(pack_shape(*shape), pack_strides(*byte_strides), pack_box(*box)),
        *(_MAP_UNIT_STEPS, 0, _MAP_SWIZZLE[swizzle_bytes], _MAP_PROMOTE_128_BYTES, 0),
    )
    encode = raw_function("cuTensorMapEncodeTiled")
    if encode(*arguments):
        with current(context):
            check((encode(*arguments),))
    descriptor: bytes = written.tobytes()
    if not descriptor.startswith(_PLACEHOLDER_BYTES):
        raise DeviceError("this driver lays out tensor maps in an unknown way; upgrade isaac_py")
    return descriptor[8:]


def _launch_in_context(context: Any, *arguments: Any) -> int:
    if status := raw_function("cuCtxPushCurrent")(ctypes.c_void_p(int(context))):
        return int(status)
    try:
        return int(raw_function("cuLaunchKernelEx")(*arguments))
    finally:
        raw_function("cuCtxPopCurrent")(None)


def _layout(launch: Launch, schedule: Schedule, map_slots: Sequence[int]) -> tuple[Any, Any, Any]:
    """Functions that put a call's values in order, pack them, and pack the launch's sizes."""
    # A launch appends its constants to the call's values, and counts them from the end.
    order = [-3, schedule.slots, -2]
    for position, slot in enumerate(map_slots, -3 - len(map_slots)):
        order += slot, position
    scalar_format, scalar_slots = scalar_layout(launch, schedule)
    order += *launch.pointers, *scalar_slots, -1
    sizes = struct.Struct(f"{len(launch.sizes)}q")
    fields = f"{'Q120s' * len(map_slots)}{len(launch.pointers)}Q{scalar_format}{sizes.size}s"
    pack = rounding(struct.Struct(_CONFIG_LAYOUT + fields).pack_into, launch)
    return itemgetter(*order), pack, sizes.pack


class CudaLaunch:
    """`overlap` lets the launch start while the kernel before it drains. `alone` says that no
    other device could be current."""

    __slots__ = ("constants", "context", "function", "launch_kernel", "pack", "pick")

    def __init__(
        self,
        launch: Launch,
        function: Any,
        schedule: Schedule,
        context: Any,
        overlap: bool,
        alone: bool,
    ) -> None:
        constants: list[bytes] = []
        map_slots: tuple[int, ...] = ()
        for tensor in launch.tensor_maps:
            constants.append(_encode(tensor, context) if tensor else b"")
            map_slots += (tensor.slot if tensor else 0,)
        key = launch.source.identity, launch.pointers, map_slots, schedule.arrays, schedule.slots
        layout = _layouts.get(key) or _layouts.setdefault(key, _layout(launch, schedule, map_slots))
        self.pick, self.pack, pack_sizes = layout
        geometry = _GEOMETRY.pack(launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        constants += geometry, _attributes(launch.cluster, overlap), pack_sizes(*launch.sizes)
        self.constants = constants
        self.function, self.context = function, context
        self.launch_kernel = (
            raw_function("cuLaunchKernelEx") if alone else partial(_launch_in_context, context)
        )

    def __call__(self, values: list[Any]) -> None:
        memory, config, parameters = _per_thread.launch
        values += self.constants
        self.pack(memory, 0, *self.pick(values))
        if status := self.launch_kernel(config, self.function, parameters, None):
            self.retry(status)

    def retry(self, status: int) -> None:
        """A thread that has made no CUDA call has no context yet. Other failures are raised."""
        if status in _WRONG_CONTEXT:
            _, config, parameters = _per_thread.launch
            status = _launch_in_context(self.context, config, self.function, parameters, None)
        check((status,))


def write_launches(code: FunctionWriter, launches: Sequence[CudaLaunch], values: list[str]) -> None:
    """What calling each would do, with no frame or list in between."""
    name = code.name
    code.add(f"memory, config, parameters = {name(_per_thread, 'per_thread')}.launch")
    for each in launches:
        fields = each.pick(values + [name(constant, "constant") for constant in each.constants])
        code.add(f"{name(each.pack, 'pack')}(memory, 0, {', '.join(fields)})")
        arguments = f"config, {name(each.function, 'kernel')}, parameters, None"
        launch = f"{name(each.launch_kernel, 'launch')}({arguments})"
        code.add(f"if status := {launch}: {name(each.retry, 'retry')}(status)")
