"""Vector population counts on transposed panels, for OpenCL on CPUs. It takes every problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.ops.xnor.base import XnorFamily
from isaac_py.ops.xnor.packing import lanes_of


@dataclass(frozen=True)
class Cpu(XnorFamily):
    lanes: int
    register_rows: int
    register_vectors: int
    adders: int
    block_rows: int
    block_cols: int

    family = "cpu"
    templates = ("xnor/cpu.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.kind != "cpu":
            return {}
        return {
            "lanes": (lanes_of(device),),
            "register_rows": (1, 4),
            "register_vectors": (1, 2),
            "adders": (0, 1, 2, 4),
            "block_rows": (4, 32, 128),
            "block_cols": (32, 256),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        lanes = lanes_of(device)
        blocks = (32, 32), (128, 32), (4, 256), (32, 256), (128, 256)
        registers = [(4, 1, 2), (1, 1, 4)]
        return [(lanes, *each, *block) for each in registers for block in blocks]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.block_rows, self.block_cols, 4096

    @property
    def threads(self) -> int:
        return 1

    def valid(self) -> bool:
        rows, cols, depth = self.tile
        panel = self.register_vectors * self.lanes
        sums = self.register_rows * self.register_vectors * (1 + self.adders)
        return (
            5 <= sums + 1 <= (13 if self.device.vector_bytes == 32 else 25)
            and rows * cols >= 1024
            and 4 * (rows + 2) * cols + (rows + panel) * depth // 8 < self.device.shared_bytes
        )

    def tiling(self) -> Tiling:
        rows, cols, _ = self.tile
        depth = 32 << max(self.adders, 2)
        # Transposing a column costs about as much as two rows, and gathering a row as two columns.
        efficiency = (0.55 + 0.1 * self.adders) / (1 + 2 / rows + 2 / cols)
        finish_bytes = rows * cols * (0.5 + 0.25 * self.adders)
        return Tiling(
            (rows, cols, depth), 2.0 * rows * cols * depth, 0.0, finish_bytes, "int1", efficiency
        )
