"""Batches of rows in vector registers, for OpenCL on CPUs. It takes every problem."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import ceil_div
from isaac_py.ops.layer_norm.base import GRADIENTS, MOMENTS_BYTES, NormFamily, runs_dtype
from isaac_py.ops.layer_norm.problem import Norm

CPU = "layer_norm/cpu.cl"

_BATCH = 8  # rows that share a vector of statistics
_BLOCKS_A_UNIT = 8  # at most: enough to even out the threads' speeds
_ROW_OVERHEAD = 48  # a row costs as much as this many more elements
_BLOCK_OVERHEAD_BYTES = 32768


@dataclass(frozen=True)
class Cpu(NormFamily):
    lanes: int
    block_elements: int  # the least work that is worth another work-group

    family = "cpu"
    templates = (CPU, GRADIENTS)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.kind != "cpu" or not runs_dtype(device, dtype):
            return {}
        return {"lanes": (4, 8, 16), "block_elements": (1 << 13, 1 << 15, 1 << 17, 1 << 19)}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(16, 1 << 15)]

    def tiling(self) -> Tiling:
        return self.tiling_of(self.block_elements, 1, 1, _BLOCK_OVERHEAD_BYTES)

    def enqueue(self, problem: Norm, split: int, schedule: Schedule) -> None:
        rows, width, units = problem.rows, problem.width, self.device.units
        lanes = min(self.lanes, 1 << width.bit_length() - 1)
        source = self.source(CPU, problem, lanes=lanes, narrow_rows=width < 2 * lanes)
        blocks = max(rows * (width + _ROW_OVERHEAD) // self.block_elements, 1)
        if blocks > units:
            blocks = min(blocks // units, 2 if problem.backward else _BLOCKS_A_UNIT) * units
        # Sharing a row costs a second launch, so it is left for when most threads would idle.
        shares = min(units // rows, width // (4 * self.block_elements))
        if shares > 1:
            layout = {"tile_rows": 1, "shares": shares, "share_width": width // shares // 16 * 16}
            moments = schedule.scratch(rows * shares * _BATCH * MOMENTS_BYTES)
            schedule.launches.append(
                self.launch(problem, source, rows * shares, 1, (moments, 0), **layout)
            )
            self.finish(problem, schedule, source, 1, rows, moments=moments, parts=shares, **layout)
        else:
            if problem.backward:
                # Parameters' gradients are summed within blocks, then across: keep both short.
                blocks = max(blocks, rows // max(4 * math.isqrt(rows), 1024))
            tile_rows = ceil_div(rows, blocks)
            self.finish(
                problem, schedule, source, 1, ceil_div(rows, tile_rows), tile_rows=tile_rows
            )
