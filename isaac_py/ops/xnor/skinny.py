"""Population counts streamed along K, for few rows, few columns or a deep K on any GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.ops.xnor.base import COMBINE, MAX_SPLIT, XnorFamily
from isaac_py.ops.xnor.problem import CHUNK_SIGNS, Xnor
from isaac_py.ops.xnor.tiled import POPCOUNT_OVER_FMA

# threads_m, threads_n, threads_k, rows, cols
_LAYOUTS = (
    *((1, 32, 8, rows, 1) for rows in (1, 4)),
    *((32, 1, 8, 1, cols) for cols in (1, 4)),
    *((8, 4, 8, 2, 4), (1, 8, 32, 1, 4), (1, 4, 64, 4, 1), (1, 1, 128, 1, 1)),
)


@dataclass(frozen=True)
class Skinny(XnorFamily):
    threads_m: int
    threads_n: int
    threads_k: int
    rows: int
    cols: int
    split_k: int

    family = "skinny"
    templates = ("xnor/skinny.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return cls.space_of(cls.starters(device, dtype)) if device.kind == "gpu" else {}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(*layout, split) for layout in _LAYOUTS for split in (1, MAX_SPLIT)]

    @property
    def tile(self) -> tuple[int, int, int]:
        depth = 2 * self.threads_k * CHUNK_SIGNS
        return self.threads_m * self.rows, self.threads_n * self.cols, depth

    @property
    def threads(self) -> int:
        return self.threads_m * self.threads_n * self.threads_k

    def valid(self) -> bool:
        layout = self.threads_m, self.threads_n, self.threads_k, self.rows, self.cols
        return layout in _LAYOUTS and self.threads <= self.device.max_threads

    def accepts(self, problem: Xnor) -> bool:
        cols = self.tile[1]
        owns_words = cols % 32 == 0 or problem.n <= cols
        return problem.window is None and (owns_words or not problem.packed)

    def tiling(self) -> Tiling:
        efficiency = POPCOUNT_OVER_FMA / (1.2 + 0.5 / self.rows + 0.5 / self.cols)
        return self.tiling_with(
            efficiency=efficiency, resident=6, max_split=self.split_k, split_fill=2.0
        )
