"""Vectors along rows or across columns, for OpenCL on CPUs."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import ceil_div
from isaac_py.ops.fit import (
    CPU_BLOCKS_A_UNIT,
    GRAINS_KB,
    cpu_blocks,
    native_lanes,
    near_native,
    serves,
)
from isaac_py.ops.reduce.base import COMBINE, MAX_SPLIT, ReduceFamily, shares
from isaac_py.ops.reduce.problem import Reduction

_STRIP = 1024  # columns, whose states fit in the first-level cache
_LONGEST_SHORT_ROW = 512
_MERGING_COST = 4  # of a row's lanes, in vectors read


@dataclass(frozen=True)
class _Cpu(ReduceFamily):
    lanes: int
    batch: int  # vectors
    grain_kb: int  # the least that is worth waking threads for

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("cpu", device, dtype):
            return {}
        return {"lanes": (4, 8, 16), "batch": (4, 8, 16), "grain_kb": GRAINS_KB}

    def valid(self) -> bool:
        return near_native(self.lanes, self.device, self.dtype)

    @abstractmethod
    def _geometry(self, problem: Reduction) -> tuple[str, int, int]:
        """The direction of vectors, the number of tiles, and the length of a step."""

    def _tiling(self, tile: tuple[int, int, int], cost: float, finish: float = 0) -> Tiling:
        count, size = tile[0] * tile[1] * tile[2], ITEMSIZE[self.dtype]
        return Tiling(
            tile,
            count,
            cost * count * size,
            finish * self.lanes * size,
            max_split=MAX_SPLIT,
            split_fill=CPU_BLOCKS_A_UNIT,
        )

    def enqueue(self, problem: Reduction, split: int, schedule: Schedule) -> None:
        walk = problem.walk
        direction, tiles, step = self._geometry(problem)
        blocks = cpu_blocks(self.device, problem.nbytes, self.grain_kb)
        share, split = shares(walk.length, step, max(1, min(split, blocks // tiles)))
        each = ceil_div(tiles, blocks)
        self.launch(
            problem,
            schedule,
            ceil_div(tiles, each),
            {"split": split, "share": share, "tiles": each},
            direction=direction,
            modes=walk.modes(direction),
            lanes=self.lanes,
            batch=self.batch,
            vectors=_STRIP // self.lanes,
        )


@dataclass(frozen=True)
class CpuColumns(_Cpu):
    """Takes any dtypes and strides."""

    family = "cpu_columns"
    templates = ("reduce/cpu_columns.cl", COMBINE)

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(native_lanes(device, dtype), 8, GRAINS_KB[1])]

    def valid(self) -> bool:
        return super().valid() and self.batch <= 8

    def _geometry(self, problem: Reduction) -> tuple[str, int, int]:
        columns = problem.walk.kept.sizes[-1]
        return "kept", problem.walk.results // columns * ceil_div(columns, _STRIP), self.batch

    def tiling(self) -> Tiling:
        return self._tiling((1, _STRIP, self.batch), 1)


@dataclass(frozen=True)
class CpuShortRows(_Cpu):
    """A row in each lane, at the price of transposing them."""

    family = "cpu_short_rows"
    templates = ("reduce/cpu_short_rows.cl",)

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        lanes = native_lanes(device, dtype)
        return [(lanes, batch, GRAINS_KB[1]) for batch in dict.fromkeys((4, lanes))]

    def valid(self) -> bool:
        return super().valid() and self.batch <= self.lanes

    def accepts(self, problem: Reduction) -> bool:
        sizes = problem.walk.reduced.sizes
        return problem.along_rows and len(sizes) == 1 and sizes[0] <= _LONGEST_SHORT_ROW

    def _geometry(self, problem: Reduction) -> tuple[str, int, int]:
        return "reduced", ceil_div(problem.walk.results, self.lanes), self.batch

    def family_sizes(self, problem: Reduction) -> dict[str, int]:
        walk = problem.walk
        steps = zip(walk.kept.strides, walk.reduced.strides, strict=False)
        return {"rows_follow": all(0 <= along[-1] <= down[-1] for down, along in steps)}

    def tiling(self) -> Tiling:
        cost = 1 + self.lanes / self.batch / 2
        return self._tiling((self.lanes, 1, self.batch), cost)._replace(max_split=1)


@dataclass(frozen=True)
class CpuRows(_Cpu):
    family = "cpu_rows"
    templates = ("reduce/cpu_rows.cl", COMBINE)

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(native_lanes(device, dtype), batch, GRAINS_KB[1]) for batch in (4, 8)]

    def valid(self) -> bool:
        return super().valid() and self.batch <= 8

    def accepts(self, problem: Reduction) -> bool:
        return problem.along_rows

    def _geometry(self, problem: Reduction) -> tuple[str, int, int]:
        return "reduced", problem.walk.results, self.lanes * self.batch

    def tiling(self) -> Tiling:
        return self._tiling((1, 1, self.lanes * self.batch), 1 + 1 / self.batch, _MERGING_COST)
