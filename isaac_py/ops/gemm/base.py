"""What GEMM families share: their arguments, and how blocks that split K combine."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from isaac_py.core.ceilings import clusters_at_once
from isaac_py.core.device import MAX_CLUSTER, RESERVED_SHARED_BYTES, Device
from isaac_py.core.dtypes import C_TYPE, FLOATS, ITEMSIZE, wide
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule, Signature, Source, TensorMap
from isaac_py.core.operand import ceil_div, round_up
from isaac_py.ops.gemm.problem import ACTIVATIONS, Gemm, Matrix, result_dtype

COMBINE = "gemm/combine.cl"
MAX_SPLIT = 512
_PREFETCH_WHOLE, _PREFETCH_PART = 8 << 20, 2 << 20

_HOST_PARAMETERS = ("split_k", "split_fill", "swap")
_MATRICES = ("a", "b", "out", "c", "bias")
_SIZES = (
    *("m", "n", "k", "batches", "inner_batches", "tiles_m", "tiles_n"),
    *("split", "k_share", "partial_pitch"),  # a pitch of 0 means that there are no partial sums
    *("a_aligned", "b_aligned", "out_aligned", "has_c", "has_bias", "activation"),
    *("a_prefetch", "b_prefetch"),  # bytes
    *(f"{name}_{stride}" for name in _MATRICES for stride in Matrix._fields[2:]),
)


class Extras(NamedTuple):
    """Values for the arguments that a family adds to the common ones."""

    pointers: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    tensor_maps: tuple[TensorMap | None, ...] = ()


_NO_EXTRAS, _NO_MORE = Extras(), Signature((), ())


def gemm_source(
    template: str, dtype: str, constants: dict[str, Any], more: Signature = _NO_MORE
) -> Source:
    scalar = "float64" if dtype == "float64" else "float32"
    pointers, scalars = (
        (*_MATRICES, "partials", *more.pointers),
        (("alpha", scalar), ("beta", scalar)),
    )
    signature = Signature(pointers, _SIZES + more.sizes, scalars, more.tensor_maps)
    types = {"input": dtype, "acc": wide(dtype), "output": result_dtype(dtype)}
    named: dict[str, int | str] = {role: C_TYPE[name] for role, name in types.items()}
    named |= {"input_bytes": ITEMSIZE[dtype], "integer": int(dtype not in FLOATS), "repairs": 0}
    return Source(template, signature, named | {key: int(v) for key, v in constants.items()})


@cache
def _combiner(device: Device, dtype: str, groups: int, repairs: bool) -> tuple[Source, int, int]:
    """The kernel, its threads, and the elements that one block finishes."""
    threads, each = (1, 1024) if device.kind == "cpu" else (min(256, device.max_threads), 1)
    groups = min(groups, threads)
    constants = {"threads": threads, "groups": groups, "each": each, "repairs": repairs}
    return gemm_source(COMBINE, dtype, constants), threads, 4 * threads // groups * each


def _dense_bytes(problem: Gemm, matrix: Matrix, rows: int, cols: int, arrays: int) -> int:
    """The size of a caller's operand, if it lies forwards in memory with few gaps."""
    slot, _, outer, inner, row, col = matrix
    inners = problem.inner_batches
    if slot >= arrays or (outer | inner | row | col) < 0:
        return 0
    span = (
        (problem.batches // inners - 1) * outer
        + (inners - 1) * inner
        + (rows - 1) * row
        + (cols - 1) * col
    )
    return (span + 1) * ITEMSIZE[problem.dtype] * (0 < span < 1.25 * problem.batches * rows * cols)


def _prefetch_bytes(problem: Gemm, arrays: int) -> tuple[int, int]:
    """Small operands are drawn into the cache whole; of large ones, enough to cover a launch."""
    a = _dense_bytes(problem, problem.a, problem.m, problem.k, arrays)
    b = _dense_bytes(problem, problem.b, problem.k, problem.n, arrays)
    if a + b <= _PREFETCH_WHOLE:
        return a, b
    return min(a, _PREFETCH_PART), min(b, _PREFETCH_PART)


def _share_bytes(problem: Gemm) -> int:
    sums = problem.batches * problem.m * round_up(problem.n, 4)
    return sums * ITEMSIZE[wide(problem.dtype)]


def most_split(problem: Gemm) -> int:
    """Partial sums in scratch memory stay within half the size of the operands."""
    return max(int(problem.nbytes) // (2 * _share_bytes(problem)), 1)


@dataclass(frozen=True)
class GemmFamily(Family[Gemm]):
    """A block computes one tile of the result, over one share of K."""

    @property
    @abstractmethod
    def tile(self) -> tuple[int, int, int]:
        """A block's rows and columns, and the K of one step."""

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @property
    def repairs(self) -> bool:
        """Whether a sum that is not finite must be redone with plain arithmetic."""
        return False

    @property
    def batches_a_block(self) -> int:
        return 1

    @property
    def tile_rows_together(self) -> int:
        """The size of a cluster whose blocks take consecutive tiles of one column."""
        return 1

    @abstractmethod
    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        """Constants for the template, beyond the parameters and the layout."""

    def tile_order(self, problem: Gemm, tiles_m: int, tiles_n: int, split: int) -> tuple[int, ...]:
        """A family's last arguments, if it needs any to find its tile."""
        return ()

    def tiling_with(self, **facts: Any) -> Tiling:
        (rows, cols, depth), batches = self.tile, self.batches_a_block
        step_bytes = batches * (rows + cols) * depth * ITEMSIZE[self.dtype]
        finish_bytes = batches * rows * cols * ITEMSIZE[result_dtype(self.dtype)]
        flops = 2.0 * batches * rows * cols * depth
        return Tiling((batches, *self.tile), flops, step_bytes, finish_bytes, **facts)

    @cached_property
    def _sources(self) -> dict[tuple[bool, bool], Source]:
        return {}

    def source(self, a_k_major: bool, b_k_major: bool, more: Signature = _NO_MORE) -> Source:
        layout = a_k_major, b_k_major
        if layout not in self._sources:
            # Kernels that differ only in what the host decides share a binary.
            constants = {k: v for k, v in self.parameters.items() if k not in _HOST_PARAMETERS}
            constants |= dict(zip(("tile_m", "tile_n", "tile_k"), self.tile, strict=True))
            constants |= {"a_k_major": a_k_major, "b_k_major": b_k_major, "threads": self.threads}
            constants |= {"repairs": self.repairs, **self.derived(*layout)}
            self._sources[layout] = gemm_source(self.templates[0], self.dtype, constants, more)
        return self._sources[layout]

    def enqueue(self, problem: Gemm, split: int, schedule: Schedule) -> None:
        source = self.source(problem.a_k_major, problem.b_k_major)
        self.enqueue_tiles(problem, split, schedule, source)

    def enqueue_tiles(
        self,
        problem: Gemm,
        split: int,
        schedule: Schedule,
        source: Source,
        *,
        shared_bytes: int = 0,
        max_cluster: int = 1,
        resident: int = 1,
        persistent: bool = False,
        extras: Extras = _NO_EXTRAS,
        tile: tuple[int, int, int] | None = None,  # for kernels that take it at run time
    ) -> None:
        """Shares of K meet inside a cluster if there are at most `max_cluster`, and otherwise in
        scratch memory. `resident` blocks fit on a unit; if they are `persistent` no more are
        launched, and each takes many tiles."""
        rows, cols, depth = tile or self.tile
        m, n, k, batches = problem.m, problem.n, problem.k, problem.batches
        pitch = round_up(n, 4)
        together = self.tile_rows_together
        tiles_m, tiles_n = -(-m // (rows * together)) * together, -(-n // cols)
        tiles = -(-batches // self.batches_a_block) * tiles_m * tiles_n
        if split > max_cluster:
            split = max(min(split, most_split(problem)), max_cluster)
        # A cluster that waited for a place would double the time. Half of the places always serve.
        if split <= max_cluster and 2 * tiles * split > self.device.units:
            while split > 2 and tiles > clusters_at_once(self.device, split, resident):
                split -= 1
        k_share = -(-(k or 1) // (split * depth)) * depth
        split = -(-(k or 1) // k_share)
        in_scratch = split > max_cluster
        out = problem.out
        c, bias = problem.c or out, problem.bias or out
        partials = schedule.scratch(split * _share_bytes(problem)) if in_scratch else out.slot
        pointers = problem.a.slot, problem.b.slot, out.slot, c.slot, bias.slot, partials
        # A new shape's first call pays for all this, so it keeps function calls few.
        sizes: tuple[int, ...] = m, n, k, batches, problem.inner_batches, tiles_m, tiles_n
        sizes += split, k_share, pitch * in_scratch
        sizes += problem.a_aligned, problem.b_aligned, problem.out_aligned
        sizes += bool(problem.c), bool(problem.bias), ACTIVATIONS.index(problem.activation)
        sizes += _prefetch_bytes(problem, schedule.arrays)
        sizes += problem.a[2:] + problem.b[2:] + out[2:] + c[2:] + bias[2:]
        blocks, cluster = tiles * split, together
        if split > 1 and not in_scratch:
            cluster = split
        elif persistent:
            blocks = min(blocks, self.device.units * resident // together * together)
        order = self.tile_order(problem, tiles_m, tiles_n, split)
        arguments = pointers + extras.pointers, sizes + extras.sizes + order
        schedule.launches.append(
            Launch(
                source, blocks, self.threads, *arguments, shared_bytes, cluster, extras.tensor_maps
            )
        )
        if in_scratch:
            groups = 4 if split <= 32 else 16 if split <= 128 else 32
            combine, threads, elements = _combiner(self.device, self.dtype, groups, self.repairs)
            blocks = ceil_div(batches * m * pitch, elements)
            schedule.launches.append(Launch(combine, blocks, threads, pointers, sizes))


def inbox_bytes(tile_m: int, tile_n: int, dtype: str) -> int:
    """What cluster_sum.cuh needs for one copy of a tile, however the cluster divides it."""
    return (tile_m * tile_n + (MAX_CLUSTER - 1) * 16 * 8) * ITEMSIZE[wide(dtype)]


def resident_blocks(device: Device, threads: int, shared_bytes: int, registers: int) -> int:
    """Blocks that fit on a GPU's unit at once, given the registers that each thread needs."""
    by_memory = (device.shared_bytes + RESERVED_SHARED_BYTES) // (
        shared_bytes + RESERVED_SHARED_BYTES
    )
    return max(1, min(by_memory, 65536 // (threads * registers), 2048 // threads, 16))
