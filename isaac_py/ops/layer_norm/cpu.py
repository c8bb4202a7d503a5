"""The norms' families for OpenCL on CPUs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import ceil_div, round_up
from isaac_py.ops.fit import even_blocks, native_lanes, near_native, serves, streamed_bytes
from isaac_py.ops.layer_norm.base import GRADIENTS, MOMENTS_BYTES, NormFamily
from isaac_py.ops.layer_norm.problem import Norm

CPU = "layer_norm/cpu.cl"

_BATCH = 8  # rows that share a vector of statistics
_BLOCKS_A_UNIT = 8  # at most: enough to even out the threads' speeds
_ROW_OVERHEAD = 48  # a row costs as much as this many more elements
_BLOCK_OVERHEAD_BYTES = 32768
_BLOCK_ELEMENTS = (24_000, 48_000, 96_000)
_WIDEST_NARROW_ROW = 7  # each width is compiled on its own, and wider ones need too many shuffles


@dataclass(frozen=True)
class Cpu(NormFamily):
    """Batches of rows in vector registers. It takes every problem."""

    lanes: int
    block_elements: int  # the least work that is worth waking threads for

    family = "cpu"
    templates = (CPU, GRADIENTS)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("cpu", device, dtype):
            return {}
        return {"lanes": (4, 8, 16), "block_elements": _BLOCK_ELEMENTS}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(native_lanes(device, dtype), _BLOCK_ELEMENTS[1])]

    def valid(self) -> bool:
        return near_native(self.lanes, self.device, self.dtype)

    def tiling(self) -> Tiling:
        return self.tiling_of(self.block_elements, 1, 1, _BLOCK_OVERHEAD_BYTES)

    def enqueue(self, problem: Norm, split: int, schedule: Schedule) -> None:
        rows, width, units = problem.rows, problem.width, self.device.units
        lanes = min(self.lanes, 1 << width.bit_length() - 1)
        constants = {
            "narrow_rows": width < 2 * lanes,
            "streamed_bytes": streamed_bytes(self.device),
        }
        source = self.source(CPU, problem, lanes=lanes, **constants)
        work, most = rows * (width + _ROW_OVERHEAD), 2 if problem.backward else _BLOCKS_A_UNIT
        blocks = even_blocks(work, self.block_elements, self.device, most)
        # Sharing a row costs a second launch, so it is left for when most threads would idle.
        halves = 2 * width // self.block_elements
        shares = min(units // rows, halves) if halves >= 4 else 1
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


@dataclass(frozen=True)
class CpuNarrow(NormFamily):
    """A row in each lane, going forward."""

    block_elements: int

    family = "cpu_narrow"
    templates = ("layer_norm/cpu_narrow.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return {"block_elements": _BLOCK_ELEMENTS} if Cpu.space(device, dtype) else {}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(_BLOCK_ELEMENTS[1],)]

    def accepts(self, problem: Norm) -> bool:
        plain = problem.contiguous and not problem.backward and not problem.adds
        lanes = native_lanes(self.device, self.dtype)
        return plain and problem.width <= _WIDEST_NARROW_ROW and problem.rows >= lanes

    def tiling(self) -> Tiling:
        return self.tiling_of(self.block_elements, 0.5, 1, _BLOCK_OVERHEAD_BYTES / 2)

    def enqueue(self, problem: Norm, split: int, schedule: Schedule) -> None:
        rows, lanes = problem.rows, native_lanes(self.device, self.dtype)
        source = self.source(self.templates[0], problem, lanes=lanes, row_width=problem.width)
        blocks = even_blocks(
            2 * rows * problem.width, self.block_elements, self.device, _BLOCKS_A_UNIT
        )
        tile_rows = round_up(ceil_div(rows, blocks), lanes)
        groups = ceil_div(rows // lanes * lanes, tile_rows)
        self.finish(problem, schedule, source, 1, groups, tile_rows=tile_rows)
