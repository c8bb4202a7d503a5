"""Tensor cores through `mma.sync`, fed by `cp.async`: sm_80 and later, at any alignment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from isaac_py.core.ceilings import cluster_share
from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.dtypes import FLOATS, ITEMSIZE, wide
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, GemmFamily, inbox_bytes, resident_blocks
from isaac_py.ops.gemm.problem import Gemm

# Tensor cores truncate their sums. With fewer terms than this, that error would stand out
# against plain float32's.
_MIN_SPLIT_FLOAT_K = 32


@dataclass(frozen=True)
class Mma(GemmFamily):
    tile_m: int
    tile_n: int
    step_bytes: int  # of each row, along K
    warps: int
    split_k: int
    split_fill: int

    family = "mma"
    templates = ("gemm/mma.cu", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.arch < 80 or dtype not in FLOATS:
            return {}
        return {
            "tile_m": (16, 32, 64, 128),
            "tile_n": (16, 32, 64, 128),
            "step_bytes": (128, 256),
            "warps": (4, 8, 16),
            "split_k": (1, MAX_CLUSTER, MAX_SPLIT),
            "split_fill": (1, 2),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        tiles = [(16, 64, 256), (64, 16, 256), (32, 32, 256), (64, 64, 256)]
        small = [(*tile, 8, split, 1) for tile in tiles for split in (1, MAX_SPLIT)]
        return [*small, (128, 64, 128, 8, 1, 1), (128, 128, 128, 8, 1, 1)]

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return self.tile_m, self.tile_n, self.step_bytes // ITEMSIZE[self.dtype]

    @cached_property
    def threads(self) -> int:
        return 32 * self.warps

    @cached_property
    def _warp_grid(self) -> tuple[int, int, int]:
        """Warps along m, n and k. Dividing K keeps each warp's tile at 32 x 32 where it can."""
        rows, cols, along_k = self.tile_m, self.tile_n, 1
        most_along_k = min(4, self.tile[2] // (8 if self.dtype == "float64" else 16))
        for _ in range(self.warps.bit_length() - 1):
            if rows * cols <= 1024 and along_k < most_along_k:
                along_k *= 2
            elif cols >= rows:
                cols //= 2
            else:
                rows //= 2
        return self.tile_m // rows, self.tile_n // cols, along_k

    @property
    def _stages(self) -> int:
        return 4 if (self.tile_m + self.tile_n) * self.step_bytes <= 20480 else 3

    @property
    def repairs(self) -> bool:
        return self.dtype == "float32"

    def _pitch(self, extent: int, k_major: bool) -> int:
        """Bytes from one line of a tile to the next. The padding spreads fragment loads over all
        banks, and holds the extra vector that a misaligned line needs."""
        size = ITEMSIZE[self.dtype]
        if k_major:
            return self.step_bytes + (16 if size == 2 else 32)
        return extent * size + (32 if size == 8 else 16)

    def _stage_bytes(self, extent: int, k_major: bool) -> int:
        return (extent if k_major else self.tile[2]) * self._pitch(extent, k_major)

    @cached_property
    def _shared_bytes(self) -> dict[tuple[bool, bool], int]:
        planes = self._warp_grid[2]
        sums = planes * self.tile_m * (self.tile_n + 8) * ITEMSIZE[wide(self.dtype)]
        sums = max(sums, planes * inbox_bytes(self.tile_m, self.tile_n, self.dtype))
        stages = {
            (a, b): self._stage_bytes(self.tile_m, a) + self._stage_bytes(self.tile_n, b)
            for a in (False, True)
            for b in (False, True)
        }
        # The last 16 bytes hold a barrier.
        return {layout: max(sums, self._stages * stage) + 16 for layout, stage in stages.items()}

    @cached_property
    def _resident(self) -> int:
        along_k = self._warp_grid[2]
        sums = self.tile_m * self.tile_n * along_k // self.threads
        registers = 64 + sums * {2: 1, 4: 2, 8: 2}[ITEMSIZE[self.dtype]]
        return resident_blocks(
            self.device, self.threads, max(self._shared_bytes.values()), registers
        )

    def valid(self) -> bool:
        along_m, along_n, _ = self._warp_grid
        area, stage = self.tile_m * self.tile_n, (self.tile_m + self.tile_n) * self.step_bytes
        return (
            min(self.tile_m // along_m, self.tile_n // along_n) >= 16
            and max(self._shared_bytes.values()) <= self.device.shared_bytes
            # Each thread copies two to eight vectors a step, and keeps at most 64 sums.
            and 32 <= stage // self.threads <= 128
            and area <= 64 * self.threads
            and (self.warps > 4 or area <= 512 or self.device.arch != 90)
            and (self.split_fill == 1 or (self.split_k > 1 and self._resident > 1))
        )

    def accepts(self, problem: Gemm) -> bool:
        return problem.has_unit_strides and problem.k >= (_MIN_SPLIT_FLOAT_K if self.repairs else 1)

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        warps = dict(zip(("warps_m", "warps_n", "warps_k"), self._warp_grid, strict=True))
        pitches = {
            "a_pitch": self._pitch(self.tile_m, a_k_major),
            "b_pitch": self._pitch(self.tile_n, b_k_major),
        }
        # Tiny tiles need few registers, and many blocks to hide their loads.
        most_threads = 1024 if self.tile_m * self.tile_n <= 512 else 512
        return {
            **warps,
            **pitches,
            "stages": self._stages,
            "swap": 0,
            "shared_bytes": self._shared_bytes[a_k_major, b_k_major],
            "resident": min(self._resident, most_threads // self.threads),
        }

    def tiling(self) -> Tiling:
        usable = cluster_share(self.device, MAX_CLUSTER) if self.split_k == MAX_CLUSTER else 1
        return self.tiling_with(
            rate=self.dtype,
            efficiency=0.9 if self.dtype == "float64" else 0.6,
            resident=self._resident,
            max_split=self.split_k,
            split_fill=self.split_fill * usable,
        )

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        self.enqueue_tiles(
            problem,
            split,
            schedule,
            self.source(problem.a_k_major, problem.b_k_major),
            shared_bytes=self._shared_bytes[problem.a_k_major, problem.b_k_major],
            max_cluster=MAX_CLUSTER if self.device.has_clusters else 1,
            resident=self._resident,
        )
