"""XNOR families for OpenCL on CPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from isaac_py.core.ceilings import ceilings
from isaac_py.core.device import Device
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Launch, Schedule
from isaac_py.core.operand import ceil_div
from isaac_py.ops.fit import waking_us
from isaac_py.ops.xnor.base import COMBINE, XnorFamily
from isaac_py.ops.xnor.packing import lanes_of
from isaac_py.ops.xnor.problem import Xnor

_LOOKUP_STEP = 896  # signs
_MAX_LOOKUP_SHARE = 128_000  # signs, whose lookups add up to less than 2**16
_MAX_TAPS = 49
_SHORT_BLOCK_ROWS = 64  # for when longer blocks would leave threads idle


@dataclass(frozen=True)
class CpuFamily(XnorFamily):
    @property
    def threads(self) -> int:
        return 1

    def derived(self, problem: Xnor) -> dict[str, int]:
        return {"lanes": lanes_of(self.device)}

    def launch(
        self, problem: Xnor, pieces: int, pointers: tuple[int, ...], sizes: tuple[int, ...]
    ) -> Launch:
        peaks = ceilings(self.device)
        alone_us = problem.flops / peaks.peak("int1") + problem.nbytes / peaks.bytes_per_us
        serial = alone_us * self.device.units < waking_us(self.device)
        return super().launch(problem, pieces, pointers, sizes)._replace(serial=serial)


@dataclass(frozen=True)
class Cpu(CpuFamily):
    """Vector population counts on transposed panels. It takes every problem."""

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
        return cls.space_of(cls.starters(device, dtype))

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        lanes = lanes_of(device)
        blocks = (32, 32), (128, 32), (32, 256), (128, 256)
        registers = ((4, 2, 1), (4, 1, 1)) if lanes == 16 else ((1, 1, 4), (4, 2, 0))
        return [(lanes, *each, *block) for each in registers for block in blocks]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.block_rows, self.block_cols, 4096

    def derived(self, problem: Xnor) -> dict[str, int]:
        ternary = self.device.has_avx2 and self.device.vector_bytes == 64
        return {**super().derived(problem), "ternary": int(ternary)}

    def valid(self) -> bool:
        rows, cols, depth = self.tile
        panel = self.register_vectors * self.lanes
        nbytes = 4 * (rows + 2) * cols + (rows + panel) * depth // 8
        listed = tuple(self.parameters.values()) in self.starters(self.device, self.dtype)
        return listed and nbytes < self.device.shared_bytes

    def tiling(self) -> Tiling:
        rows, cols, _ = self.tile
        depth = 32 << max(self.adders, 2)
        # Transposing a column costs about as much as two rows, and gathering a row as two columns.
        efficiency = (0.55 + 0.1 * self.adders) / (1 + 2 / rows + 2 / cols)
        finish_bytes = rows * cols * (0.5 + 0.25 * self.adders)
        return Tiling(
            (rows, cols, depth), 2.0 * rows * cols * depth, 0.0, finish_bytes, "int1", efficiency
        )


@dataclass(frozen=True)
class CpuLookup(CpuFamily):
    """Byte shuffles as table lookups, for x86."""

    register_pairs: int
    block_rows: int
    block_cols: int

    family = "cpu_lookup"
    templates = ("xnor/cpu_lookup.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.kind != "cpu" or not device.has_avx2 or device.vector_bytes < 32:
            return {}
        return {
            "register_pairs": (device.vector_bytes // 32,),
            "block_rows": (_SHORT_BLOCK_ROWS, 256),
            "block_cols": (128, 256, 512),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        pairs = device.vector_bytes // 32
        return [(pairs, 256, 256), (pairs, _SHORT_BLOCK_ROWS, 256)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.block_rows, self.block_cols, _LOOKUP_STEP

    def derived(self, problem: Xnor) -> dict[str, int]:
        vectors = min(4, self.block_cols // self.device.vector_bytes)
        return {**super().derived(problem), "register_vectors": vectors, "max_taps": _MAX_TAPS}

    def valid(self) -> bool:
        rows, cols, depth = self.tile
        panels = (rows + 4 * self.device.vector_bytes + 128) * depth // 4
        return (2 * rows + 4 * _MAX_TAPS + 16) * cols + panels < self.device.shared_bytes

    def accepts(self, problem: Xnor) -> bool:
        whole = problem.extents[-1] <= _MAX_LOOKUP_SHARE and problem.taps <= _MAX_TAPS
        return whole or not problem.window

    def tiling(self) -> Tiling:
        # Blocks stop at the edges of the problem, so the estimate counts smaller pieces: those
        # that cost as much as preparing the other operand.
        rows, cols = 24, 2 * self.device.vector_bytes
        efficiency = 2.4 / (1 + 8 / self.block_rows + 16 / self.block_cols)
        return Tiling(
            (rows, cols, 128), 256.0 * rows * cols, 0.0, 0.5 * rows * cols, "int1", efficiency
        )

    @cached_property
    def _shorter(self) -> "CpuLookup":
        return replace(self, block_rows=_SHORT_BLOCK_ROWS)

    def enqueue(self, problem: Xnor, split: int, schedule: Schedule) -> None:
        shares, units = ceil_div(problem.extents[-1] or 1, _MAX_LOOKUP_SHARE), self.device.units
        whole_tiles = max(problem.m / self.block_rows, 1) * max(problem.n / self.block_cols, 1)
        too_few = whole_tiles * shares < 2 * (units - 1)
        XnorFamily.enqueue(self._shorter if too_few else self, problem, shares, schedule)


@dataclass(frozen=True)
class CpuSkinny(CpuFamily):
    """Inner products along K, with nothing transposed."""

    register_rows: int
    block_rows: int
    block_cols: int

    family = "cpu_skinny"
    templates = ("xnor/cpu_skinny.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if device.kind != "cpu":
            return {}
        return cls.space_of(cls.starters(device, dtype))

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(1, 1, 512), (4, 16, 32), (4, 4, 512), (4, 256, 32), (8, 256, 32)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.block_rows, self.block_cols, 512

    def valid(self) -> bool:
        return tuple(self.parameters.values()) in self.starters(self.device, self.dtype)

    def accepts(self, problem: Xnor) -> bool:
        return not problem.window

    def tiling(self) -> Tiling:
        # Blocks stop at the edges of the problem, so the estimate counts register tiles.
        rows, cols = self.register_rows, 8 // self.register_rows
        efficiency = 0.58 + rows / 200 if rows > 1 else 0.29
        return Tiling(
            (rows, cols, 256), 512.0 * rows * cols, 0.0, 2.0 * rows * cols, "int1", efficiency
        )
