"""A register tile that reads A where it lies, for OpenCL on CPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import ceil_div, round_up
from isaac_py.ops.fit import serves
from isaac_py.ops.gemm.base import COMBINE, most_split
from isaac_py.ops.gemm.cpu import CpuFamily, even_part, registers_of
from isaac_py.ops.gemm.problem import Gemm

_DEEPEST = 4096  # one running sum takes all of K, and would lose accuracy past this
_SHALLOWEST_SHARE = 512
_LONG_BLOCK_PRODUCTS = 1 << 25
_CACHED_RESULT_BYTES = 256 << 10


@dataclass(frozen=True)
class CpuDirect(CpuFamily):
    held_kb: int
    register_rows: int

    family = "cpu_direct"
    templates = ("gemm/cpu_direct.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("cpu", device, dtype) or ITEMSIZE[dtype] < 4:
            return {}
        return {"held_kb": (248, 768), "register_rows": (4, 6)}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(248, 6)]

    def valid(self) -> bool:
        return self.held_kb << 10 < self.device.shared_bytes

    @property
    def tile(self) -> tuple[int, int, int]:
        vectors = min(registers_of(self.device) * 3 // 4 // self.register_rows, 4)
        return self.register_rows, vectors * self.lanes, 8

    @property
    def _held(self) -> int:
        return (self.held_kb << 10) // ITEMSIZE[self.dtype]

    def least_split(self, problem: Gemm) -> int:
        """A K too deep to hold is cut into shares of which all the columns fit, if they are few."""
        panel = self.tile[1]
        deepest = min(self._held // panel // 8 * 8, _DEEPEST)
        if problem.k <= deepest:
            return 1
        whole_rows = self._held // round_up(problem.n, panel) // 8 * 8
        return ceil_div(problem.k, min(max(whole_rows, _SHALLOWEST_SHARE), deepest))

    def accepts(self, problem: Gemm) -> bool:
        return self.least_split(problem) <= most_split(problem)

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        vectors = self.tile[1] // self.lanes
        return {"lanes": self.lanes, "register_vectors": vectors, "held": self._held}

    def tiling(self) -> Tiling:
        rows, cols = 2 * self.register_rows, 2 * self.lanes
        finish_bytes = rows * cols * ITEMSIZE[self.dtype]
        return Tiling((1, rows, cols, 1), 2.0 * rows * cols, 0, finish_bytes, self.rate, 0.84)

    def sweeps(self, k_share: int) -> int:
        return 1

    def fitted(self, problem: Gemm, parts_m: int, parts_n: int, k_share: int) -> tuple[int, int]:
        cols = even_part(problem.n, self.tile[1], parts_n, self._held // round_up(k_share, 8))
        most = min(max(_LONG_BLOCK_PRODUCTS // (cols * k_share), 1536), 1 << 20)
        return even_part(problem.m, self.register_rows, parts_m, most), cols

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        large = problem.m * problem.n * ITEMSIZE[self.dtype] > _CACHED_RESULT_BYTES
        prefetches = large and problem.n > 2 * self.tile[1]
        self.enqueue_deal(
            problem, self.deal(problem), schedule, problem.a_k_major, prefetches=prefetches
        )
