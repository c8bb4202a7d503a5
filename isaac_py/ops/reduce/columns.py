"""A group of threads across the columns, for GPUs. It takes any dtypes and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import ceil_div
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


@dataclass(frozen=True)
class Columns(SplitFamily):
    threads: int
    loads: int  # rows that a thread has in flight
    threads_across: int

    family = "columns"
    templates = ("reduce/columns.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype):
            return {}
        return {
            "threads": (128, 256),
            "loads": (2, 4, 8),
            "threads_across": tuple(1 << shift for shift in range(9)),
            **cls.split_space(device),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        split = [(128, 4, 32), (128, 4, 1), (128, 8, 2), (128, 8, 4), (128, 8, 16)]
        split += [(256, 8, across) for across in (1, 2, 4, 8)]
        clustered = [(128, 4, 16), (128, 4, 64), (128, 4, 128), (128, 8, 8), (128, 8, 64)]
        whole = [(128, 2, 16), (256, 8, 4), (256, 8, 8)]
        limits = {MAX_SPLIT: split, MAX_CLUSTER: clustered, 1: whole}
        return [(limit, 0, *each) for limit, kernels in limits.items() for each in kernels]

    def valid(self) -> bool:
        fits = self.threads_across <= self.threads <= self.device.max_threads
        return fits and (self.threads == 128 or self.loads == 8)

    @property
    def _resident(self) -> int:
        return RESIDENT_THREADS // self.threads // (2 if self.loads > 4 else 1)

    def tiling(self) -> Tiling:
        size, levels = ITEMSIZE[self.dtype], self.threads // self.threads_across
        width, step = self.threads_across * _columns(size), levels * self.loads
        # Costs in bytes, fitted on an H100. Each row of a tile costs a request, however narrow,
        # and each column's state a scattered store if it goes to scratch memory.
        nbytes = step * (0.1 * width * size + 21) + 1200
        finish = self.threads * (4 + 6.7 * levels.bit_length()) + 0.25 * width
        finish += {1: 0, MAX_CLUSTER: 340, MAX_SPLIT: 14 * width}[self.max_split]
        resident = self._resident
        return gpu_tiling((1, width, step), nbytes, finish, resident, self.max_split)

    def enqueue(self, problem: Reduction, split: int, schedule: Schedule) -> None:
        walk, group = problem.walk, self.threads_across
        columns = pack = min(_columns(ITEMSIZE[problem.value_dtype]), walk.widest_pack)
        modes = walk.modes("kept", pack)
        if walk.kept.sizes[-1] % pack or modes[problem.leader] != "c":
            pack, modes = 1, "s" * len(modes)
        share, split = shares(walk.length, self.threads // group * self.loads, split)
        self.launch(
            problem,
            schedule,
            ceil_div(walk.results, group * columns),
            {"split": split, "share": share, "group_shift": group.bit_length() - 1},
            modes=modes,
            threads=self.threads,
            resident=self._resident,
            columns=columns,
            pack=pack,
            batch=self.loads,
        )


def _columns(itemsize: int) -> int:
    """Each column of a thread costs it a state's registers."""
    return 2 if itemsize == 8 else 4
