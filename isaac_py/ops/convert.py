"""A strided copy that converts, for the rare operand that an op's kernels cannot take as it is."""

import math
from functools import cache

from isaac_py.core.device import Device
from isaac_py.core.dtypes import C_TYPE, ITEMSIZE
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.core.operand import Operand, Shape, ceil_div, collapse

# A slot of a schedule, and how the array at that address is laid out.
Slotted = tuple[int, Operand]

_CONVERT, _TRANSPOSE = "convert/convert.cl", "convert/transpose.cl"
_TILE_LOG2 = 11


@cache
def _source(template: str, size: str, source: str, target: str, rank: int, **others: int) -> Source:
    axes = (f"{field}{axis}" for field in ("size", "from", "to") for axis in range(rank))
    constants: dict[str, int | str] = {"source": C_TYPE[source], "target": C_TYPE[target]}
    constants |= {"rank": rank, **others}
    return Source(template, Signature(("source", "target"), (size, *axes)), constants)


def _fastest_axis(strides: Shape) -> int:
    return min(range(len(strides)), key=lambda axis: abs(strides[axis]) or math.inf, default=0)


def convert(source: Slotted, target: Slotted, device: Device, schedule: Schedule) -> None:
    """Copy `source`, which may broadcast, over `target`."""
    (source_slot, old), (target_slot, new) = source, target
    count = math.prod(new.shape)
    if not count:
        return
    shape, strides = collapse(new.shape, [old.broadcast_strides(new.shape, "input"), new.strides])
    threads, each = (1, 16384) if device.kind == "cpu" else (min(256, device.max_threads), 4)
    types = (old.dtype, new.dtype, len(shape))
    down, across = map(_fastest_axis, strides)
    if down != across and shape[down] * shape[across] >= 1 << _TILE_LOG2:
        order = [axis for axis in range(len(shape)) if axis not in (down, across)] + [down, across]
        shape, *strides = (tuple(row[axis] for axis in order) for row in (shape, *strides))
        down_log2, across_log2 = ((size - 1).bit_length() for size in shape[-2:])
        size = min(down_log2, max(_TILE_LOG2 // 2, _TILE_LOG2 - across_log2))
        kernel = _source(_TRANSPOSE, "down_log2", *types, threads=threads, tile_log2=_TILE_LOG2)
        tiles = ceil_div(shape[-2], 1 << size) * ceil_div(shape[-1], 1 << _TILE_LOG2 - size)
        blocks = math.prod(shape[:-2]) * tiles
    else:
        kernel = _source(_CONVERT, "count", *types, threads=threads, each=each)
        size, blocks = count, ceil_div(count, threads * each)
    sizes = (size, *shape, *strides[0], *strides[1])
    schedule.launches.append(Launch(kernel, blocks, threads, (source_slot, target_slot), sizes))


def dense_scratch(dtype: str, shape: tuple[int, ...], schedule: Schedule) -> Slotted:
    return schedule.scratch(math.prod(shape) * ITEMSIZE[dtype]), Operand.dense(dtype, shape)


def converted(source: Slotted, dtype: str, device: Device, schedule: Schedule) -> Slotted:
    """`source` itself if it has this dtype, else a copy in scratch memory."""
    operand = source[1]
    if operand.dtype == dtype:
        return source
    # An axis that is broadcast stays so, and costs no memory.
    axes = list(zip(operand.shape, operand.strides, strict=True))
    stored = tuple(size if stride else min(size, 1) for size, stride in axes)
    slot, copy = dense_scratch(dtype, stored, schedule)
    convert((source[0], operand._replace(shape=stored)), (slot, copy), device, schedule)
    return slot, Operand(dtype, operand.shape, copy.broadcast_strides(operand.shape, "input"))
