"""1-bit wgmma with resident filters, for convolutions on Hopper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Launch
from isaac_py.core.operand import ceil_div, round_up
from isaac_py.ops.xnor.base import XnorFamily
from isaac_py.ops.xnor.mma import indexes_in_32_bits
from isaac_py.ops.xnor.problem import Xnor
from isaac_py.ops.xnor.wgmma import PIECE_BYTES

_UNIT_SIGNS, _UNIT_BYTES = 64, 16  # the latter of its entry in the kernel's table


@dataclass(frozen=True)
class WgmmaConv(XnorFamily):
    groups: int
    block_cols: int
    depth: int  # steps whose loads are in flight together
    resident: int

    family = "wgmma_conv"
    templates = ("xnor/wgmma_conv.cu",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.arch != 90:
            return {}
        return {
            "groups": (2, 3, 4),
            "block_cols": (64, 128),
            "depth": (3, 5),
            "resident": (1, 2),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [tuple(kernel.parameters.values()) for kernel in cls.kernels(device, dtype)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return 64 * self.groups, self.block_cols, 4 * _UNIT_SIGNS * self.depth

    @property
    def threads(self) -> int:
        return 128 * self.groups

    def valid(self) -> bool:
        registers = self.block_cols // 2 + 14 * self.depth + 36
        return registers * self.threads * self.resident <= 65536

    def _shared_bytes(self, problem: Xnor) -> int:
        units = round_up(problem.taps * ceil_div(problem.length, _UNIT_SIGNS), 4 * self.depth)
        filters = ceil_div(units, 8) * 128 * self.block_cols
        staging = 0 if problem.packed else 4 * self.groups * PIECE_BYTES
        return filters + units * _UNIT_BYTES + 4 * self.block_cols + staging

    def accepts(self, problem: Xnor) -> bool:
        return (
            problem.window is not None
            and indexes_in_32_bits(problem)
            and self._shared_bytes(problem) <= self.device.shared_share(self.resident)
        )

    def tiling(self) -> Tiling:
        return self.tiling_with(rate="int1", efficiency=0.4, resident=self.resident)

    def walks_across(self, problem: Xnor) -> bool:
        return True

    def launch(
        self, problem: Xnor, pieces: int, pointers: tuple[int, ...], sizes: tuple[int, ...]
    ) -> Launch:
        # Every block keeps to one column of tiles.
        columns = ceil_div(problem.n, self.block_cols)
        blocks = min(pieces, max(self.device.units * self.resident // columns, 1) * columns)
        source, shared_bytes = self.source(problem), self._shared_bytes(problem)
        return Launch(source, blocks, self.threads, pointers, sizes, shared_bytes)
