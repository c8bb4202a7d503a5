"""Tall blocks that accumulate in the result, for OpenCL on CPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE, accumulator
from isaac_py.core.family import Tiling
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, GemmFamily, runs_dtype
from isaac_py.ops.gemm.cpu import vector_lanes, vector_registers
from isaac_py.ops.gemm.problem import Gemm, result_dtype

_STRIP = 48  # rows of A that are packed at once
_ROWS = 6  # of the register tile
_MAX_LOCAL_BYTES = 252 << 10  # half of a small L2 cache, and just under Intel's limit


@dataclass(frozen=True)
class CpuStreamed(GemmFamily):
    tile_m: int
    tile_n: int
    split_k: int

    family = "cpu_streamed"
    templates = ("gemm/cpu_streamed.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        holds_sums = accumulator(dtype) == result_dtype(dtype)
        if device.kind != "cpu" or not holds_sums or not runs_dtype(device, dtype):
            return {}
        return {"tile_m": (96, 240, 480, 960), "tile_n": (64, 128, 192), "split_k": (1, MAX_SPLIT)}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        tiles = [(96, 128), (96, 192), (240, 128), (480, 128)]
        return [(*tile, split) for tile in tiles for split in (1, MAX_SPLIT)]

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        values = (
            min(self.device.shared_bytes - 4096, _MAX_LOCAL_BYTES)
            // ITEMSIZE[accumulator(self.dtype)]
        )
        return self.tile_m, self.tile_n, min(values // (self.tile_n + _STRIP) // 16 * 16, 208)

    @property
    def threads(self) -> int:
        return 1

    def valid(self) -> bool:
        return self.tile[2] >= 16

    def accepts(self, problem: Gemm) -> bool:
        # `c` may be the result itself, which the running sums would overwrite.
        in_rows = problem.out.col == 1 or problem.n == 1
        return problem.has_unit_strides and in_rows and problem.k > 0 and not problem.c

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        return {
            "lanes": vector_lanes(self.device, self.dtype),
            "register_rows": _ROWS,
            "register_vectors": vector_registers(self.device) // 8,
            "strip": _STRIP,
            "prefetches": self.device.host_memory,
        }

    def tiling(self) -> Tiling:
        rate = "fma64" if self.dtype == "float64" else "fma"
        efficiency = 1 / (1 + 8 / self.tile_m + 8 / self.tile_n)
        return self.tiling_with(rate=rate, efficiency=efficiency, max_split=self.split_k)
