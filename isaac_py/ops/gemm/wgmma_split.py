"""Hopper's pipeline for float32, as six bfloat16 products with no loss of accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from isaac_py.core.device import Device
from isaac_py.core.launch import Schedule, Signature, Source
from isaac_py.core.operand import ceil_div
from isaac_py.ops.gemm.base import COMBINE, MAX_CLUSTER, MAX_SPLIT, Extras, gemm_source
from isaac_py.ops.gemm.hopper import HopperFamily, tensor_map
from isaac_py.ops.gemm.mma import MIN_SPLIT_FLOAT_K
from isaac_py.ops.gemm.problem import Gemm

_SPLITTER = "gemm/split_operand.cu"
_SPLITTER_WARPS = 8
_MORE_ARGUMENTS = Signature(
    ("parts",), ("part_groups", "a_mapped", "out_mapped"), (), ("a_map", "out_map")
)
_DEPTH = 32
_GROUP_COLS, _GROUP_BYTES = 8, 1536  # see split_layout.cuh


@cache
def _splitter() -> Source:
    more = _MORE_ARGUMENTS._replace(tensor_maps=())
    return gemm_source(_SPLITTER, "float32", {"threads": 32 * _SPLITTER_WARPS}, more)


@dataclass(frozen=True)
class WgmmaSplit(HopperFamily):
    swap: int  # 1: A is the operand that is split beforehand

    family = "wgmma_split"
    templates = ("gemm/wgmma_split.cu", _SPLITTER, COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.arch != 90 or dtype != "float32":
            return {}
        return {
            "tile_m": (64, 128),
            "tile_n": (16, 32, 64, 96, 128, 160),
            "resident": (1, 2),
            "pair": (1, 2),
            "split_k": (1, 2, 4, MAX_CLUSTER, MAX_SPLIT),
            "swap": (0, 1),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        tiles = [(128, 32, 1, 1, MAX_SPLIT), (128, 64, 1, 1, 4), (128, 128, 1, 1, 1)]
        return [(*tile, swap) for tile in tiles for swap in (0, 1)]

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return self.tile_m, self.tile_n, _DEPTH

    @property
    def repairs(self) -> bool:
        return True

    @property
    def transposes(self) -> bool:
        return bool(self.swap)

    def stage_bytes(self, b_k_major: bool) -> int:
        return self.tile_m * _DEPTH * 4 + self.tile_n // _GROUP_COLS * _GROUP_BYTES

    def valid(self) -> bool:
        # A lone consumer needs another block to hide its splitting.
        return self.consumers * self.resident == 2 and self.fits(self.tile_n + 24)

    def _groups(self, cols: int) -> int:
        return ceil_div(cols, self.tile_n) * self.tile_n // _GROUP_COLS

    def accepts(self, problem: Gemm) -> bool:
        groups = self._groups(problem.m if self.swap else problem.n) * ceil_div(problem.k, _DEPTH)
        scratch_bytes = problem.batches * groups * _GROUP_BYTES
        return (
            super().accepts(problem)
            and problem.k >= MIN_SPLIT_FLOAT_K
            and scratch_bytes <= 1.5 * problem.nbytes
        )

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        if self.swap:
            problem = problem.transposed()
        a, b, m, k = problem.a, problem.b, problem.m, problem.k
        if problem.a_k_major:
            a_map = tensor_map(problem, a, m, k, 4, (_DEPTH, self.tile_m))
        else:
            a_map = tensor_map(problem, a.transposed(), k, m, 4, (32, _DEPTH))
        inners = problem.inner_batches
        batches = (inners if b.inner else 1) * (problem.batches // inners if b.outer else 1)
        groups = self._groups(problem.n)
        warps = batches * groups * ceil_div(k, _DEPTH)
        parts, out_map = schedule.scratch(warps * _GROUP_BYTES), self.out_map(problem)
        extras = Extras(
            (parts,), (groups, a_map is not None, out_map is not None), (a_map, out_map)
        )
        position = len(schedule.launches)
        source = self.source(problem.a_k_major, True, _MORE_ARGUMENTS)
        self.enqueue_pipeline(problem, split, schedule, source, True, extras)
        splitter = schedule.launches[position]._replace(
            source=_splitter(),
            blocks=ceil_div(warps, _SPLITTER_WARPS),
            threads=32 * _SPLITTER_WARPS,
            shared_bytes=0,
            cluster=1,
            tensor_maps=(),
        )
        schedule.launches.insert(position, splitter)
