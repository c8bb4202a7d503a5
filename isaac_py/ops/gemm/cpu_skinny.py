"""Few rows or few columns, streamed with no packing, for OpenCL on CPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE, accumulator
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, GemmFamily, runs_dtype
from isaac_py.ops.gemm.cpu import vector_lanes
from isaac_py.ops.gemm.problem import Gemm


@dataclass(frozen=True)
class CpuSkinny(GemmFamily):
    tile_m: int
    tile_n: int
    split_k: int
    swap: int

    family = "cpu_skinny"
    templates = ("gemm/cpu_skinny.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.kind != "cpu" or not runs_dtype(device, dtype):
            return {}
        return {
            "tile_m": (1, 4, 12),
            "tile_n": (16, 128, 512),
            "split_k": (1, MAX_SPLIT),
            "swap": (0, 1),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        tiles = [(1, 128), (1, 512), (4, 16), (4, 128), (12, 128)]
        return [(*tile, MAX_SPLIT, swap) for tile in tiles for swap in (0, 1)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.tile_m, self.tile_n, 1024

    @property
    def threads(self) -> int:
        return 1

    def valid(self) -> bool:
        rows, cols, depth = self.tile
        return rows * (cols + depth) * ITEMSIZE[accumulator(self.dtype)] <= self.device.shared_bytes

    def accepts(self, problem: Gemm) -> bool:
        return 1 in (problem.a if self.swap else problem.b)[-2:]

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        registers = {"register_rows": min(self.tile_m, 4), "register_vectors": 1}
        return {"lanes": vector_lanes(self.device, self.dtype), **registers}

    def tiling(self) -> Tiling:
        # Blocks stop at the edges of the problem, so the estimate counts in shorter steps.
        rows, cols, depth, size = self.tile_m, self.tile_n, 128, ITEMSIZE[self.dtype]
        return Tiling(
            tile=(1, cols, rows, depth) if self.swap else (1, rows, cols, depth),
            step_flops=2.0 * rows * cols * depth,
            # Short runs of memory cost more than their length.
            step_bytes=((rows + cols) * size + 256) * depth / 2,
            finish_bytes=8 * rows * cols * size,
            rate="fma64" if self.dtype == "float64" else "fma",
            efficiency=0.5,
            max_split=self.split_k,
        )

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        if self.swap:
            problem = problem.transposed()
        self.enqueue_tiles(problem, split, schedule, self.source(True, problem.b_k_major))
