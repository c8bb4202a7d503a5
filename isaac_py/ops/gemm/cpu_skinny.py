"""Few rows or few columns, streamed with no packing, for OpenCL on CPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE, wide
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.ops.fit import serves
from isaac_py.ops.gemm.base import COMBINE
from isaac_py.ops.gemm.cpu import CpuFamily, even_part
from isaac_py.ops.gemm.problem import Gemm

_EFFICIENCY = {1: 0.25, 2: 0.38, 4: 0.49, 12: 0.57}  # by the rows that share each load of B


@dataclass(frozen=True)
class CpuSkinny(CpuFamily):
    tile_m: int
    swap: int

    family = "cpu_skinny"
    templates = ("gemm/cpu_skinny.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("cpu", device, dtype):
            return {}
        return {"tile_m": tuple(_EFFICIENCY), "swap": (0, 1)}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(rows, swap) for rows in _EFFICIENCY for swap in (0, 1)]

    @property
    def tile(self) -> tuple[int, int, int]:
        # Totals stay in the first-level cache. Their rows, and A's, fall in different sets of it.
        cols = 16384 // ITEMSIZE[wide(self.dtype)] // self.tile_m // 16 * 16 + 16
        return self.tile_m, cols, 2048 if self.tile_m <= 2 else 1024

    def valid(self) -> bool:
        rows, cols, depth = self.tile
        values = rows * (cols + depth + 16)
        return values * ITEMSIZE[wide(self.dtype)] <= self.device.shared_bytes

    def accepts(self, problem: Gemm) -> bool:
        return 1 in (problem.a if self.swap else problem.b)[-2:]

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        pitch = self.tile[2] + 16
        return {"lanes": self.lanes, "register_rows": min(self.tile_m, 4), "a_pitch": pitch}

    def tiling(self) -> Tiling:
        # Blocks fit the problem, so the estimate counts smaller pieces.
        rows, cols, depth = min(self.tile_m, 4), 2 * self.lanes, 6
        return Tiling(
            tile=(1, cols, rows, depth) if self.swap else (1, rows, cols, depth),
            step_flops=2.0 * rows * cols * depth,
            step_bytes=0.75 * cols * depth * ITEMSIZE[self.dtype],
            finish_bytes=5 * (1 + self.swap) * rows * cols * ITEMSIZE[wide(self.dtype)],
            rate=self.rate,
            efficiency=_EFFICIENCY[self.tile_m],
        )

    def fitted(self, problem: Gemm, parts_m: int, parts_n: int, k_share: int) -> tuple[int, int]:
        rows, cols, _ = self.tile
        return even_part(problem.m, 1, 1, rows), even_part(problem.n, 16, parts_n, cols)

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        if self.swap:
            problem = problem.transposed()
        self.enqueue_deal(problem, self.deal(problem), schedule, True)
