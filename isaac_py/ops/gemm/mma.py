"""Tensor cores through `mma.sync`, fed by `cp.async`: sm_80 and later, at any alignment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from isaac_py.core.device import Device
from isaac_py.core.dtypes import FLOATS, ITEMSIZE, accumulator
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.ops.gemm.base import COMBINE, MAX_CLUSTER, MAX_SPLIT, GemmFamily, resident_blocks
from isaac_py.ops.gemm.problem import Gemm

# Tensor cores truncate their sums. With fewer terms than this, that error would stand out
# against plain float32's.
MIN_SPLIT_FLOAT_K = 32

# (tile_m, tile_n): (warps along m, n and k)
_WARPS = {
    (16, 16): (1, 1, 4),
    (16, 32): (1, 1, 4),
    (32, 16): (1, 1, 4),
    (16, 64): (1, 2, 2),
    (64, 16): (2, 1, 2),
    (32, 32): (2, 1, 2),
    (16, 128): (1, 4, 1),
    (128, 16): (4, 1, 1),
    (32, 64): (2, 2, 1),
    (64, 32): (2, 2, 1),
    (64, 64): (2, 2, 1),
    (32, 128): (1, 4, 1),
    (128, 32): (4, 1, 1),
    (64, 128): (2, 4, 1),
    (128, 64): (4, 2, 1),
    (128, 128): (2, 4, 1),
}


@dataclass(frozen=True)
class Mma(GemmFamily):
    tile_m: int
    tile_n: int
    step_bytes: int  # of each row, along K
    stages: int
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
            "step_bytes": (64, 128, 256),
            "stages": (3, 4),
            "split_k": (1, MAX_CLUSTER, MAX_SPLIT),
            "split_fill": (1, 2, 4),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        tiles = [(16, 64, 256), (64, 16, 256), (32, 32, 256), (64, 64, 128)]
        small = [(*tile, 4, *split) for tile in tiles for split in ((1, 1), (MAX_SPLIT, 1))]
        return [*small, (128, 64, 128, 3, 1, 1), (128, 128, 64, 4, 1, 1), (128, 128, 128, 4, 1, 1)]

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return self.tile_m, self.tile_n, self.step_bytes // ITEMSIZE[self.dtype]

    @cached_property
    def threads(self) -> int:
        along_m, along_n, along_k = _WARPS[self.tile_m, self.tile_n]
        return 32 * along_m * along_n * along_k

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
        planes = _WARPS[self.tile_m, self.tile_n][2]
        sums = planes * self.tile_m * (self.tile_n + 8) * ITEMSIZE[accumulator(self.dtype)]
        stages = {
            (a, b): self._stage_bytes(self.tile_m, a) + self._stage_bytes(self.tile_n, b)
            for a in (False, True)
            for b in (False, True)
        }
        return {layout: max(sums, self.stages * stage) for layout, stage in stages.items()}

    @property
    def _resident(self) -> int:
        along_k = _WARPS[self.tile_m, self.tile_n][2]
        sums = self.tile_m * self.tile_n * along_k // self.threads
        registers = 64 + sums * {2: 1, 4: 2, 8: 2}[ITEMSIZE[self.dtype]]
        return resident_blocks(
            self.device, self.threads, max(self._shared_bytes.values()), registers
        )

    def valid(self) -> bool:
        if (self.tile_m, self.tile_n) not in _WARPS:
            return False
        instruction_k = 8 if self.dtype == "float64" else 16
        along_k = _WARPS[self.tile_m, self.tile_n][2]
        area, stage = self.tile_m * self.tile_n, (self.tile_m + self.tile_n) * self.step_bytes
        deep = (stage <= 20480 and along_k < 4) or (area >= 8192 and stage == 32768)
        return (
            self.tile[2] % (instruction_k * along_k) == 0
            and max(self._shared_bytes.values()) <= self.device.shared_bytes
            and (self.step_bytes > 64 or area == 16384)
            and self.stages == (4 if deep else 3)
            and (self.split_fill == 1 or (self.split_k > 1 and self.split_fill <= self._resident))
        )

    def accepts(self, problem: Gemm) -> bool:
        return problem.has_unit_strides and problem.k >= (MIN_SPLIT_FLOAT_K if self.repairs else 1)

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        warps = dict(zip(("warps_m", "warps_n", "warps_k"), _WARPS[self.tile[:2]], strict=True))
        pitches = {
            "a_pitch": self._pitch(self.tile_m, a_k_major),
            "b_pitch": self._pitch(self.tile_n, b_k_major),
        }
        return {**warps, **pitches, "resident": min(self._resident, 512 // self.threads)}

    def tiling(self) -> Tiling:
        return self.tiling_with(
            rate=self.dtype,
            efficiency=0.9 if self.dtype == "float64" else 0.6,
            resident=self._resident,
            max_split=self.split_k,
            split_fill=self.split_fill,
        )

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        self.enqueue_tiles(
            problem,
            split,
            schedule,
            self.source(problem.a_k_major, problem.b_k_major),
            shared_bytes=self._shared_bytes[problem.a_k_major, problem.b_k_major],
            max_cluster=MAX_CLUSTER if self.device.has_clusters else 1,
        )
