"""Aligned packs down strips of contiguous columns, for GPUs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Tiling
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import VECTOR_BYTES, ceil_div, inverse, round_up
from isaac_py.ops.elementwise.walk import Walk
from isaac_py.ops.fit import serves
from isaac_py.ops.reduce.base import COMBINE, MAX_SPLIT, SplitFamily, gpu_tiling, shares
from isaac_py.ops.reduce.problem import Reduction

_THREADS = 256
_MAX_PACK = 8  # each column of a thread costs it a state's registers
_MIN_GROUP = 4  # across part of a row, or its sectors would be read several times


class _Lines(NamedTuple):
    width: int
    group: int
    levels: int
    fold: int


@dataclass(frozen=True)
class Strips(SplitFamily):
    loads: int  # packs that a thread has in flight
    threads_across: int

    family = "strips"
    templates = ("reduce/strips.cl", COMBINE)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype) or device.max_threads < _THREADS:
            return {}
        return {
            "loads": (4, 8),
            "threads_across": tuple(1 << shift for shift in range(9)),
            **cls.split_space(device),
        }

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [
            (limit, 0, 8, across) for across in (2, 8, 32) for limit in (MAX_CLUSTER, MAX_SPLIT)
        ]

    @property
    def _resident(self) -> int:
        return 2 if ITEMSIZE[self.dtype] != 4 else 4 if self.loads == 4 else 3

    def _lines(self, problem: Reduction) -> _Lines | None:
        walk, pack = problem.walk, _pack(problem)
        columns, (along,) = walk.kept.sizes[-1], walk.reduced.strides[0]
        period = pack // math.gcd(along, pack)  # rows after which packs line up again
        *planes_ragged, rows_ragged = walk.phases(0, "kept", pack)
        if along == columns <= self.threads_across * pack:
            fold = (_THREADS - any(planes_ragged)) * pack // columns // period * period
            if fold:
                return _Lines(columns, _THREADS, 1, min(fold, round_up(walk.length, period)))
        if self.threads_across < _MIN_GROUP:
            return None
        spare = any(planes_ragged) or bool(rows_ragged)
        strips = ceil_div(columns, (self.threads_across - spare) * pack)
        packs = ceil_div(columns, strips * pack)
        levels = _THREADS // (packs + spare) // period * period
        return _Lines(packs * pack, packs + spare, levels, 1) if levels else None

    def accepts(self, problem: Reduction) -> bool:
        fits = _has_contiguous_rows(problem.walk) and self._lines(problem) is not None
        return fits and super().accepts(problem)

    def tiling(self) -> Tiling:
        width = self.threads_across * VECTOR_BYTES // ITEMSIZE[self.dtype]
        levels = _THREADS // self.threads_across
        nbytes = 0.6 * _THREADS * self.loads * VECTOR_BYTES
        finish = _THREADS * (8 + 4 * levels.bit_length())
        finish += {1: 0, MAX_CLUSTER: 340, MAX_SPLIT: 14 * width}[self.max_split]
        tile = 1, width, levels * self.loads
        return gpu_tiling(tile, nbytes, finish, self._resident, self.max_split)

    def enqueue(self, problem: Reduction, split: int, schedule: Schedule) -> None:
        walk, pack, lines = problem.walk, _pack(problem), self._lines(problem)
        assert lines
        columns, step = walk.kept.sizes[-1], lines.levels * lines.fold
        strips = ceil_div(columns, lines.width)
        tiles = walk.results // columns * strips
        # The tiling cannot know how rows fold, so it may ask for more blocks than fit or have work.
        room = min(
            self._resident * self.device.units // tiles, 2 * walk.length // step // self.loads
        )
        share, split = shares(walk.length, step, max(min(split, room), 1))
        divisors = {"group": lines.group, "strips": strips, "step": step}
        divisors["columns"] = min(columns, _THREADS * pack)
        sizes = {"split": split, "share": share, "strips": strips, **lines._asdict()}
        sizes |= {f"{name}_inverse": inverse(each) for name, each in divisors.items()}
        self.launch(
            problem,
            schedule,
            tiles,
            sizes | {"phase": walk.phases(0, "kept", pack)[0]},
            modes="c" * len(walk.inputs),
            threads=_THREADS,
            resident=self._resident,
            pack=pack,
            batch=max(self.loads // len(walk.inputs), 1),
        )


def _pack(problem: Reduction) -> int:
    """Wide totals of narrow integers would not fit in shared memory."""
    return min(problem.walk.widest_pack, _MAX_PACK * 4 // ITEMSIZE[problem.value_dtype])


def _has_contiguous_rows(walk: Walk) -> bool:
    return walk.kept.strides[0][-1] == 1 and len(walk.reduced.sizes) == 1 and walk.inputs_alike
