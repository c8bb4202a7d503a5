"""Population counts on tiles in shared memory, for any GPU. It takes every problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.ops.xnor.base import COMBINE, MAX_SPLIT, XnorFamily

# A population count does 64 operations, on an eighth of the lanes that do an FMA's two.
POPCOUNT_OVER_FMA = 4.0


@dataclass(frozen=True)
class Tiled(XnorFamily):
    threads_m: int
    threads_n: int
    rows: int
    cols: int
    split_k: int

    family = "tiled"
    templates = ("xnor/tiled.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.kind != "gpu":
            return {}
        threads = {"threads_m": (8, 16), "threads_n": (8, 16)}
        return threads | {"rows": (2, 4), "cols": (2, 4), "split_k": (1, MAX_SPLIT)}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(8, 8, 4, 4, 1), (16, 16, 4, 4, 1), (16, 16, 2, 2, 1), (16, 16, 2, 2, MAX_SPLIT)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.threads_m * self.rows, self.threads_n * self.cols, 1024

    @property
    def threads(self) -> int:
        return self.threads_m * self.threads_n

    def valid(self) -> bool:
        return self.tile[1] % 32 == 0 and self.threads <= self.device.max_threads

    def tiling(self) -> Tiling:
        efficiency = POPCOUNT_OVER_FMA / (1 + 1 / (self.rows * self.cols))
        resident = min(1024 // self.threads, 8)
        return self.tiling_with(
            efficiency=efficiency, resident=resident, max_split=self.split_k, split_fill=2.0
        )
