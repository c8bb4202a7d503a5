"""Launches that move signs into and out of packed words."""

import math
from functools import cache
from typing import NamedTuple

from isaac_py.core.device import Device
from isaac_py.core.dtypes import C_TYPE, FLOATS, ITEMSIZE
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.core.operand import VECTOR_BYTES, Operand, Shape, ceil_div, collapse
from isaac_py.ops.convert import Slotted
from isaac_py.ops.xnor.problem import words_for

_INFINITY = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0xFF << 23, "float64": 0x7FF << 52}
_CPU_BLOCK_WORDS = 4096  # enough work to be worth another thread


def lanes_of(device: Device) -> int:
    """32-bit words in the CPU's widest register."""
    return min(16, max(4, device.vector_bytes // 4))


def without(sizes: Shape, axis: int) -> Shape:
    return sizes[:axis] + sizes[axis + 1 :]


def words_shape(shape: Shape, axis: int) -> Shape:
    return *without(shape, axis), words_for(shape[axis])


class _Lines(NamedTuple):
    """An array as lines along one axis."""

    sizes: Shape  # of the other axes, merged where they can be
    strides: Shape
    step: int

    @classmethod
    def of(cls, operand: Operand, axis: int) -> "_Lines":
        sizes, (strides,) = collapse(without(operand.shape, axis), [without(operand.strides, axis)])
        return cls(sizes or (1,), strides or (0,), operand.strides[axis])

    def launch(
        self,
        template: str,
        constants: dict[str, int | str],
        blocks: int,
        slots: tuple[int, int],
        length: int,
        **sizes: int,
    ) -> Launch:
        source = _source(template, len(self.sizes), tuple(sizes), tuple(constants.items()))
        fixed = math.prod(self.sizes), length, words_for(length), self.step
        values = *fixed, *self.sizes, *self.strides, *sizes.values()
        return Launch(source, blocks, int(constants["threads"]), slots, values)


@cache
def _source(
    template: str, rank: int, extra: tuple[str, ...], constants: tuple[tuple[str, int | str], ...]
) -> Source:
    axes = (f"{field}{axis}" for field in ("size", "stride") for axis in range(rank))
    signature = Signature(("values", "packed"), ("lines", "length", "words", "step", *axes, *extra))
    return Source(f"xnor/{template}.cl", signature, {"rank": rank, **dict(constants)})


def negative_range(dtype: str) -> dict[str, int | str]:
    bits = 8 * ITEMSIZE[dtype]
    sign = 1 << bits - 1
    first, count = (sign + 1, _INFINITY[dtype]) if dtype in FLOATS else (sign, sign)
    if dtype == "bool":
        first, count = 0, 1
    return {"raw": f"u{bits}", "first_negative": f"{first:#x}ul", "negatives": f"{count:#x}ul"}


def pack(source: Slotted, axis: int, target: int, device: Device, schedule: Schedule) -> None:
    slot, values = source
    lines, length, itemsize = _Lines.of(values, axis), values.shape[axis], ITEMSIZE[values.dtype]
    count, words = math.prod(lines.sizes), words_for(length)
    if not count * words:
        return
    constants, sizes = negative_range(values.dtype), {}
    across = 0 < abs(lines.strides[-1]) < abs(lines.step)
    bundle, threads = VECTOR_BYTES // itemsize, min(128, device.max_threads)

    def aligned(*strides: int) -> bool:
        return not values.misalignment and not any(stride % bundle for stride in strides)

    if device.kind == "cpu":
        template, across = "pack_cpu", across and lines.strides[-1] == 1
        block_words = min(words, 4 if across else _CPU_BLOCK_WORDS)
        sizes = {"block_words": block_words, "block_lines": _CPU_BLOCK_WORDS // block_words}
        blocks = ceil_div(words, block_words) * ceil_div(count, sizes["block_lines"])
        constants |= {"threads": 1, "lanes": lanes_of(device), "across": int(across)}
        constants["across_lines"] = _CPU_BLOCK_WORDS // 4
    elif across:
        template, dense, inner = "pack_across", lines.strides[-1] == 1, lines.sizes[-1]
        width, lanes = (bundle, 16) if dense else (1, 32)
        teams = ceil_div(count // inner * ceil_div(inner, width), lanes) * words
        blocks = ceil_div(teams * lanes, threads)
        constants |= {"threads": threads, "dense": int(dense), "lanes": lanes}
        constants["aligned"] = int(dense and aligned(lines.step, *lines.strides[:-1]))
    else:
        template, dense, each = "pack_along", lines.step == 1, 2 if itemsize < 4 else 1
        stretches = 32 * words // max(8, bundle)
        lanes = 32 if stretches > 16 * each else 4
        sizes = {"teams": ceil_div(stretches, lanes * each)}
        blocks = ceil_div(count * sizes["teams"] * lanes, threads)
        constants |= {"threads": threads, "dense": int(dense), "lanes": lanes, "each": each}
        constants["aligned"] = int(dense and aligned(*lines.strides))
    schedule.launches.append(
        lines.launch(template, constants, blocks, (slot, target), length, **sizes)
    )


@cache
def _unpack_source(dtype: str, across: bool, threads: int) -> Source:
    constants: dict[str, int | str] = {"value": C_TYPE[dtype], "minus": -(dtype != "bool")}
    constants |= {"across": int(across), "threads": threads}
    constants["team"] = 1 if across else min(threads, 32)
    constants["each"] = 512 if threads == 1 else 1 if across else 16
    signature = Signature(("values", "packed"), ("outer", "length", "inner", "words"))
    return Source("xnor/unpack.cl", signature, constants)


def unpack(words_slot: int, target: Slotted, axis: int, device: Device, schedule: Schedule) -> None:
    """`target` is dense."""
    slot, (dtype, shape, _, _) = target
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    threads = 1 if device.kind == "cpu" else min(256, device.max_threads)
    source, words = _unpack_source(dtype, inner > 1, threads), outer * ceil_div(length, 32)
    each, team = int(source.constants["each"]), int(source.constants["team"])
    teams = ceil_div(words, each) if inner == 1 else words * ceil_div(inner, each)
    if blocks := ceil_div(teams * team, threads):
        sizes = outer, length, inner, words_for(length)
        launch = Launch(source, blocks, threads, (slot, words_slot), sizes)
        schedule.launches.append(launch._replace(serial=words * inner < 2 * _CPU_BLOCK_WORDS))


def recode(
    values: Slotted,
    axis: int,
    words_slot: int,
    length: int,
    from_bytes: bool,
    big_endian: bool,
    device: Device,
    schedule: Schedule,
) -> None:
    slot, operand = values
    lines = _Lines.of(operand, axis)
    in_a_line = 4 * words_for(length) if from_bytes else operand.shape[axis]
    threads, each = (1, 16384) if device.kind == "cpu" else (min(256, device.max_threads), 4)
    constants: dict[str, int | str] = {"threads": threads, "each": each}
    constants["from_bytes"] = int(from_bytes)
    if blocks := ceil_div(math.prod(lines.sizes) * in_a_line, threads * each):
        slots = slot, words_slot
        schedule.launches.append(
            lines.launch("recode", constants, blocks, slots, length, big_endian=big_endian)
        )


@cache
def _thresholds_source(dtype: str, threads: int) -> Source:
    wide = "f32" if dtype in FLOATS else "i64"
    constants: dict[str, int | str] = {"source": C_TYPE[dtype], "threads": threads}
    constants["wide"] = C_TYPE[dtype] if dtype in ("float64", "uint64") else wide
    constants["round_up"] = "ceil" if dtype in FLOATS else "+"
    signature = Signature(("source", "target"), ("count", "stride"))
    return Source("xnor/thresholds.cl", signature, constants)


def whole_thresholds(
    slot: int, dtype: str, count: int, stride: int, device: Device, schedule: Schedule
) -> int:
    """The slot of a dense int32 copy."""
    target = schedule.scratch(4 * count)
    threads = 1 if device.kind == "cpu" else min(256, device.max_threads)
    blocks = 1 if device.kind == "cpu" else min(ceil_div(count, threads), 1024)
    source = _thresholds_source(dtype, threads)
    schedule.launches.append(Launch(source, blocks, threads, (slot, target), (count, stride)))
    return target
