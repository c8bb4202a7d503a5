"""Aligned packs of neighbours, for GPUs. It takes any dtypes and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule
from isaac_py.core.operand import VECTOR_BYTES, Operand, ceil_div
from isaac_py.ops.elementwise.problem import Elementwise
from isaac_py.ops.fit import serves


@dataclass(frozen=True)
class Packs(Family[Elementwise]):
    threads: int
    loads: int  # packs that a thread takes

    family = "packs"
    templates = ("elementwise/packs.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return (
            {"threads": (128, 256, 512), "loads": (1, 2, 4)} if serves("gpu", device, dtype) else {}
        )

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(128, 1), (256, 1), (256, 2)]

    def valid(self) -> bool:
        return self.threads <= self.device.max_threads

    def tiling(self) -> Tiling:
        nbytes = self.threads * self.loads * VECTOR_BYTES
        count = nbytes // ITEMSIZE[self.dtype]
        return Tiling((count, 1, 1), count, 2 * nbytes, nbytes, resident=2048 // self.threads)

    def enqueue(self, problem: Elementwise, split: int, schedule: Schedule) -> None:
        walk, loads = problem.walk, self.loads
        pack = min(walk.widest_pack, VECTOR_BYTES // ITEMSIZE[walk.out.dtype])
        ragged = len(walk.kept.sizes) > 1 and walk.kept.sizes[-1] % pack
        gathered, arrays = "", (*walk.inputs, walk.out)
        in_order = Operand.dense(walk.out.dtype, walk.kept.sizes).strides
        dense = [
            strides == in_order and not array.misalignment
            for array, strides in zip(arrays, walk.kept.strides, strict=True)
        ]
        if ragged and dense[-1]:
            gathered = "".join("d" if each else "g" for each in dense[:-1])
        elif (
            ragged
            or walk.kept.strides[-1][-1] != 1
            or any(walk.phases(len(walk.inputs), "kept", pack))
        ):
            pack, loads = 1, min(loads * pack, 8)
        source = walk.source(
            self.templates[0],
            (),
            modes=walk.modes("kept", pack),
            gathered=gathered,
            pack=pack,
            threads=self.threads,
            loads=loads,
        )
        blocks = ceil_div(walk.results, self.threads * loads * pack)
        schedule.launches.append(
            Launch(source, blocks, self.threads, walk.slots, tuple(walk.arguments()))
        )
