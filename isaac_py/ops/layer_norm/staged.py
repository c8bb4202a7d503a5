"""Tiles of contiguous rows that pass through shared memory, for GPUs. Forward only:
backward has twice the bytes in flight for each row, and `rows` is as fast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import ceil_div, round_up
from isaac_py.ops.fit import serves
from isaac_py.ops.layer_norm.base import MOMENTS_BYTES, log2_above
from isaac_py.ops.layer_norm.problem import Norm
from isaac_py.ops.layer_norm.rows import GpuFamily

STAGED = "layer_norm/staged.cl"

_THREADS = 128
_MAX_WIDTH = 512  # a warp's worth; wider rows coalesce well enough without staging
_TILE_OVERHEAD_BYTES = 30000
_STATIC_SHARED_BYTES = 48 << 10


@dataclass(frozen=True)
class Staged(GpuFamily):
    depth: int  # elements of a tile, for each thread

    family = "staged"
    templates = (STAGED,)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype) or device.max_threads < _THREADS:
            return {}
        return {"depth": (16, 32)}

    def _shared_bytes(self, adds: bool) -> int:
        exchange = MOMENTS_BYTES * _THREADS // (32 if self.device.arch else 1)
        return (1 + adds) * (_THREADS * self.depth * self.itemsize + 64) + exchange

    def _fits(self, adds: bool) -> bool:
        return self._shared_bytes(adds) <= min(self.device.shared_bytes, _STATIC_SHARED_BYTES)

    def _resident(self, values: int, adds: bool) -> int:
        registers = self.words * max(3 * values + 24, 40)
        by_memory = self.device.shared_bytes // (self._shared_bytes(adds) + 1024)
        return max(min(self.blocks_a_unit(_THREADS, registers), by_memory), 1)

    def valid(self) -> bool:
        return self.depth * self.itemsize <= 128 and self._fits(False)

    def accepts(self, problem: Norm) -> bool:
        return (
            problem.width <= _MAX_WIDTH
            and not problem.backward
            and problem.contiguous
            and self._fits(problem.adds)
        )

    def tiling(self) -> Tiling:
        return self.tiling_of(
            _THREADS * self.depth, 1.4, self._resident(12, False), _TILE_OVERHEAD_BYTES
        )

    def enqueue(self, problem: Norm, split: int, schedule: Schedule) -> None:
        width, tile = problem.width, _THREADS * self.depth
        team_log2 = log2_above(ceil_div(width, 16))
        values = round_up(ceil_div(width, 1 << team_log2), 4)
        at_once = _THREADS >> team_log2
        tile_rows = tile // width // at_once * at_once
        resident = self._resident(values, problem.adds)
        source = self.source(
            STAGED,
            problem,
            threads=_THREADS,
            values=values,
            vector=1,
            tile=tile,
            resident=resident,
            holds_parameters=True,
            clustered=False,
            copies_async=self.device.arch >= 80,
            **self.team(team_log2, _THREADS, values - 4),
        )
        capacity = resident * self.device.units
        groups = ceil_div(problem.rows, tile_rows)
        layout = {"tile_rows": tile_rows, "team_log2": team_log2, "first_wave": capacity}
        layout["ahead"] = self.groups_ahead(problem, groups)
        self.finish(problem, schedule, source, _THREADS, groups, **layout)
