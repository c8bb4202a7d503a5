"""Packed panels and a vector register tile, for OpenCL on CPUs. It takes any dtype and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE, accumulator
from isaac_py.core.family import Tiling
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, GemmFamily, runs_dtype


def vector_lanes(device: Device, dtype: str) -> int:
    return min(16, max(2, device.vector_bytes // ITEMSIZE[accumulator(dtype)]))


def vector_registers(device: Device) -> int:
    """AVX2 has 16; AVX-512 and Arm have 32."""
    return 16 if device.vector_bytes == 32 else 32


@dataclass(frozen=True)
class Cpu(GemmFamily):
    register_rows: int
    register_vectors: int
    block_rows: int
    block_cols: int
    tile_k: int
    split_k: int

    family = "cpu"
    templates = ("gemm/cpu.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.kind != "cpu" or not runs_dtype(device, dtype):
            return {}
        return {
            "register_rows": (6,),
            "register_vectors": (2, 4),
            "block_rows": (48, 192),
            "block_cols": (64, 192),
            "tile_k": (32, 96),
            "split_k": (1, MAX_SPLIT),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        blocks = [(48, 64, 32), (48, 64, 96), (48, 192, 96), (192, 192, 96)]
        return [(6, 2, *block, split) for block in blocks for split in (1, MAX_SPLIT)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.block_rows, self.block_cols, self.tile_k

    @property
    def threads(self) -> int:
        return 1

    def valid(self) -> bool:
        rows, cols, depth = self.tile
        values = rows * cols + depth * (
            rows + self.register_vectors * vector_lanes(self.device, self.dtype)
        )
        return values * ITEMSIZE[accumulator(self.dtype)] <= self.device.shared_bytes and (
            self.register_rows + 1
        ) * self.register_vectors < vector_registers(self.device)

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        return {"lanes": vector_lanes(self.device, self.dtype)}

    def tiling(self) -> Tiling:
        rate = "fma64" if self.dtype == "float64" else "fma"
        efficiency = 0.9 / (1 + 10 / self.block_rows + 10 / self.block_cols + 6 / self.tile_k)
        return self.tiling_with(rate=rate, efficiency=efficiency, max_split=self.split_k)
