"""One reduction: its types, and its axes in the order that kernels take them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from isaac_py.core.dtypes import FLOATS, wide
from isaac_py.core.operand import Operand, Shape
from isaac_py.ops.elementwise.formula import Formula
from isaac_py.ops.elementwise.walk import Axes, Walk, modelled_dtype, outermost_first, stored_bytes

REDUCTIONS = ("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "norm")
CHOOSERS = ("max", "min", "argmax", "argmin")  # these give one of the elements, or its place


def kept_dtype(reduction: str, dtype: str) -> str:
    """The dtype of the reduction's running total, before `wide`."""
    if dtype in FLOATS or reduction in CHOOSERS:
        return dtype
    if reduction in ("sum", "prod"):
        return "uint64" if dtype.startswith("u") else "int64"
    return "float64"


def result_dtype(reduction: str, dtype: str) -> str:
    return "int64" if reduction.startswith("arg") else kept_dtype(reduction, dtype)


class Reduction(NamedTuple):
    dtype: str
    reduction: str
    walk: Walk
    leader: int  # the largest input, whose layout decides the order of the axes
    along_rows: bool  # the leader's closest neighbours fall to one result
    ddof: int
    nbytes: int

    @property
    def value_dtype(self) -> str:
        return wide(kept_dtype(self.reduction, self.walk.formula.dtype))

    @property
    def extents(self) -> tuple[int, ...]:
        """Rows, columns and the length of each. One of the first two is 1."""
        results, length = self.walk.results, self.walk.length
        return (results, 1, length) if self.along_rows else (1, results, length)

    @property
    def traits(self) -> tuple[float, ...]:
        walk = self.walk
        run = (walk.reduced if self.along_rows else walk.kept).sizes[-1]
        kinds = self.reduction.startswith("arg"), self.reduction in ("var", "std", "norm")
        coarse = *kinds, run % 4 != 0, min(run, 1024).bit_length() / 5, len(walk.inputs) - 1
        # How full a power of two of threads is across the run, and how its rows line up.
        fill, planes = (
            run / (1 << (run - 1).bit_length()),
            walk.results // (walk.kept.sizes[-1] or 1),
        )
        return (
            *coarse,
            2 * fill,
            run % 2,
            run % 8 != 0,
            math.log2(run or 1) / 4,
            math.log2(planes or 1) / 4,
        )

    @property
    def flops(self) -> float:
        return self.walk.results * self.walk.length


def as_reduction(
    reduction: str,
    formula: Formula,
    inputs: Sequence[Operand],
    shape: Shape,
    axes: Sequence[int],
    out: Operand,
    ddof: int = 0,
) -> Reduction:
    """The inputs broadcast to `shape`. `axes` rise, and `out` has the others, with or without
    axes of length 1 in their place."""
    strides = [each.broadcast_strides(shape, "input") for each in inputs]
    sizes = list(map(stored_bytes, inputs))
    leader = sizes.index(max(sizes))
    out_strides = list(out.strides)
    for axis in axes if len(out_strides) < len(shape) else ():
        out_strides.insert(axis, 0)
    others = outermost_first([i for i in range(len(shape)) if i not in axes], strides[leader])
    # Two kept axes cost a multiplication more than one, and let both share a binary.
    kept = Axes.merged(others, shape, [*strides, tuple(out_strides)]).padded(2)
    if not reduction.startswith("arg"):  # whose positions count in the caller's order
        axes = outermost_first(axes, strides[leader])
    reduced = Axes.merged(axes, shape, strides)
    across, along = abs(kept.strides[leader][-1]), abs(reduced.strides[leader][-1])
    along_rows = across == 0 < reduced.sizes[-1] - 1 or 0 < along < across
    walk = Walk(formula, inputs, out, kept, reduced)
    nbytes = sum(sizes) + stored_bytes(out)
    return Reduction(modelled_dtype(inputs), reduction, walk, leader, along_rows, ddof, nbytes)
