"""What the Hopper families share: the ring's size, tensor maps and the persistent grid."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

from isaac_py.core.ceilings import cluster_share
from isaac_py.core.device import MAX_CLUSTER
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule, Signature, Source, TensorMap
from isaac_py.core.operand import VECTOR_BYTES
from isaac_py.ops.gemm.base import Extras, GemmFamily, inbox_bytes
from isaac_py.ops.gemm.problem import Gemm, Matrix, result_dtype

_MAX_STAGES = 12
_WARP_STAGING_BYTES = 4096
_BARRIER_BYTES = 16 * (_MAX_STAGES + 1)
# The kernels count rows, columns and K in 32 bits.
_MAX_EXTENT = (1 << 31) - (1 << 10)
_MAX_STRIDE_BYTES = 1 << 40
_TILE_ORDER = "band", "per_split", "per_batch", "per_band", "per_rows", "per_last_rows"
_ONE = 1 << 62  # in the fixed point of those reciprocals
_BAND_ROWS = 2048
_SHORT_K = 128


def more_arguments(
    sizes: tuple[str, ...], maps: tuple[str, ...], pointers: tuple[str, ...] = ()
) -> Signature:
    """A family's own arguments, followed by those of hopper_store.cuh."""
    return Signature(pointers, (*sizes, "out_mapped", *_TILE_ORDER), (), (*maps, "out_map"))


def tensor_map(
    problem: Gemm, matrix: Matrix, rows: int, cols: int, itemsize: int, box: tuple[int, int]
) -> TensorMap | None:
    """A map of a matrix whose rows are contiguous, if TMA can address it. `box` is a number of
    columns, then of rows."""
    slot, misalignment, outer, inner, row, col = matrix
    if col != 1 or misalignment or (not row and rows > 1) or min(outer, inner, row) < 0:
        return None
    stride_bits = (outer | inner | row) * itemsize
    if stride_bits % VECTOR_BYTES or stride_bits >= _MAX_STRIDE_BYTES:
        return None
    inners = problem.inner_batches
    shape = cols, rows, inners if inner else 1, problem.batches // inners if outer else 1
    strides = row * itemsize or 16, inner * itemsize or 16, outer * itemsize or 16
    return tuple.__new__(
        TensorMap, (slot, itemsize, shape, strides, (*box, 1, 1), box[0] * itemsize)
    )


def swizzled_map(
    problem: Gemm, lines: Matrix, extent: int, k_major: bool, tile: int
) -> TensorMap | None:
    """For swizzled_tile.cuh. `lines` is A or the transpose of B."""
    itemsize = ITEMSIZE[problem.dtype]
    depth = 128 // itemsize
    if k_major:
        return tensor_map(problem, lines, extent, problem.k, itemsize, (depth, tile))
    return tensor_map(problem, lines.transposed(), problem.k, extent, itemsize, (depth, depth))


@dataclass(frozen=True)
class HopperFamily(GemmFamily):
    tile_m: int
    tile_n: int
    resident: int  # with 2, one block's start and stores overlap the other's products
    pair: int
    split_k: int
    swap: int  # whether the kernel computes b.T @ a.T

    @abstractmethod
    def stage_bytes(self, b_k_major: bool) -> int: ...

    @property
    def reworks(self) -> bool:
        """Whether the producers change a stage after it has landed."""
        return False

    @property
    def producer_registers(self) -> int:
        return 40

    @property
    def consumers(self) -> int:
        return self.tile_m // 64

    @cached_property
    def threads(self) -> int:
        return 128 * (1 + self.consumers)

    @property
    def tile_rows_together(self) -> int:
        return self.pair

    @cached_property
    def _box_cols(self) -> int:
        """The widest that divides the tile, up to 128 bytes."""
        return math.gcd(self.tile_n, 128 // ITEMSIZE[result_dtype(self.dtype)])

    @cached_property
    def _memory(self) -> dict[bool, tuple[int, int]]:
        """Stages and bytes of shared memory, by whether B is K-major."""
        share = self.device.shared_share(self.resident)
        fixed = 4 * self.consumers * _WARP_STAGING_BYTES + _BARRIER_BYTES
        sizes = {k_major: self.stage_bytes(k_major) for k_major in (False, True)}
        stages = {key: min((share - fixed) // size, _MAX_STAGES) for key, size in sizes.items()}
        return {key: (stages[key], stages[key] * sizes[key] + fixed) for key in sizes}

    def fits(self, sum_registers: int) -> bool:
        # A cluster adds its sums in the memory of the stages and of the warps' staging.
        sums_bytes = inbox_bytes(self.tile_m, self.tile_n, self.dtype) + _BARRIER_BYTES
        registers = min(65536 // (self.threads * self.resident) // 8 * 8, 232)
        if (self.consumers, self.resident) == (2, 1):
            registers = (504 - self.producer_registers) // 2
        return (
            all(stages >= 3 and size >= sums_bytes for stages, size in self._memory.values())
            and sum_registers + 40 <= registers
            and (self.pair == 1 or (self.resident == 1 and not 1 < self.split_k <= MAX_CLUSTER))
        )

    def accepts(self, problem: Gemm) -> bool:
        return problem.k > 0 and max(problem.extents) < _MAX_EXTENT

    def derived(self, a_k_major: bool, b_k_major: bool) -> dict[str, int]:
        stages, stage_bytes = self._memory[b_k_major][0], self.stage_bytes(b_k_major)
        return {
            "swap": self.swap,
            "consumers": self.consumers,
            "reworks": self.reworks,
            "warp_staging_bytes": _WARP_STAGING_BYTES,
            "stages": stages,
            "stage_bytes": stage_bytes,
            "box_cols": self._box_cols,
            "chunk": min(self._box_cols, 32),
            "producer_registers": self.producer_registers,
        }

    def tiling(self) -> Tiling:
        in_large_clusters = 2 < self.split_k <= MAX_CLUSTER and self.resident == 1
        fill = cluster_share(self.device, MAX_CLUSTER) if in_large_clusters else 1 / self.pair
        tiling = self.tiling_with(
            rate=self.dtype,
            efficiency=min(1.0, (self.tile_n + 64) / 320 + 0.25 * (self.tile_m // 128))
            * (0.97 + 0.01 * self.pair),
            resident=self.resident,
            max_split=self.split_k,
            split_fill=fill,
        )
        rows, cols, depth = self.tile_m * self.pair, self.tile_n, self.tile[2]
        tile = (1, cols, rows, depth) if self.swap else (1, rows, cols, depth)
        # TMA reads the cache faster than the estimate allows for, and pairs share their B.
        step_bytes = self.stage_bytes(True) / (1 + self.pair / 2)
        return tiling._replace(tile=tile, step_bytes=step_bytes, units=self.pair)

    def tile_order(self, problem: Gemm, tiles_m: int, tiles_n: int, split: int) -> tuple[int, ...]:
        # With a short K the result is most of the traffic, and is best written along its rows.
        band = _BAND_ROWS // self.tile_m if problem.k > _SHORT_K or self.swap else 2
        # hopper_main.cuh divides by multiplying.
        return (
            band,
            _ONE // split + 1,
            _ONE // (tiles_m * tiles_n) + 1,
            _ONE // (band * tiles_n) + 1,
            _ONE // band + 1,
            _ONE // (tiles_m % band or band) + 1,
        )

    def _out_map(self, problem: Gemm) -> TensorMap | None:
        out, rows, cols, box = problem.out, problem.m, problem.n, (self._box_cols, 16)
        itemsize = ITEMSIZE[result_dtype(self.dtype)]
        if self.swap:
            out, rows, cols = out.transposed(), cols, rows
            box = (64, 16) if itemsize == 2 else box[::-1]
        if cols * itemsize % VECTOR_BYTES:
            return None
        return tensor_map(problem, out, rows, cols, itemsize, box)

    def enqueue_pipeline(
        self,
        problem: Gemm,
        split: int,
        schedule: Schedule,
        source: Source,
        b_k_major: bool,
        extras: Extras,
    ) -> None:
        out_map = self._out_map(problem)
        sizes = (*extras.sizes, out_map is not None)
        self.enqueue_tiles(
            problem,
            split,
            schedule,
            source,
            shared_bytes=self._memory[b_k_major][1],
            max_cluster=MAX_CLUSTER if self.pair == 1 else 1,
            resident=self.resident,
            persistent=True,
            extras=Extras(extras.pointers, sizes, (*extras.tensor_maps, out_map)),
        )
