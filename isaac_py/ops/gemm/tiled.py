"""Register-tiled multiply-adds, for CUDA and OpenCL GPUs. It takes any dtype and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE, wide
from isaac_py.core.family import Tiling
from isaac_py.ops.fit import serves
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, GemmFamily, resident_blocks

_STATIC_SHARED_BYTES = 48 << 10


@dataclass(frozen=True)
class Tiled(GemmFamily):
    threads_m: int
    threads_n: int
    thread_rows: int
    thread_cols: int
    tile_k: int
    split_k: int

    family = "tiled"
    templates = ("gemm/tiled.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype):
            return {}
        # Where tensor cores do the large problems, this family is left with the small ones.
        outdone = device.arch >= 80 and (ITEMSIZE[dtype] == 2 or device.arch == 90)
        return {
            "threads_m": (16,) if outdone else (8, 16),
            "threads_n": (16,),
            "thread_rows": (1, 2, 4) if outdone else (1, 2, 4, 8),
            "thread_cols": (1, 2, 4) if outdone else (1, 2, 4, 8),
            "tile_k": (16,) if outdone else (8, 16, 32),
            "split_k": (1, MAX_SPLIT),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        tiles = [(4, 4, 16), (2, 2, 16), (1, 4, 16), (4, 1, 16), (8, 8, 8)]
        return [(16, 16, *tile, split) for tile in tiles for split in (1, MAX_SPLIT)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.threads_m * self.thread_rows, self.threads_n * self.thread_cols, self.tile_k

    @property
    def threads(self) -> int:
        return self.threads_m * self.threads_n

    @property
    def _words(self) -> int:
        return ITEMSIZE[wide(self.dtype)] // 4

    @property
    def _shared_bytes(self) -> int:
        rows, cols, depth = self.tile
        return 4 * self._words * max(2 * depth * (rows + cols + 8), self.threads_m * cols)

    @property
    def _resident(self) -> int:
        rows, cols, depth = self.tile
        values = (self.thread_rows + 2) * (self.thread_cols + 2) + (
            rows + cols
        ) * depth // self.threads
        return resident_blocks(
            self.device, self.threads, self._shared_bytes, values * self._words + 20
        )

    def valid(self) -> bool:
        rows, cols, depth = self.tile
        return (
            self.threads <= self.device.max_threads
            and self._shared_bytes <= min(self.device.shared_bytes, _STATIC_SHARED_BYTES)
            and rows * depth % self.threads == cols * depth % self.threads == 0
            and (rows + cols) * depth // self.threads <= 24
            and max(self.thread_rows, self.thread_cols)
            <= 4 * min(self.thread_rows, self.thread_cols)
        )

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        return {"resident": min(self._resident, 3)}

    def tiling(self) -> Tiling:
        products = self.thread_rows * self.thread_cols
        return self.tiling_with(
            rate="fma64" if self.dtype == "float64" else "fma",
            efficiency=0.85 * products / (products + 12),
            resident=self._resident,
            max_split=self.split_k,
            split_fill=2,
        )
