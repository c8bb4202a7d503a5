"""Short, dense rows that pass through shared memory, for GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import ceil_div
from isaac_py.ops.elementwise.fit import serves
from isaac_py.ops.reduce.base import RESIDENT_THREADS, ReduceFamily
from isaac_py.ops.reduce.problem import Reduction

_LONGEST_ROWS = (4, 8, 16, 32, 64)
_MAX_BATCH = 16
_STAGED_BYTES_A_THREAD = 64


@dataclass(frozen=True)
class Staged(ReduceFamily):
    threads: int
    longest_row: int

    family = "staged"
    templates = ("reduce/staged.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype):
            return {}
        return {"threads": (128, 256), "longest_row": _LONGEST_ROWS}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(256, 4), (128, 8), (128, 32), (128, 64)]

    def valid(self) -> bool:
        return self.threads <= self.device.max_threads

    def accepts(self, problem: Reduction) -> bool:
        walk = problem.walk
        length, ranks = walk.length, (len(walk.kept.sizes), len(walk.reduced.sizes))
        shortest = self.longest_row // 2 + 1 if self.longest_row > _LONGEST_ROWS[0] else 1
        if not shortest <= length <= self.longest_row or ranks != (2, 1) or walk.kept.sizes[0] != 1:
            return False
        layouts = zip(walk.inputs, walk.kept.strides, walk.reduced.strides, strict=False)
        return all(
            (x.misalignment, kept[1], along) == (0, length, (1,)) for x, kept, along in layouts
        )

    def tiling(self) -> Tiling:
        count = self.threads * _STAGED_BYTES_A_THREAD // max(ITEMSIZE[self.dtype], 4)
        tile = count // self.longest_row, 1, self.longest_row
        nbytes, finish = 1.4 * count * ITEMSIZE[self.dtype], 12 * self.threads  # as on an H100
        return Tiling(tile, count, nbytes, finish, resident=2 * RESIDENT_THREADS // self.threads)

    def enqueue(self, problem: Reduction, split: int, schedule: Schedule) -> None:
        walk = problem.walk
        values = _STAGED_BYTES_A_THREAD // ITEMSIZE[problem.value_dtype]
        pack, batch = min(walk.widest_pack, values), min(self.longest_row, _MAX_BATCH)
        # A multiple of `pack` rows keeps the next block aligned.
        rows = self.threads * values // walk.length // pack * pack
        self.launch(
            problem,
            schedule,
            ceil_div(walk.results, rows),
            {"split": 1, "share": rows},
            direction="reduced",
            modes="c" * len(walk.inputs),
            threads=self.threads,
            resident=RESIDENT_THREADS // self.threads,
            loads=values // pack,
            pack=pack,
            batch=batch,
            group=self.longest_row // batch,
        )
