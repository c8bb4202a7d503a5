"""A norm as its kernels see it: rows whose columns are contiguous."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import VECTOR_BYTES, Operand, collapse
from isaac_py.ops.convert import Slotted

# `addend` is the residual going forward, and the gradient of `sum` going backward.
MATRICES = ("x", "addend", "grad", "out", "sum")
VECTORS = ("weight", "bias", "dweight", "dbias")


class Norm(NamedTuple):
    dtype: str
    rows: int
    width: int
    centred: bool  # False for RMS norm
    slots: Mapping[str, int]  # of those MATRICES and VECTORS that take part
    pitches: tuple[int, ...]  # from row to row, for each of MATRICES
    vector: int  # every row of every array is made of whole, aligned runs of this many elements

    def with_rows(self, rows: int) -> "Norm":
        return Norm(self.dtype, rows, *self[2:])

    @property
    def backward(self) -> bool:
        return "grad" in self.slots

    @property
    def adds(self) -> bool:
        return "addend" in self.slots

    @property
    def contiguous(self) -> bool:
        return self.pitches.count(self.width) == len(MATRICES)

    @property
    def extents(self) -> tuple[int, ...]:
        # Kernels fit their teams to the width, so a block's work is a number of elements.
        return self.rows * self.width, self.width

    @property
    def traits(self) -> tuple[float, ...]:
        # Teams come in powers of two, so this share of their registers is in use.
        fill = self.width / (1 << (self.width - 1).bit_length())
        return (
            self.backward,
            self.adds,
            self.vector * ITEMSIZE[self.dtype] / VECTOR_BYTES,
            fill,
            float(fill <= 0.75),
            float(fill <= 0.625),
        )

    @property
    def flops(self) -> float:
        return (16.0 if self.backward else 8.0) * self.rows * self.width

    @property
    def nbytes(self) -> float:
        lines = sum(self.rows if name in MATRICES else 1 for name in self.slots)
        return lines * self.width * ITEMSIZE[self.dtype]


def row_pitch(operand: Operand, axes: int) -> int | None:
    """The stride between rows made of the last `axes` axes, if kernels can take them in place."""
    _, shape, strides, _ = operand
    if axes == 1 and len(shape) <= 2 and strides[-1] == 1:
        return strides[0] if shape[0] > 1 < len(shape) else shape[-1]
    cut = len(shape) - axes
    if collapse(shape[cut:], [strides[cut:]])[1][0] not in ((), (1,)):
        return None
    (outer,) = collapse(shape[:cut], [strides[:cut]])[1]
    return None if len(outer) > 1 else outer[0] if outer else math.prod(shape[cut:])


def as_norm(
    arrays: Mapping[str, Slotted], pitches: Mapping[str, int], axes: int, centred: bool
) -> Norm:
    dtype, shape, _, _ = arrays["x"][1]
    rows, width = math.prod(shape[:-axes]), math.prod(shape[-axes:])
    steps = tuple(pitches.get(name, width) for name in MATRICES)
    size = ITEMSIZE[dtype]
    offsets = (operand.misalignment // size for _, operand in arrays.values())
    vector = math.gcd(VECTOR_BYTES // size, width, *steps, *offsets)
    slots = {name: slot for name, (slot, _) in arrays.items()}
    return Norm(dtype, rows, width, centred, slots, steps, vector)
