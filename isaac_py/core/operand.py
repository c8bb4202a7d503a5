"""How an array lies in memory, and arithmetic on shapes and strides."""

from collections.abc import Sequence
from typing import NamedTuple

from isaac_py.core.dtypes import ITEMSIZE

Shape = tuple[int, ...]

# No kernel gains from more alignment than one 16-byte vector.
VECTOR_BYTES = 16


class Operand(NamedTuple):
    """All that a kernel choice may depend on: an array without its address."""

    dtype: str
    shape: Shape
    strides: Shape  # in elements
    misalignment: int = 0  # the address modulo VECTOR_BYTES

    @classmethod
    def dense(cls, dtype: str, shape: Shape) -> "Operand":
        strides: Shape = ()
        step = 1
        for size in shape[::-1]:
            strides = step, *strides
            step *= size or 1
        return cls(dtype, shape, strides)

    @classmethod
    def in_order(cls, dtype: str, shape: Shape, axes: Sequence[int]) -> "Operand":
        """Dense, with these axes from the outermost in."""
        strides = cls.dense(dtype, tuple([shape[axis] for axis in axes])).strides
        return cls(dtype, shape, tuple([strides[axes.index(i)] for i in range(len(shape))]))

    def span(self) -> tuple[int, int]:
        """The bytes touched, as a half-open range relative to the first element."""
        if 0 in self.shape:
            return 0, 0
        low, high = 0, 1
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low * ITEMSIZE[self.dtype], high * ITEMSIZE[self.dtype]

    def broadcast_strides(self, shape: Shape, name: str) -> Shape:
        """Strides that read this array as one of `shape`; 0 along every axis of length 1."""
        padding = len(shape) - len(self.shape)
        if padding >= 0:
            strides = [0] * padding
            for size, wanted, stride in zip(self.shape, shape[padding:], self.strides, strict=True):
                if size != wanted and size != 1:
                    break
                strides.append(0 if size == 1 else stride)
            else:
                return tuple(strides)
        raise ValueError(f"{name} has shape {self.shape}; give it one that broadcasts to {shape}")

    def repeats_elements(self) -> bool:
        """Whether two indices may name one address, as in a broadcast or sliding-window view."""
        reach = 1
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1:
                if stride < reach:
                    return 0 not in self.shape
                reach += (size - 1) * stride
        return False


def collapse(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop axes of length 1, and merge neighbours that every array steps through evenly."""
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        column = [each[axis] for each in strides]
        if sizes and columns[-1] == [stride * size for stride in column]:
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    return tuple(sizes), list(zip(*columns, strict=True)) or [()] * len(strides)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


def inverse(divisor: int) -> int:
    """For common/divide.h: a multiplier, and above it a shift, that divide any 31-bit number."""
    shift = 31 + (divisor - 1).bit_length()
    return shift << 32 | -(-(1 << shift) // (divisor or 1)) % 2**32
