"""Vectors along rows, for OpenCL on CPUs. It takes any dtypes and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule
from isaac_py.core.operand import ceil_div, round_up
from isaac_py.ops.elementwise.problem import Elementwise
from isaac_py.ops.elementwise.walk import Axes
from isaac_py.ops.fit import (
    GRAINS_KB,
    cpu_blocks,
    native_lanes,
    near_native,
    serves,
    streamed_bytes,
)

_TURNED_TILE, _THIN_TILE = (256, 256), 256
_STREAMED_RUN_BYTES = 16384  # the ends of a run go through the cache


@dataclass(frozen=True)
class Cpu(Family[Elementwise]):
    lanes: int
    grain_kb: int  # the least that is worth waking threads for

    family = "cpu"
    templates = ("elementwise/cpu.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return {"lanes": (4, 8, 16), "grain_kb": GRAINS_KB} if serves("cpu", device, dtype) else {}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(native_lanes(device, dtype), GRAINS_KB[1])]

    def valid(self) -> bool:
        return near_native(self.lanes, self.device, self.dtype)

    def tiling(self) -> Tiling:
        nbytes = self.lanes * ITEMSIZE[self.dtype]
        return Tiling((self.lanes, self.lanes, 1), self.lanes, 2 * nbytes, nbytes)

    def enqueue(self, problem: Elementwise, split: int, schedule: Schedule) -> None:
        walk, kept = problem.walk, problem.walk.kept.padded(2)
        itemsize = ITEMSIZE[walk.out.dtype]
        # Bytes fill a register only in the longest vectors.
        lanes = 16 if itemsize == 1 else self.lanes
        blocks = cpu_blocks(self.device, problem.nbytes, self.grain_kb)
        *_, height, width = kept.sizes
        if width < lanes // 2 < height:  # vectors are better filled down the columns
            order = *range(len(kept.sizes) - 2), -1, -2
            sizes, *strides = (tuple(row[i] for i in order) for row in (kept.sizes, *kept.strides))
            kept, height, width = Axes(sizes, strides), width, _THIN_TILE
        elif problem.transposed:
            height, width = _TURNED_TILE
        else:
            share = round_up(ceil_div(walk.results, blocks), 64)  # whole cache lines
            height, width = ceil_div(share, width), min(share, width)
        walk = walk._replace(kept=kept)
        rows, columns = kept.sizes[-2:]
        tops, lefts = ceil_div(rows, height), ceil_div(columns, width)
        planes = walk.results // (rows * columns)
        tiles = ceil_div(planes * tops * lefts, blocks)
        large = walk.results * itemsize >= streamed_bytes(self.device)
        own = {"planes": planes, "tops": tops, "lefts": lefts, "height": height, "width": width}
        own |= {"tiles": tiles, "large": large and width * itemsize >= _STREAMED_RUN_BYTES}
        turns = problem.transposed and min(rows, columns) >= lanes
        turned = ["t" if turns and s[-2] == 1 < abs(s[-1]) else "-" for s in kept.strides[:-1]]
        constants = {"modes": walk.modes("kept"), "turned": "".join(turned)}
        source = walk.source(self.templates[0], tuple(own), lanes=lanes, **constants)
        arguments = (*walk.arguments(lanes), *own.values())
        blocks = ceil_div(planes * tops * lefts, tiles)
        schedule.launches.append(Launch(source, blocks, 1, walk.slots, arguments))
