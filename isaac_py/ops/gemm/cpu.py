"""Packed panels and a vector register tile, for OpenCL on CPUs."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

from isaac_py.core.ceilings import ceilings
from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE, wide
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule, Signature
from isaac_py.core.operand import ceil_div, round_up
from isaac_py.ops.fit import serves, waking_us
from isaac_py.ops.gemm.base import COMBINE, Extras, GemmFamily, most_split
from isaac_py.ops.gemm.problem import Gemm, result_dtype

_PIECES = ("pieces", "each")
_RUN = 8  # of K, as in gemm/cpu_pack.h
_STRIP_BYTES = 192  # across, so that little of each cache line is fetched twice
# A longer block would save next to nothing, and could keep the other threads waiting.
_LONG_BLOCK_PRODUCTS, _LONG_BLOCK_LINES = 1 << 27, 1536
_UNHIDDEN_SHARE = 0.5  # of the time to fetch a value
_BLOCK_US, _LONGEST_SERIAL_US = 0.1, 100.0
_BLOCKS_A_UNIT = 16  # of pieces that are taken several to a block
_STRAGGLING = 0.7  # blocks
_SEAM_US = 0.25  # for each row in which two threads prefetch one another's cache lines
_COMBINING_US = 0.004  # for each element of a result whose K is split


def registers_of(device: Device) -> int:
    """AVX2 has 16; AVX-512 and Arm have 32."""
    return 16 if device.vector_bytes == 32 else 32


def _register_rows(device: Device) -> int:
    """Of two vectors each. Wider tiles of fewer rows spill, once their loop is unrolled."""
    return registers_of(device) * 3 // 8


@cache
def _factorings(count: int) -> list[tuple[int, int, int]]:
    divisors = [each for each in range(1, count + 1) if count % each == 0]
    return [(i, j, count // (i * j)) for i in divisors for j in divisors if count % (i * j) == 0]


class Deal(NamedTuple):
    """How a problem is dealt to the threads."""

    tile: tuple[int, int, int]
    split: int
    serial: bool


@dataclass(frozen=True)
class CpuFamily(GemmFamily):
    """A CPU has few threads, so one block too many would leave most of them idle. These kernels
    therefore take their tile at run time, and fit it to the problem and the number of threads."""

    takes_many_pieces: ClassVar[bool] = True

    @property
    def threads(self) -> int:
        return 1

    @property
    def lanes(self) -> int:
        return min(16, max(2, self.device.vector_bytes // ITEMSIZE[wide(self.dtype)]))

    @property
    def rate(self) -> str:
        return "fma64" if self.dtype == "float64" else "fma"

    @abstractmethod
    def fitted(self, problem: Gemm, parts_m: int, parts_n: int, k_share: int) -> tuple[int, int]:
        """The largest block that cuts each side of the result into a multiple of its parts."""

    def sweeps(self, k_share: int) -> int:
        """How often a block goes down the result, a few whole rows of its own at a time."""
        return 0

    def least_split(self, problem: Gemm) -> int:
        return 1

    def _ways(self, problem: Gemm) -> Iterator[tuple[float, Deal]]:
        """Each with the microseconds that it should take."""
        m, n, k, units = problem.m, problem.n, problem.k or 1, self.device.units
        peaks = ceilings(self.device)
        product_us = 2 * units / peaks.peak(self.rate)
        # Among many threads some are always late, and each gets less from the shared cache.
        crowding, waking = max(1 - 2 / units, 0), waking_us(self.device)
        straggling, unhidden = _STRAGGLING * crowding, _UNHIDDEN_SHARE * (1 + crowding)
        value_us = unhidden * ITEMSIZE[self.dtype] * units / peaks.bytes_per_us
        finer = [*_factorings(2 * units), *_factorings(4 * units)] if straggling else []
        least, most = self.least_split(problem), most_split(problem)
        for parts_m, parts_n, split in [(1, 1, 1), *_factorings(units), *finer]:
            split = round_up(least, split)
            if split > most:
                continue
            k_share = ceil_div(k, split)
            rows, cols = self.fitted(problem, parts_m, parts_n, k_share)
            blocks = problem.batches * split * ceil_div(m, rows) * ceil_div(n, cols)
            block_us = k_share * (rows * cols * product_us + (rows + cols) * value_us)
            block_us += rows * cols * value_us + _BLOCK_US
            if parts_n > 1:
                block_us += rows * self.sweeps(k_share) * _SEAM_US
            us = block_us * ceil_div(blocks, units) + (waking + straggling * block_us) * (
                blocks > 1
            )
            if split > 1:
                us += waking + problem.batches * m * n * _COMBINING_US
            elif block_us * blocks < min(us, _LONGEST_SERIAL_US):
                yield block_us * blocks, Deal((rows, cols, _RUN), 1, True)
            yield us, Deal((rows, cols, _RUN), split, False)

    def deal(self, problem: Gemm) -> Deal:
        return min(self._ways(problem))[1]

    def enqueue_deal(
        self, problem: Gemm, deal: Deal, schedule: Schedule, a_k_major: bool, **sizes: int
    ) -> None:
        source = self.source(a_k_major, problem.b_k_major, Signature((), (*sizes, *_PIECES)))
        extras, first = Extras(sizes=tuple(sizes.values())), len(schedule.launches)
        self.enqueue_tiles(problem, deal.split, schedule, source, extras=extras, tile=deal.tile)
        launch = schedule.launches[first]
        pieces, most = launch.blocks, 1 if deal.serial else _BLOCKS_A_UNIT * self.device.units
        each = ceil_div(pieces, most) if self.takes_many_pieces else 1
        schedule.launches[first] = launch._replace(
            blocks=ceil_div(pieces, each), sizes=(*launch.sizes, pieces, each), serial=deal.serial
        )


def even_part(extent: int, unit: int, parts: int, most: int) -> int:
    """A size in whole units, up to `most`, that cuts `extent` into a multiple of `parts`."""
    count = ceil_div(extent, unit)
    return unit * ceil_div(count, round_up(ceil_div(count, most // unit), parts))


@dataclass(frozen=True)
class Cpu(CpuFamily):
    """Takes any dtype and strides."""

    holds_a: int
    held_kb: int
    tile_k: int
    register_rows: int

    family = "cpu"
    templates = ("gemm/cpu.cl", COMBINE)
    in_result: ClassVar[bool] = False
    takes_many_pieces = False

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("cpu", device, dtype):
            return {}
        roomy = device.shared_bytes >= 256 << 10
        return {
            "holds_a": (0, 1),
            "held_kb": (96, 384) if roomy else (8,),
            "tile_k": (128,) if roomy else (16,),
            "register_rows": (_register_rows(device),),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        rows = _register_rows(device)
        return [(0, 96, 128, rows), (1, 96, 128, rows), (0, 8, 16, rows)]

    @cached_property
    def _panel(self) -> tuple[int, int]:
        """The register tile's rows and columns."""
        vectors = registers_of(self.device) * 3 // 4 // self.register_rows
        return self.register_rows, vectors * self.lanes

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return *self._panel, self.tile_k

    @property
    def _held(self) -> int:
        return (self.held_kb << 10) // ITEMSIZE[wide(self.dtype)]

    @property
    def _strip(self) -> int:
        return round_up(_STRIP_BYTES // ITEMSIZE[wide(self.dtype)], self._panel[self.holds_a])

    def valid(self) -> bool:
        values = self._held * (2 - self.in_result) + self._strip * self.tile_k
        fits = values * ITEMSIZE[wide(self.dtype)] + 1024 <= self.device.shared_bytes
        return fits and 64 <= self._held // self.tile_k <= 1024

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        registers = {"lanes": self.lanes, "register_vectors": self._panel[1] // self.lanes}
        memory = {"held": self._held, "totals": self._held, "strip": self._strip}
        return {"in_result": self.in_result, **registers, **memory}

    def tiling(self) -> Tiling:
        # Blocks fit the problem, so the estimate counts register tiles: in pairs, to charge for
        # packing a held B that is hardly reused.
        rows, cols = self._panel
        rows *= 2 - self.holds_a
        efficiency = (0.9 + 0.03 * self.holds_a) * (1 if self.in_result else 0.98)
        passes = (1.3 + self.holds_a) * (1 if self.in_result else 2)
        finish_bytes = passes * rows * cols * ITEMSIZE[wide(self.dtype)]
        return Tiling((1, rows, cols, 4), 8.0 * rows * cols, 0, finish_bytes, self.rate, efficiency)

    def sweeps(self, k_share: int) -> int:
        return 0 if self.holds_a else ceil_div(k_share, self.tile_k) if self.in_result else 1

    def _step(self, k_share: int) -> int:
        """Steps of K are equally deep, since a short one would cost as much to add up."""
        return round_up(ceil_div(k_share, ceil_div(k_share, self.tile_k)), _RUN)

    def fitted(self, problem: Gemm, parts_m: int, parts_n: int, k_share: int) -> tuple[int, int]:
        sides = [(problem.m, self._panel[0], parts_m), (problem.n, self._panel[1], parts_n)]
        held_side, streamed_side = sides if self.holds_a else sides[::-1]
        depth = self._step(k_share) if self.in_result else self.tile_k
        held = even_part(*held_side, self._held // depth)
        most = self._held // held
        if self.in_result:
            most = min(max(_LONG_BLOCK_PRODUCTS // (held * k_share), _LONG_BLOCK_LINES), 1 << 20)
        streamed = even_part(*streamed_side, most)
        return (held, streamed) if self.holds_a else (streamed, held)

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        deal = self.deal(problem)
        step = self._step(ceil_div(problem.k or 1, deal.split))
        self.enqueue_deal(problem, deal, schedule, problem.a_k_major, step=step)


@dataclass(frozen=True)
class CpuStreamed(Cpu):
    """Keeps its running sums in the result, so that a block may be of any length."""

    family = "cpu_streamed"
    in_result = True

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        space = super().space(device, dtype)
        if not space or wide(dtype) != result_dtype(dtype):
            return {}
        return {**space, "held_kb": (184, 768), "tile_k": (128, 256)}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        # CPUs with AVX-512 have second-level caches of 1 MB or more.
        held_kb = 768 if device.vector_bytes == 64 and device.shared_bytes >= 1 << 20 else 184
        depth, rows = 128 if dtype == "float64" and held_kb < 256 else 256, _register_rows(device)
        return [(0, held_kb, depth, rows), (1, held_kb, 128, rows)]

    def accepts(self, problem: Gemm) -> bool:
        # `c` may be the result itself, which the running sums would overwrite.
        return (problem.out.col == 1 or problem.n == 1) and not problem.c
