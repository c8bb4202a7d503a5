"""Vectors along rows, for OpenCL on CPUs. It takes any dtypes and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule
from isaac_py.core.operand import ceil_div, round_up
from isaac_py.ops.elementwise.fit import GRAINS_KB, cpu_blocks, native_lanes, serves
from isaac_py.ops.elementwise.problem import Elementwise


@dataclass(frozen=True)
class Cpu(Family[Elementwise]):
    lanes: int
    grain_kb: int  # the least that is worth a work-group of its own

    family = "cpu"
    templates = ("elementwise/cpu.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return {"lanes": (4, 8, 16), "grain_kb": GRAINS_KB} if serves("cpu", device, dtype) else {}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(native_lanes(device, dtype), GRAINS_KB[1])]

    def tiling(self) -> Tiling:
        nbytes = self.lanes * ITEMSIZE[self.dtype]
        return Tiling((self.lanes, self.lanes, 1), self.lanes, 2 * nbytes, nbytes)

    def enqueue(self, problem: Elementwise, split: int, schedule: Schedule) -> None:
        walk = problem.walk
        blocks = cpu_blocks(self.device, problem.nbytes, self.grain_kb)
        share = round_up(ceil_div(walk.results, blocks), 64)  # whole cache lines
        source = walk.source(
            self.templates[0], ("share",), modes=walk.modes("kept"), lanes=self.lanes
        )
        sizes = (*walk.arguments(self.lanes), share)
        schedule.launches.append(
            Launch(source, ceil_div(walk.results, share), 1, walk.slots, sizes)
        )
