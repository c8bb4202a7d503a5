"""How kernels step through a call's arrays: the host's half of templates/elementwise/operands.h."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from isaac_py.core.dtypes import C_TYPE, FLOATS, ITEMSIZE, wide
from isaac_py.core.launch import Signature, Source
from isaac_py.core.operand import VECTOR_BYTES, Operand, Shape, collapse, inverse
from isaac_py.ops.elementwise.formula import Formula

# Below this, a position fits in 32 bits with room to run a tile past the end.
_NARROW_INDEX_LIMIT = 1 << 30

Constants = tuple[tuple[str, int | str], ...]


class Axes(NamedTuple):
    """Sizes from the outermost axis in, and each array's strides along them."""

    sizes: Shape
    strides: Sequence[Shape]

    @classmethod
    def merged(cls, axes: Sequence[int], shape: Shape, strides: Sequence[Shape]) -> "Axes":
        """These axes, in this order, as few as they can be; at least one."""
        picked = [tuple([each[axis] for axis in axes]) for each in (shape, *strides)]
        return cls(*collapse(picked[0], picked[1:])).padded(1)

    def padded(self, rank: int) -> "Axes":
        if (extra := rank - len(self.sizes)) <= 0:
            return self
        return Axes((1,) * extra + self.sizes, [(0,) * extra + each for each in self.strides])

    def arguments(self) -> list[int]:
        values = [*self.sizes, *map(inverse, self.sizes[1:])]
        for each in self.strides:
            values += each
        return values


NO_AXES = Axes((), ())


def outermost_first(axes: Sequence[int], strides: Shape) -> list[int]:
    """Broadcast axes count as the outermost."""
    return sorted(axes, key=lambda axis: -abs(strides[axis]) or -math.inf)


def modelled_dtype(operands: Sequence[Operand]) -> str:
    """Integers share the models of floats, since the time goes into moving them."""
    size, dtype = max([(ITEMSIZE[each.dtype], each.dtype) for each in operands])
    return dtype if dtype in FLOATS else "float32" if size >= 4 else "float16"


def stored_bytes(operand: Operand) -> int:
    axes = zip(operand.shape, operand.strides, strict=True)
    return math.prod([size for size, stride in axes if stride]) * ITEMSIZE[operand.dtype]


class Walk(NamedTuple):
    """Inputs fill the first slots, and the result the next."""

    formula: Formula
    inputs: Sequence[Operand]
    out: Operand
    kept: Axes  # with the result's strides last
    reduced: Axes = NO_AXES

    @property
    def results(self) -> int:
        return math.prod(self.kept.sizes)

    @property
    def length(self) -> int:
        return math.prod(self.reduced.sizes)

    @property
    def slots(self) -> tuple[int, ...]:
        return tuple(range(len(self.inputs) + 1))

    @property
    def index_type(self) -> str:
        return "i32" if max(self.results, self.length) < _NARROW_INDEX_LIMIT else "i64"

    @property
    def widest_pack(self) -> int:
        return VECTOR_BYTES // max([ITEMSIZE[each.dtype] for each in self.inputs])

    @property
    def inputs_alike(self) -> bool:
        """Whether an element lies equally many bytes into each input, and as far into a pack."""
        if len(self.inputs) == 1:
            return True
        layouts = zip(self.inputs, self.kept.strides, self.reduced.strides, strict=False)
        return len({(ITEMSIZE[x.dtype], x.misalignment, *strides) for x, *strides in layouts}) == 1

    def phases(self, array: int, direction: str, pack: int) -> list[int]:
        """Where in a pack an array starts, and how far each axis but `direction`'s last moves
        that. All are 0 if every row is aligned."""
        operand = self.out if array == len(self.inputs) else self.inputs[array]
        kept = self.kept.strides[array]
        reduced = self.reduced.strides[array] if array < len(self.reduced.strides) else ()
        others = kept[:-1] + reduced if direction == "kept" else kept + reduced[:-1]
        return [each % pack for each in (operand.misalignment // ITEMSIZE[operand.dtype], *others)]

    def modes(self, direction: str, pack: int = 1, like: int | None = None) -> str:
        """Packs are aligned, or else in step with those of the input `like`."""
        axes = self.kept if direction == "kept" else self.reduced
        modes = ""
        for i in range(len(self.inputs)):
            mode = {0: "b", 1: "c"}.get(axes.strides[i][-1], "s")
            if mode == "c" and pack > 1 and i != like:
                phases = self.phases(i, direction, pack)
                if any(phases) if like is None else phases != self.phases(like, direction, pack):
                    mode = "s"
            modes += mode
        return modes

    def source(self, template: str, sizes: tuple[str, ...], **constants: int | str) -> Source:
        """`sizes` name the launch's own arguments, which follow those of `arguments`."""
        dtypes = tuple([each.dtype for each in (*self.inputs, self.out)])
        ranks = len(self.kept.sizes), len(self.reduced.sizes)
        return _source(
            template, self.formula, dtypes, ranks, self.index_type, sizes, tuple(constants.items())
        )

    def arguments(self, lanes: int = 1) -> list[int]:
        values = [self.results, *self.kept.arguments(), *self.reduced.arguments()]
        for operand in self.inputs if lanes > 1 else ():
            (low, high), size = operand.span(), ITEMSIZE[operand.dtype]
            values += low // size, high // size - 1
        return values


def _axis_fields(axes: str, rank: int, arrays: list[str]) -> list[str]:
    names = [f"{axes}{axis}" for axis in range(rank)]
    strides = [f"{array}_{name}" for array in arrays for name in names]
    return [*names, *(f"{name}_inverse" for name in names[1:]), *strides]


@lru_cache(maxsize=4096)
def _source(
    template: str,
    formula: Formula,
    dtypes: tuple[str, ...],
    ranks: tuple[int, int],
    index: str,
    own_sizes: tuple[str, ...],
    own_constants: Constants,
) -> Source:
    *inputs, result = dtypes
    constants: dict[str, int | str] = {
        "formula": formula.code,
        "inputs": " ".join(C_TYPE[dtype] for dtype in inputs),
        "loaded": " ".join(C_TYPE[wide(dtype)] for dtype in inputs),
        "result": C_TYPE[result],
        "outcome": C_TYPE[wide(result)],
        "value": C_TYPE[wide(result)],
        "index": index,
        "kept_rank": ranks[0],
        "reduced_rank": ranks[1],
        "direction": "kept",
        "lanes": 1,
        "pack": 1,
        **dict(own_constants),
    }
    arrays = [f"x{i}" for i in range(len(inputs))]
    sizes = ["results", *_axis_fields("kept", ranks[0], [*arrays, "out"])]
    sizes += _axis_fields("reduced", ranks[1], arrays)
    if constants["lanes"] != 1:
        sizes += [f"{array}_{end}" for array in arrays for end in ("low", "high")]
    pointers = (*arrays, "out") + ("partials",) * ("split" in own_sizes)
    scalars = tuple((f"s{i}", dtype) for i, dtype in enumerate(formula.scalars))
    return Source(template, Signature(pointers, (*sizes, *own_sizes), scalars), constants)
