"""Hopper's pipeline for float64, at any alignment and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import round_up
from isaac_py.ops.gemm.base import COMBINE, MAX_SPLIT, Extras
from isaac_py.ops.gemm.hopper import HopperFamily, more_arguments, swizzled_map
from isaac_py.ops.gemm.problem import Gemm

_MORE_ARGUMENTS = more_arguments(("a_mapped", "b_mapped"), ("a_map", "b_map"))


@dataclass(frozen=True)
class Dmma(HopperFamily):
    family = "dmma"
    templates = ("gemm/dmma.cu", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.arch != 90 or dtype != "float64":
            return {}
        return {
            "tile_m": (64, 128),
            "tile_n": (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128),
            "resident": (1, 2),
            "pair": (1,),
            "split_k": (1, 2, 4, MAX_CLUSTER, MAX_SPLIT),
            "swap": (0, 1),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(64, 32, 2, 1, MAX_SPLIT, 0), (128, 64, 1, 1, 4, 0), (128, 128, 1, 1, 1, 0)]

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return self.tile_m, self.tile_n, 16

    @property
    def producer_registers(self) -> int:
        return 72

    def stage_bytes(self, b_k_major: bool) -> int:
        return 128 * (self.tile_m + round_up(self.tile_n, 16))

    def valid(self) -> bool:
        # Swapping is for few rows, which then get a tile of their own size.
        wanted = self.consumers * self.resident == 2 and (not self.swap or self.tile_n <= 80)
        return wanted and self.fits(self.tile_n + 24)

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        if self.swap:
            problem = problem.transposed()
        layout = problem.a_k_major, problem.b_k_major
        maps = (
            swizzled_map(problem, problem.a, problem.m, layout[0], self.tile_m),
            swizzled_map(
                problem, problem.b.transposed(), problem.n, layout[1], round_up(self.tile_n, 16)
            ),
        )
        extras = Extras((), tuple(each is not None for each in maps), maps)
        self.enqueue_pipeline(
            problem, split, schedule, self.source(*layout, _MORE_ARGUMENTS), True, extras
        )
