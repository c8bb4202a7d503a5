"""Register-tiled multiply-adds on vectors of four, for GPUs under OpenCL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.ops.fit import serves
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, GemmFamily, resident_blocks
from isaac_py.ops.gemm.problem import Gemm

# Threads along m and n, a thread's squares along m and n, and the depth of a step.
_BLOCKS = [
    (16, 16, 2, 2, 8),
    (8, 16, 2, 2, 16),
    (8, 16, 4, 2, 8),
    (8, 16, 2, 1, 16),
    (16, 16, 1, 1, 16),
    (8, 16, 1, 1, 32),
    (8, 8, 1, 1, 32),
]


@dataclass(frozen=True)
class Quads(GemmFamily):
    threads_m: int
    threads_n: int
    quads_m: int
    quads_n: int
    tile_k: int
    split_fill: int  # K is split until each unit has so many blocks

    family = "quads"
    templates = ("gemm/quads.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        # CUDA has tensor cores, or asynchronous copies, for these shapes.
        fits = device.backend == "opencl" and serves("gpu", device, dtype)
        return _SPACE if fits and dtype in ("float32", "float64") else {}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        blocks = (8, 16, 2, 2, 16), (8, 16, 2, 1, 16), (8, 16, 1, 1, 32), (8, 8, 1, 1, 32)
        return [(*block, fill) for block in blocks for fill in (0, 2)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return 4 * self.threads_m * self.quads_m, 4 * self.threads_n * self.quads_n, self.tile_k

    @property
    def threads(self) -> int:
        return self.threads_m * self.threads_n

    @property
    def _shared_bytes(self) -> int:
        rows, cols, depth = self.tile
        return 2 * depth * (rows + cols + 8) * ITEMSIZE[self.dtype]

    @property
    def _registers(self) -> int:
        rows, cols, depth = self.tile
        sums = 16 * self.quads_m * self.quads_n
        values = sums + 8 * (self.quads_m + self.quads_n) + (rows + cols) * depth // self.threads
        return values * ITEMSIZE[self.dtype] // 4 + 24

    def valid(self) -> bool:
        return (
            (self.threads_m, self.threads_n, self.quads_m, self.quads_n, self.tile_k) in _BLOCKS
            and self.threads <= self.device.max_threads
            and self._shared_bytes <= self.device.shared_bytes
            and self._registers <= 255
        )

    def accepts(self, problem: Gemm) -> bool:
        # `c` may be the result itself, which the plain sums would overwrite.
        in_rows = problem.out.col == 1 or problem.n == 1
        return problem.has_unit_strides and in_rows and not problem.c and problem.k < 1 << 31

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        return {}

    def tiling(self) -> Tiling:
        # OpenCL tells only what one block may have of a unit's local memory.
        resident = resident_blocks(
            self.device, self.threads, self._shared_bytes // 4, self._registers
        )
        sums = 16 * self.quads_m * self.quads_n
        return self.tiling_with(
            rate="fma64" if self.dtype == "float64" else "fma",
            efficiency=0.95 * sums / (sums + 10),
            resident=resident,
            max_split=MAX_SPLIT if self.split_fill else 1,
            split_fill=self.split_fill or 1,
        )


_SPACE = Quads.space_of([(*block, fill) for block in _BLOCKS for fill in (0, 1, 2, 4)])
