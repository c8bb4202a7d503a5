"""1-bit wgmma behind a TMA pipeline, for products on Hopper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Launch, TensorMap
from isaac_py.core.operand import VECTOR_BYTES, ceil_div
from isaac_py.ops.xnor.base import COMBINE, MAX_SPLIT, XnorFamily
from isaac_py.ops.xnor.mma import indexes_in_32_bits
from isaac_py.ops.xnor.problem import Xnor

_STEP_BYTES = 128
_ONES_BYTES = 256  # eight lines of set bits, for one instruction
_MAX_STAGES = 8
_START_BYTES = 15_000  # starting the pipeline takes as long as storing this much
PIECE_BYTES = 16 * 40 * 4  # for each consumer warp: see fragments.cuh
_MAX_EXTENT = 2**31 - 2**10  # TMA's coordinates have 32 bits
# The share of extra waves that is worth paying for each block to keep to one column of tiles.
_RECOUNT_COST = 0.15


@dataclass(frozen=True)
class Wgmma(XnorFamily):
    block_rows: int
    block_cols: int
    resident: int  # with 2, one block's stores overlap the other's products
    pair: int
    split_k: int

    family = "wgmma"
    templates = ("xnor/wgmma.cu", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.arch != 90:
            return {}
        return {
            "block_rows": (64, 128),
            "block_cols": (32, 64, 128, 256),
            "resident": (1, 2),
            "pair": (1, 2),
            "split_k": (1, MAX_SPLIT),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [tuple(kernel.parameters.values()) for kernel in cls.kernels(device, dtype)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.block_rows * self.pair, self.block_cols, 8 * _STEP_BYTES

    @property
    def threads(self) -> int:
        return 128 + 2 * self.block_rows

    def _memory(self, packed: bool) -> tuple[int, int]:
        """Stages, and bytes of shared memory."""
        share = self.device.shared_share(self.resident)
        staging = 0 if packed else self.block_rows // 16 * PIECE_BYTES
        fixed = _ONES_BYTES + 4 * self.block_cols + staging + 16 * _MAX_STAGES
        stage_bytes = (self.block_rows + self.block_cols) * _STEP_BYTES
        stages = min((share - fixed) // stage_bytes, _MAX_STAGES)
        return stages, stages * stage_bytes + fixed

    def valid(self) -> bool:
        area = self.block_rows * self.block_cols
        return (
            self._memory(packed=False)[0] >= 3
            and 2 * self.block_cols >= self.block_rows
            and (self.resident == 1 or (area <= 64 * 128 and self.split_k == 1))
            and (self.pair == 1 or area == 128 * 256)
        )

    def accepts(self, problem: Xnor) -> bool:
        fits = indexes_in_32_bits(problem) and max(problem.m, problem.n) < _MAX_EXTENT
        return fits and problem.window is None

    def derived(self, problem: Xnor) -> dict[str, int]:
        return {"stages": self._memory(problem.packed)[0]}

    def tiling(self) -> Tiling:
        rows, cols = self.block_rows, self.block_cols
        step_bytes = (rows + cols / self.pair) * _STEP_BYTES / 2  # TMA reads the cache faster
        return Tiling(
            (rows, cols, 8 * _STEP_BYTES),
            2.0 * rows * cols * 8 * _STEP_BYTES,
            step_bytes,
            3.0 * rows * cols + _START_BYTES,
            "int1",
            1.0 / (0.8 + 48 / cols),
            self.resident,
            self.split_k,
        )

    @property
    def _clusters(self) -> int:
        """How many run at once."""
        return self.device.units // self.pair * self.resident

    def walks_across(self, problem: Xnor) -> bool:
        return problem.n <= max(problem.m, self._clusters * self.block_cols)

    def launch(
        self, problem: Xnor, pieces: int, pointers: tuple[int, ...], sizes: tuple[int, ...]
    ) -> Launch:
        clusters = min(pieces, self._clusters)
        steady = clusters - clusters % ceil_div(problem.n, self.block_cols)
        if steady and ceil_div(pieces, steady) <= ceil_div(pieces, clusters) * (1 + _RECOUNT_COST):
            clusters = steady

        def lines(slot: int, count: int, in_a_box: int) -> TensorMap:
            strides = (VECTOR_BYTES * problem.chunks, VECTOR_BYTES, VECTOR_BYTES)
            box = _STEP_BYTES // 4, in_a_box, 1, 1
            return TensorMap(slot, 4, (4 * problem.chunks, count, 1, 1), strides, box, _STEP_BYTES)

        a = lines(problem.a_slot, problem.m, self.block_rows)
        b = lines(problem.b_slot, problem.n, self.block_cols // self.pair)
        source, blocks = self.source(problem, ("a_map", "b_map")), clusters * self.pair
        shared_bytes = self._memory(problem.packed)[1]
        return Launch(
            source, blocks, self.threads, pointers, sizes, shared_bytes, self.pair, (a, b)
        )
