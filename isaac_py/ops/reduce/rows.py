"""A group of threads along each row, for GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import VECTOR_BYTES, ceil_div
from isaac_py.ops.fit import serves
from isaac_py.ops.reduce.base import (
    COMBINE,
    MAX_SPLIT,
    RESIDENT_THREADS,
    SplitFamily,
    gpu_tiling,
    shares,
)
from isaac_py.ops.reduce.problem import Reduction

_MAX_BATCH = 32


@dataclass(frozen=True)
class Rows(SplitFamily):
    threads: int
    loads: int  # packs that a thread has in flight
    threads_per_row: int

    family = "rows"
    templates = ("reduce/rows.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype):
            return {}
        return {
            "threads": (128, 256, 512, 1024),
            "loads": (2, 4),
            "threads_per_row": tuple(1 << shift for shift in range(11)),
            **cls.split_space(device),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        groups = [(1, 0, 128, loads, 1 << shift) for loads in (4, 2) for shift in range(5)]
        return [*groups, (MAX_CLUSTER, 0, 128, 2, 128), (MAX_SPLIT, 0, 128, 4, 128)]

    def valid(self) -> bool:
        whole_block = self.threads_per_row == self.threads
        shares_block = self.threads_per_row < self.threads == 128 and self.max_split == 1
        return self.threads <= self.device.max_threads and (whole_block or shares_block)

    def accepts(self, problem: Reduction) -> bool:
        return problem.along_rows and super().accepts(problem)

    def tiling(self) -> Tiling:
        group, resident = self.threads_per_row, RESIDENT_THREADS // self.threads
        step = group * self.loads * VECTOR_BYTES // ITEMSIZE[self.dtype]
        rows = self.threads // group
        # Costs in bytes, fitted on an H100. A small group uses only part of each line it asks for.
        nbytes = self.threads * self.loads * VECTOR_BYTES * (0.8 + 2.8 / group) + 230
        finish = self.threads * (4 + 1.3 * group.bit_length())
        finish += 150 * (self.max_split == MAX_CLUSTER)
        return gpu_tiling((rows, 1, step), nbytes, finish, resident, self.max_split)

    def enqueue(self, problem: Reduction, split: int, schedule: Schedule) -> None:
        walk, leader, group = problem.walk, problem.leader, self.threads_per_row
        pack = walk.widest_pack
        phases = walk.phases(leader, "reduced", pack)
        # Packs cannot cross from one stretch of a row to the next.
        crosses = len(walk.reduced.sizes) > 1 and (walk.reduced.sizes[-1] % pack or any(phases))
        if crosses or walk.reduced.strides[leader][-1] != 1:
            pack, loads = 1, self.loads * min(pack, 4)
        else:
            loads = min(self.loads, _MAX_BATCH // pack)
        share, split = shares(walk.length, group * loads * pack, split)
        self.launch(
            problem,
            schedule,
            ceil_div(walk.results, self.threads // group),
            {
                "split": split,
                "share": share,
                "group_shift": group.bit_length() - 1,
                "phase": phases[0],
            },
            direction="reduced",
            modes=walk.modes("reduced", pack, leader),
            leader=leader,
            threads=self.threads,
            resident=RESIDENT_THREADS // self.threads,
            loads=loads,
            pack=pack,
            run=pack,
            batch=loads * pack,
        )
