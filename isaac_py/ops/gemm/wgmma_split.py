"""Hopper's pipeline for float32, as six bfloat16 products with no loss of accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.launch import Schedule, Source
from isaac_py.core.operand import ceil_div
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, Extras, gemm_source
from isaac_py.ops.gemm.hopper import HopperFamily, more_arguments, swizzled_map
from isaac_py.ops.gemm.problem import Gemm

_SPLITTER = "gemm/split_operand.cu"
_SPLITTER_WARPS = 8
_MORE_ARGUMENTS = more_arguments(("part_groups", "a_mapped"), ("a_map",), ("parts",))
_DEPTH = 32
_MIN_K = 8  # with fewer terms, truncation would stand out against plain float32's error
_GROUP_COLS, _GROUP_BYTES = 8, 1536  # see split_layout.cuh


@cache
def _splitter() -> Source:
    more = _MORE_ARGUMENTS._replace(tensor_maps=())
    return gemm_source(_SPLITTER, "float32", {"threads": 32 * _SPLITTER_WARPS}, more)


@dataclass(frozen=True)
class WgmmaSplit(HopperFamily):
    presplit: int

    family = "wgmma_split"
    templates = ("gemm/wgmma_split.cu", _SPLITTER, COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.arch != 90 or dtype != "float32":
            return {}
        return {
            "tile_m": (64, 128),
            "tile_n": (16, 32, 48, 64, 80, 96, 128, 160),
            "resident": (1, 2),
            "pair": (1, 2),
            "split_k": (1, 2, 4, MAX_CLUSTER, MAX_SPLIT),
            "swap": (0, 1),
            "presplit": (0, 1),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        tiles = [(128, 32, 1, 1, MAX_SPLIT), (128, 64, 1, 1, 4), (128, 128, 1, 1, 1)]
        return [(*tile, swap, int(tile[1] > 64)) for tile in tiles for swap in (0, 1)]

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return self.tile_m, self.tile_n, _DEPTH

    @property
    def repairs(self) -> bool:
        return True

    @property
    def reworks(self) -> bool:
        return not self.presplit

    @property
    def producer_registers(self) -> int:
        return 40 if self.presplit else 72

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        # Wide tiles hide one warpgroup's splitting behind the other's products anyway.
        ahead = self.tile_n < 128 and self.fits(self.tile_n + 48)
        return {**super().derived(a_k_major, b_k_major), "splits_ahead": ahead}

    def stage_bytes(self, b_k_major: bool) -> int:
        return self.tile_m * _DEPTH * 4 + self.tile_n // _GROUP_COLS * _GROUP_BYTES

    def valid(self) -> bool:
        # A lone consumer needs another block to hide its splitting.
        return (
            self.consumers * self.resident == 2
            and self.fits(self.tile_n + 24)
            and (self.presplit == 1 or self.tile_n <= 128)
            and (self.pair == 1 or (self.presplit == 1 and self.tile_n >= 128))
        )

    def _groups(self, cols: int) -> int:
        return ceil_div(cols, self.tile_n) * self.tile_n // _GROUP_COLS

    def accepts(self, problem: Gemm) -> bool:
        groups = self._groups(problem.m if self.swap else problem.n) * ceil_div(problem.k, _DEPTH)
        scratch_bytes = self.presplit * problem.batches * groups * _GROUP_BYTES
        return (
            super().accepts(problem)
            and problem.k >= _MIN_K
            and scratch_bytes <= 1.5 * problem.nbytes
        )

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        if self.swap:
            problem = problem.transposed()
        a_map = swizzled_map(problem, problem.a, problem.m, problem.a_k_major, self.tile_m)
        b, k = problem.b, problem.k
        inners = problem.inner_batches
        batches = (inners if b.inner else 1) * (problem.batches // inners if b.outer else 1)
        groups = self._groups(problem.n)
        warps = batches * groups * ceil_div(k, _DEPTH)
        parts = schedule.scratch(warps * _GROUP_BYTES) if self.presplit else b.slot
        extras = Extras((parts,), (groups, a_map is not None), (a_map,))
        position = len(schedule.launches)
        b_k_major = bool(self.presplit) or problem.b_k_major  # split parts have one layout
        source = self.source(problem.a_k_major, b_k_major, _MORE_ARGUMENTS)
        self.enqueue_pipeline(problem, split, schedule, source, True, extras)
        if not self.presplit:
            return
        splitter = schedule.launches[position]._replace(
            source=_splitter(),
            blocks=ceil_div(warps, _SPLITTER_WARPS),
            threads=32 * _SPLITTER_WARPS,
            shared_bytes=0,
            cluster=1,
            tensor_maps=(),
        )
        schedule.launches.insert(position, splitter)
