"""Patches that turn in shared memory, for GPUs, where an input is transposed against the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule
from isaac_py.core.operand import ceil_div, inverse, round_up
from isaac_py.ops.elementwise.problem import Elementwise
from isaac_py.ops.fit import serves

_THREADS, _RESIDENT = 256, 4
_MAX_THREAD_BYTES = 128  # of inputs, which keeps a patch within every GPU's shared memory
_THIN_SIDE = 8  # up to this, threads that span the patch still read runs of a warp
_SIDE_MULTIPLE = 16


@dataclass(frozen=True)
class Patches(Family[Elementwise]):
    loads: int  # elements that a thread takes
    side: int  # of a patch, at most, along the shorter axis

    family = "patches"
    templates = ("elementwise/patches.cl",)

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        if not serves("gpu", device, dtype) or device.max_threads < _THREADS:
            return {}
        return {"loads": (4, 8, 16), "side": (32, 64, 128)}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(8, 64)]

    def valid(self) -> bool:
        return (
            self.side <= 16 * self.loads
            and 2 * self.loads * ITEMSIZE[self.dtype] <= _MAX_THREAD_BYTES
        )

    def accepts(self, problem: Elementwise) -> bool:
        return problem.transposed

    def tiling(self) -> Tiling:
        count = _THREADS * self.loads
        nbytes = count * ITEMSIZE[self.dtype]
        return Tiling((1, count, 1), count, 2 * nbytes, nbytes, resident=_RESIDENT)

    def _sides(self, shorter: int, loads: int) -> tuple[int, int]:
        """A patch's size along the shorter axis, and along the other."""
        even_part = ceil_div(shorter, ceil_div(shorter, self.side))
        side = min(round_up(even_part, _SIDE_MULTIPLE), shorter)
        other = _THREADS // side * loads
        if side > _THIN_SIDE:
            other = min(other, _THREADS // ceil_div(side, loads))
        return side, other - other % _SIDE_MULTIPLE if other > _SIDE_MULTIPLE else other

    def enqueue(self, problem: Elementwise, split: int, schedule: Schedule) -> None:
        walk = problem.walk
        rows, columns = walk.kept.sizes[-2:]
        loads = min(self.loads, _MAX_THREAD_BYTES // sum(ITEMSIZE[x.dtype] for x in walk.inputs))
        side, other = self._sides(min(rows, columns), loads)
        height, width = (side, other) if rows <= columns else (other, side)
        tops, lefts = ceil_div(rows, height), ceil_div(columns, width)
        down, across = _sweep(height, width, loads), _sweep(width, height, loads)
        sizes = {"height": height, "width": width, "tops": tops, "lefts": lefts}
        sizes |= {"tops_inverse": inverse(tops), "lefts_inverse": inverse(lefts)}
        sizes |= zip(_sweep_fields("down", "row", "column"), down, strict=True)
        sizes |= zip(_sweep_fields("across", "column", "row"), across, strict=True)
        sizes["pitch"] = height | (height >= 8)  # an odd one spreads a row over the banks
        turned = ["t" if abs(s[-2]) == 1 < abs(s[-1]) else "-" for s in walk.kept.strides[:-1]]
        source = walk.source(
            self.templates[0],
            tuple(sizes),
            modes=walk.modes("kept"),
            turned="".join(turned),
            threads=_THREADS,
            loads=loads,
            resident=_RESIDENT,
        )
        blocks = walk.results // (rows * columns) * tops * lefts
        arguments = (*walk.arguments(), *sizes.values())
        schedule.launches.append(Launch(source, blocks, _THREADS, walk.slots, arguments))


def _sweep_fields(way: str, fast: str, slow: str) -> list[str]:
    names = "line", "line_inverse", f"{fast}_step", f"{slow}_step", "step_inverse"
    return [f"{way}_{name}" for name in names]


def _sweep(fast: int, slow: int, loads: int) -> tuple[int, ...]:
    """Threads cover whole lines along `fast` if `loads` steps of those are enough."""
    if (lines := _THREADS // fast) * loads >= slow:
        return fast, inverse(fast), 0, lines, inverse(lines)
    line = _THREADS // slow
    return line, inverse(line), line, 0, inverse(line)
