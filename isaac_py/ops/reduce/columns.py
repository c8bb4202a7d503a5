"""A group of threads across the columns, for GPUs. It takes any dtypes and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import ceil_div
from isaac_py.ops.elementwise.fit import serves
from isaac_py.ops.reduce.base import (
    COMBINE,
    MAX_CLUSTER,
    MAX_SPLIT,
    RESIDENT_THREADS,
    ReduceFamily,
    gpu_tiling,
    shares,
)
from isaac_py.ops.reduce.problem import Reduction


@dataclass(frozen=True)
class Columns(ReduceFamily):
    threads: int
    loads: int  # rows that a thread has in flight
    threads_across: int
    max_split: int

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
            "max_split": (1, MAX_CLUSTER, MAX_SPLIT),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(128, 4, 1 << shift, split) for shift in range(8) for split in (MAX_SPLIT, 1)]

    def valid(self) -> bool:
        fits = self.threads_across <= self.threads <= self.device.max_threads
        return fits and (self.threads == 128 or self.loads == 8)

    @property
    def _resident(self) -> int:
        return RESIDENT_THREADS // self.threads // (2 if self.loads > 4 else 1)

    def tiling(self) -> Tiling:
        size, levels = ITEMSIZE[self.dtype], self.threads // self.threads_across
        width, step = self.threads_across * _columns(size), levels * self.loads
        # A narrow tile uses only part of each cache line that it asks for.
        nbytes = step * (width * size + 16)
        finish = self.threads * 4 * levels.bit_length()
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
