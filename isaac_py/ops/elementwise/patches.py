"""Square tiles, for GPUs, where an input is transposed against the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule
from isaac_py.core.operand import ceil_div
from isaac_py.ops.elementwise.fit import serves
from isaac_py.ops.elementwise.problem import Elementwise

SIDE = 32


@dataclass(frozen=True)
class Patches(Family[Elementwise]):
    threads: int

    family = "patches"
    templates = ("elementwise/patches.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return {"threads": (64, 128, 256)} if serves("gpu", device, dtype) else {}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(256,)]

    def valid(self) -> bool:
        return self.threads <= self.device.max_threads

    def accepts(self, problem: Elementwise) -> bool:
        return problem.transposed

    def tiling(self) -> Tiling:
        nbytes = SIDE**2 * ITEMSIZE[self.dtype]
        return Tiling((1, SIDE**2, 1), SIDE**2, 2 * nbytes, nbytes, resident=1024 // self.threads)

    def enqueue(self, problem: Elementwise, split: int, schedule: Schedule) -> None:
        walk = problem.walk
        rows, columns = walk.kept.sizes[-2:]
        blocks = walk.results // (rows * columns) * ceil_div(rows, SIDE) * ceil_div(columns, SIDE)
        source = walk.source(
            self.templates[0], (), modes=walk.modes("kept"), side=SIDE, threads=self.threads
        )
        schedule.launches.append(
            Launch(source, blocks, self.threads, walk.slots, tuple(walk.arguments()))
        )
