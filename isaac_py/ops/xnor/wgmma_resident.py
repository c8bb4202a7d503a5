"""1-bit wgmma with resident columns of B, for products with many rows on Hopper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Launch
from isaac_py.core.operand import VECTOR_BYTES, ceil_div, round_up
from isaac_py.ops.xnor.base import XnorFamily
from isaac_py.ops.xnor.problem import CHUNK_SIGNS, Xnor

_PANEL_CHUNKS = 8
_MAX_ROWS = 2**31  # the kernel counts them in 32 bits, and looks ahead
_LOAD_ROWS = 256  # loading its columns takes a block as long as multiplying this many rows

# groups, block_cols, depth, resident
_LAYOUTS = (
    *((2, 64, 1, 2), (4, 64, 1, 1), (4, 64, 2, 1), (2, 128, 4, 1), (4, 128, 1, 1), (3, 128, 2, 1)),
    *((3, 192, 1, 1), (2, 192, 2, 1), (2, 256, 2, 1), (1, 256, 1, 2)),
)


@dataclass(frozen=True)
class WgmmaResident(XnorFamily):
    groups: int
    block_cols: int
    depth: int  # panels of A whose loads are in flight together
    resident: int

    family = "wgmma_resident"
    templates = ("xnor/wgmma_resident.cu",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return cls.space_of(cls.starters(device, dtype)) if device.arch == 90 else {}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return _LAYOUTS

    @property
    def tile(self) -> tuple[int, int, int]:
        return 64 * self.groups, self.block_cols, _PANEL_CHUNKS * CHUNK_SIGNS * self.depth

    @property
    def threads(self) -> int:
        return 128 * self.groups

    def valid(self) -> bool:
        return tuple(self.parameters.values()) in _LAYOUTS

    def _shared_bytes(self, problem: Xnor) -> int:
        chunks = round_up(problem.chunks, _PANEL_CHUNKS * self.depth)
        return (chunks * VECTOR_BYTES + 4) * self.block_cols

    def accepts(self, problem: Xnor) -> bool:
        out = problem.out
        run = VECTOR_BYTES // ITEMSIZE.get(out.kind, VECTOR_BYTES)
        whole_vectors = out.col == 1 and not (out.misalignment or out.row % run or problem.n % run)
        return (
            problem.window is None
            and whole_vectors
            and problem.chunks > 0
            and problem.m < _MAX_ROWS
            and self._shared_bytes(problem) <= self.device.shared_share(self.resident)
        )

    def tiling(self) -> Tiling:
        rows, cols, depth = self.tile
        return self.tiling_with(
            step_bytes=rows * depth / 8,
            finish_bytes=3.0 * rows * cols,
            rate="int1",
            efficiency=0.9,
            resident=self.resident,
        )

    def launch(
        self, problem: Xnor, pieces: int, pointers: tuple[int, ...], sizes: tuple[int, ...]
    ) -> Launch:
        columns, slots = ceil_div(problem.n, self.block_cols), self.device.units * self.resident

        def cost(sharers: int) -> float:
            return ceil_div(columns * sharers, slots) * (problem.m / sharers + _LOAD_ROWS)

        most = ceil_div(problem.m, 64)
        sharers = min(
            (min(max(waves * slots // columns, 1), most) for waves in (1, 2, 3)), key=cost
        )
        source, shared_bytes = self.source(problem), self._shared_bytes(problem)
        return Launch(source, columns * sharers, self.threads, pointers, sizes, shared_bytes)
