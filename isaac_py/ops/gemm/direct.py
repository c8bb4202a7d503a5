"""Multiply-adds straight from global memory, for tiny, skinny and batched problems on any GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.ops.fit import serves
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, GemmFamily, resident_blocks

_THREADS = 256
# Lanes along batch, m and n (the rest run along K), then a thread's rows and columns.
_FEW_ROWS = [(1, 1, 2, 1, 1), (1, 1, 8, 1, 1), (1, 1, 32, 1, 1), (1, 1, 8, 4, 1), (1, 1, 32, 4, 1)]
_SMALL = [(1, 1, 1, 1, 1), (1, 1, 1, 4, 4), (1, 2, 4, 1, 1), (1, 4, 8, 1, 1), (1, 4, 8, 2, 2)]
_SHORT_K = [
    (1, 8, 32, 1, 1),
    (1, 8, 32, 4, 2),
    (1, 1, 256, 4, 2),
    (1, 64, 4, 4, 1),
    (1, 16, 16, 4, 1),
    (1, 256, 1, 4, 4),
    (1, 256, 1, 2, 4),
    (1, 64, 4, 12, 1),
    (1, 8, 32, 8, 4),
]
_BATCHED = [(16, 4, 4, 1, 1), (4, 8, 8, 2, 2), (8, 1, 32, 2, 1), (8, 2, 2, 1, 1), (8, 32, 1, 1, 2)]
_FEW_COLUMNS = [(batch, n, m, cols, rows) for batch, m, n, rows, cols in _FEW_ROWS]
_BOXES = [*_FEW_ROWS, *_FEW_COLUMNS, *_SMALL, *_SHORT_K, *_BATCHED]


@dataclass(frozen=True)
class Direct(GemmFamily):
    lanes_batch: int
    lanes_m: int
    lanes_n: int
    thread_rows: int
    thread_cols: int
    split_k: int

    family = "direct"
    templates = ("gemm/direct.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype) or device.max_threads < _THREADS:
            return {}
        return _SPACE

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        deep = [(1, 1, 8, 1, 1), (1, 8, 1, 1, 1), (1, 2, 4, 1, 1)]
        shallow = [(1, 8, 32, 4, 2), (1, 64, 4, 4, 1), (16, 4, 4, 1, 1)]
        return [(*box, 1) for box in deep + shallow] + [(*box, MAX_SPLIT) for box in deep]

    @property
    def _lanes_k(self) -> int:
        return _THREADS // (self.lanes_batch * self.lanes_m * self.lanes_n)

    @property
    def _depth(self) -> int:
        return 8 if self._lanes_k > 1 and self.thread_rows + self.thread_cols <= 5 else 4

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        rows, cols = self.lanes_m * self.thread_rows, self.lanes_n * self.thread_cols
        return rows, cols, self._lanes_k * self._depth

    @property
    def threads(self) -> int:
        return _THREADS

    @property
    def batches_a_block(self) -> int:
        return self.lanes_batch

    @property
    def _resident(self) -> int:
        lines, sums = self.thread_rows + self.thread_cols, self.thread_rows * self.thread_cols
        values = (lines * self._depth + sums) * (2 if self.dtype == "float64" else 1)
        return resident_blocks(self.device, _THREADS, 0, values + 2 * lines + 24)

    def valid(self) -> bool:
        box = self.lanes_batch, self.lanes_m, self.lanes_n, self.thread_rows, self.thread_cols
        return box in _BOXES and (
            self.split_k == 1 or (self._lanes_k > 1 and self.lanes_batch == 1)
        )

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        return {"lanes_k": self._lanes_k, "depth": self._depth, "resident": self._resident}

    def tiling(self) -> Tiling:
        # Loads bound it, not arithmetic: about eight multiply-adds could issue for each.
        sums, loads = self.thread_rows * self.thread_cols, self.thread_rows + self.thread_cols
        return self.tiling_with(
            efficiency=sums / (sums + max(6, ITEMSIZE[self.dtype]) * loads),
            resident=self._resident,
            max_split=self.split_k,
            split_fill=self._resident,
        )


_SPACE = Direct.space_of([(*box, split) for box in _BOXES for split in (1, MAX_SPLIT)])
