"""Hopper's pipeline for 16-bit floats and int8. Operands that TMA cannot read are repacked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.launch import Schedule, TensorMap
from isaac_py.core.operand import VECTOR_BYTES, round_up
from isaac_py.ops.gemm import repack
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, Extras
from isaac_py.ops.gemm.hopper import HopperFamily, more_arguments, tensor_map
from isaac_py.ops.gemm.problem import Gemm, Matrix

_MORE_ARGUMENTS = more_arguments(("a_mapped", "b_mapped"), ("a_map", "b_map"))
# By swap, then by tile_m. Only a swapped kernel stores odd widths in whole cache lines.
_WIDTHS = (
    {64: (16, 32, 64, 96, 128, 192, 256), 128: (16, 32, 64, 96, 128, 160, 192, 224, 256)},
    {64: (16, 32, 48, 64, 80, 128), 128: (*range(16, 240, 16), 256)},
)
_PAIRED_FROM = {64: 128, 128: 96}
_REALIGNED = (64, 16), (64, 32), (64, 64), (64, 128), (128, 64)


@dataclass(frozen=True)
class Wgmma(HopperFamily):
    realign: int  # misaligned operands are shifted into place by the kernel, and not repacked

    family = "wgmma"
    templates = ("gemm/wgmma.cu", repack.TEMPLATE, COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.arch != 90 or ITEMSIZE[dtype] > 2:
            return {}
        return {
            "tile_m": tuple(_WIDTHS[0]),
            "tile_n": _WIDTHS[1][128],
            "resident": (1, 2),
            "pair": (1, 2),
            "split_k": (1, 2, 4, MAX_CLUSTER, MAX_SPLIT),
            "swap": (0, 1),
            "realign": (0, 1) if ITEMSIZE[dtype] == 2 else (0,),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        small = [(64, 64, 2, 1, split) for split in (1, MAX_SPLIT)]
        tiles = [*small, (64, 128, 2, 1, 4), (128, 128, 1, 1, 1), (128, 256, 1, 2, 1)]
        return [*((*tile, 0, 0) for tile in tiles), (64, 16, 2, 1, 4, 1, 0)]

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return self.tile_m, self.tile_n, 128 // ITEMSIZE[self.dtype]

    @property
    def reworks(self) -> bool:
        return bool(self.realign)

    @property
    def producer_registers(self) -> int:
        return 88 if self.realign else 40

    def stage_bytes(self, b_k_major: bool) -> int:
        lines = self.tile_m + (self.tile_n if b_k_major else round_up(self.tile_n, 64))
        return 128 * lines + self.realign * round_up(VECTOR_BYTES * lines, 1024)

    def valid(self) -> bool:
        rows, cols = self.tile_m, self.tile_n
        if self.pair == 1:  # wide tiles run no slower in pairs, so few are kept unpaired
            wanted = cols <= 128 or cols % 64 == 0
        else:
            wanted = cols >= _PAIRED_FROM[rows] and not self.realign
        if self.realign:
            wanted &= (rows, cols) in _REALIGNED and self.consumers * self.resident <= 2
        return wanted and cols in _WIDTHS[self.swap][rows] and self.fits(cols // 2)

    def accepts(self, problem: Gemm) -> bool:
        if self.realign:
            aligned = problem.a_aligned and problem.b_aligned
            return not aligned and problem.has_unit_strides and super().accepts(problem)
        return super().accepts(problem) and repack.is_affordable(problem)

    def _map(
        self, problem: Gemm, lines: Matrix, extent: int, tile: int, blocks: int
    ) -> TensorMap | None:
        """`lines` is A or the transpose of B, so that K runs along its columns."""
        itemsize, depth = ITEMSIZE[self.dtype], self.tile[2]
        if lines.col == 1:
            return tensor_map(problem, lines, extent, problem.k, itemsize, (depth, tile // blocks))
        if itemsize == 1:
            return None  # wgmma transposes only 16-bit values
        return tensor_map(
            problem, lines.transposed(), problem.k, extent, itemsize, (64, depth // blocks)
        )

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        if self.swap:
            problem = problem.transposed()
        a, b = problem.a, problem.b.transposed()
        a_map = self._map(problem, a, problem.m, self.tile_m, 1)
        b_map = self._map(problem, b, problem.n, self.tile_n, self.pair)
        if not (self.realign or (a_map and b_map)):
            a, b = repack.repack(problem, (a, b), (not a_map, not b_map), schedule)
            a_map = a_map or self._map(problem, a, problem.m, self.tile_m, 1)
            b_map = b_map or self._map(problem, b, problem.n, self.tile_n, self.pair)
            problem = problem.with_operands(a, b.transposed())
        source = self.source(a.col == 1, b.col == 1, _MORE_ARGUMENTS)
        extras = Extras((), (a_map is not None, b_map is not None), (a_map, b_map))
        self.enqueue_pipeline(problem, split, schedule, source, b.col == 1, extras)
