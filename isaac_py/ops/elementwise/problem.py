"""One evaluation of an expression."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from isaac_py.core.operand import Operand
from isaac_py.ops.elementwise.formula import Formula
from isaac_py.ops.elementwise.walk import Axes, Walk, modelled_dtype, outermost_first, stored_bytes

# Fewer elements than this would leave most of a patch empty, and the cache serves them well.
_MIN_TRANSPOSED_PLANE = 512


class Elementwise(NamedTuple):
    dtype: str
    walk: Walk
    nbytes: int
    transposed: bool  # an input runs along the last axis but one, and the result along the last

    @property
    def extents(self) -> tuple[int, ...]:
        """Results that are in line with their inputs, and those that are across one."""
        results = self.walk.results
        return (1, results, 1) if self.transposed else (results, 1, 1)

    @property
    def traits(self) -> tuple[float, ...]:
        sizes = self.walk.kept.sizes
        rows, columns = sizes[-2:] if len(sizes) > 1 else (1, 1)
        return (
            *(len(sizes) - 1, len(sizes) > 1 and columns % 8 != 0, len(self.walk.inputs)),
            *(math.log2(rows) / 4, math.log2(columns) / 4, math.log2(min(rows, columns, 256)) / 2),
            rows > 1 and rows % 8 != 0,
        )

    @property
    def flops(self) -> float:
        return self.walk.results * len(self.walk.inputs)


def as_elementwise(formula: Formula, inputs: Sequence[Operand], out: Operand) -> Elementwise:
    """The inputs broadcast to `out`, which is not empty."""
    shape = out.shape
    strides = [each.broadcast_strides(shape, "input") for each in inputs] + [out.strides]
    order = outermost_first([axis for axis, size in enumerate(shape) if size > 1], out.strides)
    kept = Axes.merged(order, shape, strides)
    transposed = False
    for each in kept.strides[:-1]:
        if abs(each[-1]) > 1 and 1 in each:
            across, last = each.index(1), len(each) - 1
            if kept.sizes[across] * kept.sizes[last] >= _MIN_TRANSPOSED_PLANE:
                order = [*range(across), *range(across + 1, last), across, last]
                kept, transposed = Axes.merged(order, *kept), True
                break
    nbytes = sum(map(stored_bytes, (*inputs, out)))
    walk = Walk(formula, inputs, out, kept)
    return Elementwise(modelled_dtype((*inputs, out)), walk, nbytes, transposed)
