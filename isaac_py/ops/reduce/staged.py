"""A short reduced axis that passes through shared memory, for GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import VECTOR_BYTES, ceil_div, inverse
from isaac_py.ops.elementwise.walk import Walk
from isaac_py.ops.fit import serves
from isaac_py.ops.reduce.base import RESIDENT_THREADS, ReduceFamily
from isaac_py.ops.reduce.problem import Reduction

_LONGEST = (4, 16, 64, 256, 1024)
_MAX_DEPTH = 8
_THREADS = 128
_BATCH = 8  # each length up to this is compiled on its own
_MAX_GROUP = 32
_MIN_LINE_PACKS = 4


def _inner(walk: Walk) -> int:
    """The results of each slab, if inputs and results are dense slabs that lie end to end."""
    (planes, columns), length = walk.kept.sizes[-2:], walk.length
    (plane, column), (out_plane, out_column) = walk.kept.strides[0][-2:], walk.kept.strides[-1][-2:]
    (along,) = walk.reduced.strides[0]
    if walk.results == columns and (column, along) == (length, 1):
        return 1
    dense = (plane, along, column, out_plane) == (
        length * columns,
        columns,
        1,
        columns * out_column,
    )
    return columns if dense and walk.results == planes * columns else 0


@dataclass(frozen=True)
class Staged(ReduceFamily):
    depth: int  # packs of a tile, for each thread
    longest: int  # of the reduced axis

    family = "staged"
    templates = ("reduce/staged.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype):
            return {}
        return {"depth": (2, 4, _MAX_DEPTH), "longest": _LONGEST}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(4, 4), *((_MAX_DEPTH, longest) for longest in _LONGEST[1:4])]

    def valid(self) -> bool:
        return self.device.max_threads >= _THREADS

    def _layout(self, walk: Walk) -> dict[str, int] | None:
        pack, length, (along,) = walk.widest_pack, walk.length, walk.reduced.strides[0]
        packs = _THREADS * self.depth // len(walk.inputs)
        inner = _inner(walk)
        if inner and (share := packs * pack // (length * inner) * inner):
            lines, plane, spread, skip = 1, walk.results, length, (length - 1) * inner
        elif walk.kept.strides[0][-1] == 1 and packs // length >= _MIN_LINE_PACKS:
            lines, plane, spread, skip, inner = length, walk.kept.sizes[-1], 1, 0, 1
            share = (packs // length - 2) * pack
        else:
            return None
        group = min(_THREADS // min(share, plane), length // _BATCH, _MAX_GROUP)
        shift = max(group, 1).bit_length() - 1
        if inner == 1 and share > (turn := _THREADS >> shift) * 2:
            share -= share % turn
        # A line's image starts as far into a pack as the line does, and shares no pack.
        pitch = inner if spread > 1 else share + pack + (along - share) % pack
        line_packs, tiles = ceil_div(share * spread, pack) + 1, ceil_div(plane, share)
        return {
            "split": 1,
            "share": share,
            "plane": plane,
            "tiles": tiles,
            "tiles_inverse": inverse(tiles),
            "spread": spread,
            "pitch": pitch,
            "packs": lines * line_packs,
            "line_packs": line_packs,
            "line_packs_inverse": inverse(line_packs),
            "inner_inverse": inverse(inner),
            "skip": skip,
            "group_shift": shift,
            "phase": walk.phases(0, "kept", pack)[0],
        }

    def accepts(self, problem: Reduction) -> bool:
        walk, shortest = problem.walk, self.longest // 4 + 1
        fits = shortest <= walk.length <= self.longest and len(walk.reduced.sizes) == 1
        return fits and walk.inputs_alike and self._layout(walk) is not None

    def tiling(self) -> Tiling:
        nbytes = _THREADS * self.depth * VECTOR_BYTES
        count = nbytes // ITEMSIZE[self.dtype]
        results = max(2 * count // self.longest, 1)
        resident = 3 * RESIDENT_THREADS // 2 // _THREADS
        return Tiling(
            (results, results, self.longest), count, nbytes, 12 * _THREADS, resident=resident
        )

    def enqueue(self, problem: Reduction, split: int, schedule: Schedule) -> None:
        walk = problem.walk
        layout = self._layout(walk)
        assert layout
        self.launch(
            problem,
            schedule,
            walk.results // layout["plane"] * layout["tiles"],
            layout,
            modes="s" * len(walk.inputs),
            threads=_THREADS,
            resident=RESIDENT_THREADS // _THREADS,
            capacity=_THREADS * _MAX_DEPTH // len(walk.inputs) + 1,
            pack=walk.widest_pack,
            batch=min(walk.length, _BATCH),
            whole_axis=int(walk.length <= _BATCH),
            copies_async=int(self.device.arch >= 80),
        )
