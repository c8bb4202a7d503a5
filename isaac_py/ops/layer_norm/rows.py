"""Rows in registers, for GPUs: in part of a block, in a cluster, or split across the device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from isaac_py.core.ceilings import cluster_share
from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.dtypes import ITEMSIZE, wide
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule, Source
from isaac_py.core.operand import VECTOR_BYTES, ceil_div, round_up
from isaac_py.ops.fit import serves
from isaac_py.ops.layer_norm.base import (
    GRADIENTS,
    MOMENTS_BYTES,
    NormFamily,
    gpu_threads,
    log2_above,
)
from isaac_py.ops.layer_norm.problem import Norm

ROWS, MEASURE = "layer_norm/rows.cl", "layer_norm/measure.cl"

_UNIT_REGISTERS = 65536
_SHARE_ALIGNMENT = 64  # elements: shares start on a cache line
_PREFETCHED_SHARE = 0.07  # of the cache; at twice this, lines are lost before their turn
_ENOUGH_IN_FLIGHT = 42_000  # bytes a unit, to keep memory busy with no prefetching
_BRIEF_WIDTH = 128
_LARGE_BYTES = 4e6
# By itemsize. Teams come in powers of two, so idle registers cost instructions that only the sizes
# in between can save. That matters the more, the fewer bytes an element has.
_VALUES = {2: (4, 8, 10, 12, 16, 20, 24, 32), 4: (4, 8, 12, 16, 24, 32), 8: (4, 8, 16, 32)}


def _vectors(dtype: str) -> list[int]:
    return [each for each in (1, 2, 4, 8) if each * ITEMSIZE[dtype] <= VECTOR_BYTES]


@dataclass(frozen=True)
class GpuFamily(NormFamily):
    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        """A few sizes, so that an untuned device compiles little."""
        kernels = [kernel.parameters for kernel in cls.kernels(device, dtype)]
        vectors = 1, min(VECTOR_BYTES // ITEMSIZE[dtype], 4)
        return [
            list(each.values())
            for each in kernels
            if each.get("values", 1).bit_count() == 1 and each.get("vector", 1) in vectors
        ]

    @property
    def words(self) -> int:
        """The registers that one accumulated value takes."""
        return ITEMSIZE[wide(self.dtype)] // 4

    def blocks_a_unit(self, threads: int, registers: int) -> int:
        unit_threads = {75: 1024, 80: 2048, 90: 2048, 100: 2048}.get(self.device.arch, 1536)
        return min(_UNIT_REGISTERS // round_up(registers, 8), unit_threads) // threads

    def team(self, team_log2: int, threads: int, sure_values: int) -> dict[str, int | str]:
        """Constants for teams of this size. OpenCL compiles slowly, so there it is an argument."""
        if self.device.backend == "cuda" or 1 << team_log2 == threads:
            return {
                "team_log2": team_log2,
                "sure_values": sure_values,
                "one_team": 1 << team_log2 == threads,
            }
        return {"team_log2": "(int)args->team_log2", "sure_values": 0, "one_team": False}

    def groups(self, problem: Norm, tiles: int, capacity: int) -> int:
        """Backward, each group leaves a row of partials, so only as many start as run at once."""
        return ceil_div(tiles, ceil_div(tiles, max(capacity, 1))) if problem.backward else tiles

    def groups_ahead(self, problem: Norm, groups: int) -> int:
        """Forward, how much later the group is whose rows each one prefetches; 0 for none."""
        ahead = math.ceil(
            groups * _PREFETCHED_SHARE * self.device.cache_bytes / (problem.nbytes / 2)
        )
        return ahead if ahead < groups else 0


@dataclass(frozen=True)
class InRegisters(GpuFamily):
    values: int  # of a row, in each thread

    def _stored_words(self, vector: int) -> int:
        return self.values * max(self.itemsize * vector, 4) // (4 * vector)

    def resident(self, threads: int, vector: int, backward: bool, adds: bool = False) -> int:
        stored, widened = self._stored_words(vector), self.values * self.words
        if backward:
            registers = 2 * stored + 3 * widened + 28 + 12 * self.words + 8 * adds
        else:
            registers = max(stored * (1 + adds), widened) + 2 * min(stored, 8) + 16 * self.words
        return self.blocks_a_unit(threads, registers)

    def cost(self, vector: int) -> float:
        """Each access has a price, and threads that hold over 32 bytes an array overlap less."""
        held = self.values * self.itemsize
        return 1 + (8 + 4 * self.values / vector) / held + held / 400 * (held > 32)

    def rows_source(
        self, problem: Norm, threads: int, vector: int, team_log2: int, sharing: str = ""
    ) -> tuple[Source, int]:
        """The kernel, and how many of its blocks the device holds."""
        resident = max(self.resident(threads, vector, problem.backward, problem.adds), 1)
        # A team is the smallest that holds a row, so a row fills more than half of it. Even the
        # last share of a cluster fills a quarter.
        in_team = self.values // 2 if team_log2 else vector
        sure_values = {"split": 0, "cluster": self.values // 4}.get(sharing, in_team)
        source = self.source(
            ROWS,
            problem,
            threads=threads,
            values=self.values,
            vector=vector,
            resident=resident,
            holds_parameters=problem.backward or self._stored_words(vector) <= 8,
            clustered=sharing == "cluster",
            measured=sharing == "split",
            max_cluster=MAX_CLUSTER,
            **self.team(team_log2, threads, sure_values),
        )
        return source, resident * self.device.units

    def shares(self, width: int, threads: int) -> tuple[int, int]:
        """How many blocks a row takes, and the columns of each."""
        count = ceil_div(width, threads * self.values)
        share_width = round_up(ceil_div(width, count), _SHARE_ALIGNMENT)
        return ceil_div(width, share_width), share_width


@dataclass(frozen=True)
class Rows(InRegisters):
    """For each row a thread, part of a warp, several warps or a block: the fewest that hold it."""

    vector: int
    backward: int

    family = "rows"
    templates = (ROWS, GRADIENTS)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype):
            return {}
        return {
            "values": _VALUES[ITEMSIZE[dtype]],
            "vector": _vectors(dtype),
            "backward": (0, 1),
        }

    @cached_property
    def _least_threads(self) -> int:
        return gpu_threads(self.device, 256 if self.backward else 128)

    @cached_property
    def _widths(self) -> range:
        """Those whose teams are worth compiling: large enough to coalesce, small enough to fit."""
        most = gpu_threads(
            self.device, {4: 128, 20: 1024, 24: 1024, 32: 1024}.get(self.values, 512)
        )
        while most and not self.resident(most, self.vector, bool(self.backward), True):
            most //= 2
        least = {4: 1, 8: 17 if self.backward else 5}.get(
            self.values, (8 if self.values <= 16 else 16) * self.values + 1
        )
        return range(least, most * self.values + 1)

    def valid(self) -> bool:
        fits = self.values <= 20 if self.backward else self.values != 10
        return fits and self.values % self.vector == 0 and bool(self._widths)

    def accepts(self, problem: Norm) -> bool:
        # Single elements only tie with pairs on cold memory, and lose on results that stay cached.
        too_fine = self.vector == 1 < problem.vector and not self.backward
        return (
            problem.width in self._widths
            and problem.vector >= self.vector
            and problem.backward == self.backward
            and not (too_fine and problem.nbytes > _LARGE_BYTES)
        )

    def tiling(self) -> Tiling:
        threads = self._least_threads
        resident = self.resident(threads, self.vector, bool(self.backward))
        return self.tiling_of(threads * self.values, self.cost(self.vector), resident)

    def enqueue(self, problem: Norm, split: int, schedule: Schedule) -> None:
        team_log2 = log2_above(ceil_div(problem.width, self.values))
        threads = max(self._least_threads, 1 << team_log2)
        source, capacity = self.rows_source(problem, threads, self.vector, team_log2)
        teams, units = threads >> team_log2, self.device.units
        groups = self.groups(problem, ceil_div(problem.rows, teams), capacity)
        layout = {"team_log2": team_log2, "first_wave": capacity}
        if problem.backward:
            in_flight = 2 * problem.width * self.itemsize * teams * capacity // units
            layout["ahead"] = in_flight < _ENOUGH_IN_FLIGHT
        else:
            layout["ahead"] = self.groups_ahead(problem, groups)
            layout["admits_early"] = problem.width <= _BRIEF_WIDTH and groups <= units
        self.finish(problem, schedule, source, threads, groups, **layout)


@dataclass(frozen=True)
class Cluster(InRegisters):
    """Two to eight blocks for each row, which still is read once."""

    threads: int
    vector: int
    backward: int

    family = "cluster"
    templates = (ROWS, GRADIENTS)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not device.has_clusters:
            return {}
        return {
            "values": [each for each in _VALUES[ITEMSIZE[dtype]] if each in (8, 12, 16, 24, 32)],
            "threads": (256, 512, 1024),
            "vector": _vectors(dtype),
            "backward": (0, 1),
        }

    @property
    def _resident(self) -> int:
        return self.resident(self.threads, self.vector, bool(self.backward))

    def valid(self) -> bool:
        usual = (8, 12, 16) if self.backward else (8, 16, 24, 32)
        # Large blocks are slower, and serve only to reach wider rows.
        worthwhile = self.values in (usual if self.threads == 256 else usual[-2:])
        worthwhile &= self.threads < 1024 or self.values == usual[-1]
        return worthwhile and self._resident > 0 and self.values % self.vector == 0

    def accepts(self, problem: Norm) -> bool:
        block = self.threads * self.values
        return (
            block < problem.width <= block * MAX_CLUSTER
            and problem.vector >= self.vector
            and problem.backward == self.backward
        )

    def tiling(self) -> Tiling:
        # Every warp of a cluster waits for the slowest, so small blocks do better.
        cost = self.cost(self.vector) + self.threads / 256
        return self.tiling_of(self.threads * self.values, cost, self._resident, 4096)

    def enqueue(self, problem: Norm, split: int, schedule: Schedule) -> None:
        threads, vector = self.threads, self.vector
        source, capacity = self.rows_source(
            problem, threads, vector, log2_above(threads), "cluster"
        )
        shares, share_width = self.shares(problem.width, threads)
        usable = int(capacity * cluster_share(self.device, shares))
        groups = self.groups(problem, problem.rows, usable // shares)
        layout = {"cluster": shares, "share_width": share_width, "first_wave": capacity}
        layout["ahead"] = problem.backward or self.groups_ahead(problem, groups)
        self.finish(problem, schedule, source, threads, groups, shares, **layout)


@dataclass(frozen=True)
class Split(InRegisters):
    """Any number of blocks for each row, which is read twice. It takes every problem."""

    family = "split"
    templates = (MEASURE, ROWS, GRADIENTS)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return {"values": (8, 16)} if serves("gpu", device, dtype) else {}

    def tiling(self) -> Tiling:
        threads = gpu_threads(self.device, 256)
        resident = self.resident(threads, self.full_vector, False)
        return self.tiling_of(threads * self.values, 12, resident, 53000)

    def enqueue(self, problem: Norm, split: int, schedule: Schedule) -> None:
        threads, rows = gpu_threads(self.device, 256), problem.rows
        vector = self.full_vector if problem.vector == self.full_vector else 1
        source, capacity = self.rows_source(problem, threads, vector, log2_above(threads), "split")
        shares, share_width = self.shares(problem.width, threads)
        parts = min(shares, threads, ceil_div(16 * self.device.units, rows))
        moments = schedule.scratch(rows * parts * MOMENTS_BYTES)
        team = self.team(log2_above(threads), threads, 0)
        measure = self.source(
            MEASURE, problem, threads=threads, values=self.values, vector=vector, **team
        )
        layout = {"shares": shares, "share_width": share_width, "first_wave": capacity}
        layout |= {"parts": parts, "parts_log2": log2_above(parts), "ahead": problem.backward}
        schedule.launches.append(
            self.launch(problem, measure, rows * parts, threads, (moments, 0), **layout)
        )
        groups = self.groups(problem, rows, capacity // shares)
        self.finish(problem, schedule, source, threads, groups, moments=moments, **layout)
