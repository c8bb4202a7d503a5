"""What XNOR families share: their arguments, and how blocks that split K combine."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.core.operand import VECTOR_BYTES, ceil_div, inverse, round_up
from isaac_py.ops.xnor.problem import CHUNK_SIGNS, NO_WINDOW, Output, Window, Xnor

COMBINE = "xnor/combine.cl"
MAX_SPLIT = 64
_MAX_PREFETCH_CHUNKS = (10 << 20) // VECTOR_BYTES  # more would be evicted before its use

_POINTERS = ("a", "b", "out", "thresholds")
_SIZES = (
    *("m", "n", "length", "chunks", "tiles_m", "tiles_n", "across"),
    *("split", "share_chunks", "shares", "has_thresholds", "threshold_stride", "threshold"),
    *("a_prefetch", "b_prefetch", "a_row"),
    *("out_row", "out_col", "out_image", "out_share", "out_aligned"),
    *("height", "width"),
    *(f"{name}_{axis}" for name in Window._fields[1:] for axis in "yx"),
    *("pixels", "out_width", "tap_chunks"),
    *("per_pixels", "per_out_width", "per_tap_chunks", "per_taps_x"),
)


@lru_cache(maxsize=256)
def _window_sizes(window: Window, tap_chunks: int) -> tuple[int, ...]:
    down, across = window.positions
    divisors = down * across, across, tap_chunks, window.taps[1]
    return *(size for pair in window for size in pair), *divisors[:3], *map(inverse, divisors)


def _arguments(
    problem: Xnor, rows: int, cols: int, across: bool, split: int, share_chunks: int, shares: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    m, n, length, a_slot, b_slot, out, (slot, stride, constant), window, values = problem
    operands = 0 if values else problem.a_chunks, n * problem.chunks
    sizes = (
        *(m, n, length, problem.chunks, ceil_div(m, rows), ceil_div(n, cols), across),
        *(split, share_chunks, shares, slot is not None, stride, constant),
        *(operands if sum(operands) <= _MAX_PREFETCH_CHUNKS else (0, 0)),
        values.stride if values else 0,
        *(out.row, out.col, out.image, m * n, out.aligned),
        *_window_sizes(window or NO_WINDOW, ceil_div(length, CHUNK_SIGNS) if window else 1),
    )
    return (a_slot, b_slot, out.slot, out.slot if slot is None else slot), sizes


def _variant(problem: Xnor) -> dict[str, int]:
    flags = problem.packed, problem.out.kind == "int16", problem.window is not None
    return dict(zip(("packed", "int16", "conv"), map(int, flags), strict=True))


@cache
def _combine_source(rows: int, **variant: int) -> Source:
    layout = {"tile_m": rows, "tile_n": 32, "threads": 32 * rows}
    return Source(COMBINE, Signature(_POINTERS, _SIZES), {**layout, **variant})


@dataclass(frozen=True)
class XnorFamily(Family[Xnor]):
    """A block computes one tile of the result, over one share of K."""

    @property
    @abstractmethod
    def tile(self) -> tuple[int, int, int]:
        """A block's rows and columns, and the signs of one step."""

    @property
    @abstractmethod
    def threads(self) -> int: ...

    def derived(self, problem: Xnor) -> dict[str, int]:
        """Constants for the template, which follow from the parameters and the variant."""
        return {}

    def variant(self, problem: Xnor) -> dict[str, int | str]:
        """What a binary is specialised for."""
        return {**_variant(problem)}

    def tiling_with(self, **facts: Any) -> Tiling:
        rows, cols, depth = self.tile
        costs: dict[str, Any] = {
            "step_bytes": (rows + cols) * depth / 8,
            "finish_bytes": 2.0 * rows * cols,
        }
        return Tiling(self.tile, 2.0 * rows * cols * depth, **costs | facts)

    @cached_property
    def _sources(self) -> dict[tuple[int | str, ...], Source]:
        return {}

    def source(self, problem: Xnor, tensor_maps: tuple[str, ...] = ()) -> Source:
        variant = self.variant(problem)
        key = tuple(variant.values())
        if key not in self._sources:
            # How far K is split is an argument, so kernels that differ only there share a binary.
            numbers = {k: v for k, v in self.parameters.items() if k != "split_k"}
            numbers |= dict(zip(("tile_m", "tile_n", "tile_k"), self.tile, strict=True))
            constants = {**numbers, "threads": self.threads, **self.derived(problem), **variant}
            signature = Signature(_POINTERS, _SIZES, (), tensor_maps)
            self._sources[key] = Source(self.templates[0], signature, constants)
        return self._sources[key]

    def walks_across(self, problem: Xnor) -> bool:
        """Whether successive blocks move along a row of tiles, or else down a column."""
        return problem.n <= problem.m

    def launch(
        self, problem: Xnor, pieces: int, pointers: tuple[int, ...], sizes: tuple[int, ...]
    ) -> Launch:
        """`pieces` counts the shares of all tiles."""
        return Launch(self.source(problem), pieces, self.threads, pointers, sizes)

    def enqueue(self, problem: Xnor, split: int, schedule: Schedule) -> None:
        rows, cols, depth = self.tile
        m, n, chunks = problem.m, problem.n, problem.chunks or 1
        share_chunks = round_up(ceil_div(chunks, split), depth // CHUNK_SIGNS)
        split = ceil_div(chunks, share_chunks)
        first = problem
        if split > 1:
            down, across = (problem.window or NO_WINDOW).positions
            shares = Output(schedule.scratch(4 * split * m * n), "int32", n, 1, down * across * n)
            first = problem._replace(out=shares)
        pieces = ceil_div(m, rows) * ceil_div(n, cols) * split
        arguments = _arguments(first, rows, cols, self.walks_across(first), split, share_chunks, 0)
        schedule.launches.append(self.launch(first, pieces, *arguments))
        if split > 1:
            rows = min(8, self.device.max_threads // 32)
            source = _combine_source(rows, **_variant(problem))
            arguments = _arguments(
                problem._replace(a_slot=shares.slot), rows, 32, True, 1, 0, split
            )
            blocks = ceil_div(m, rows) * ceil_div(n, 32)
            schedule.launches.append(Launch(source, blocks, 32 * rows, *arguments))
