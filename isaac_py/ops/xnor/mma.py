"""1-bit mma.sync fed straight from global memory, for sm_80 and later."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.ops.xnor.base import COMBINE, MAX_SPLIT, XnorFamily
from isaac_py.ops.xnor.problem import CHUNK_SIGNS, Xnor

# warp_rows, warp_cols, warps_m, warps_n, warps_k, depth
_LAYOUTS = (
    *((16, 16, 1, 1, 4, 2), (16, 16, 2, 1, 2, 2), (16, 16, 4, 1, 1, 2)),
    *((16, 32, 1, 1, 1, 2), (16, 32, 1, 1, 2, 1), (16, 32, 1, 1, 4, 2), (16, 32, 1, 1, 8, 1)),
    *((16, 32, 1, 1, 8, 2), (16, 32, 4, 1, 1, 2), (16, 32, 1, 4, 1, 2), (16, 32, 2, 2, 1, 2)),
    *((16, 32, 1, 1, 2, 2), (16, 32, 1, 1, 4, 1), (32, 32, 1, 1, 4, 2), (32, 32, 2, 2, 1, 2)),
    *((32, 32, 2, 2, 2, 2), (32, 32, 2, 4, 1, 2), (32, 64, 4, 1, 1, 1), (32, 64, 2, 2, 1, 1)),
    *((32, 64, 2, 1, 2, 1), (32, 64, 1, 1, 4, 1), (32, 64, 2, 2, 2, 1)),
)


def indexes_in_32_bits(problem: Xnor) -> bool:
    """Tensor-core kernels subtract thresholds from sums, and find their chunks, in 32 bits."""
    fits_window = problem.window is None or max(problem.m, problem.a_chunks) < 2**30
    return problem.a_chunks > 0 and problem.chunks * CHUNK_SIGNS <= 2**29 and fits_window


@dataclass(frozen=True)
class Mma(XnorFamily):
    warp_rows: int
    warp_cols: int
    warps_m: int
    warps_n: int
    warps_k: int
    depth: int  # steps whose loads are in flight together
    split_k: int

    family = "mma"
    templates = ("xnor/mma.cu", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        every = [(*layout, split) for layout in _LAYOUTS for split in (1, MAX_SPLIT)]
        return cls.space_of(every) if device.arch >= 80 else {}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(*layout, split) for layout in _LAYOUTS for split in (1, MAX_SPLIT)]

    @property
    def tile(self) -> tuple[int, int, int]:
        depth = 4 * CHUNK_SIGNS * self.depth * self.warps_k
        return self.warp_rows * self.warps_m, self.warp_cols * self.warps_n, depth

    @property
    def threads(self) -> int:
        return 32 * self.warps_m * self.warps_n * self.warps_k

    @property
    def _resident(self) -> int:
        sums = self.warp_rows * self.warp_cols // 32
        registers = sums + (self.warp_rows + self.warp_cols) * self.depth // 2 + 48
        return max(1, min(65536 // (self.threads * registers), 16))

    def valid(self) -> bool:
        *layout, split = self.parameters.values()
        return tuple(layout) in _LAYOUTS and (split == 1 or self.warps_k > 1)

    def accepts(self, problem: Xnor) -> bool:
        # Results leave 32 columns at a time, so a narrower tile must be the only one in its row.
        return indexes_in_32_bits(problem) and (self.warp_cols >= 32 or problem.n <= self.warp_cols)

    def variant(self, problem: Xnor) -> dict[str, int | str]:
        narrow_taps = problem.window is not None and problem.length <= 64
        return super().variant(problem) | {"narrow_taps": int(narrow_taps), "packs": 0}

    def derived(self, problem: Xnor) -> dict[str, int]:
        return {"resident": self._resident}

    def tiling(self) -> Tiling:
        # Two instructions a product, and every warp loads its own operands through the L1 cache.
        efficiency = 0.4 / (0.6 + 24 / self.warp_rows + 24 / self.warp_cols)
        rows, cols, depth = self.tile
        return self.tiling_with(
            step_bytes=(rows + cols) * depth / 16,
            finish_bytes=3.5 * rows * cols,
            rate="int1",
            efficiency=efficiency,
            resident=self._resident,
            max_split=self.split_k,
            split_fill=2.0,
        )
