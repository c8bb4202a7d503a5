"""A GEMM as its kernels see it."""

import math
from typing import NamedTuple

from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import VECTOR_BYTES

ACTIVATIONS = (None, "relu", "gelu", "gelu_tanh", "silu")  # numbered as in gemm/epilogue.h


class Matrix(NamedTuple):
    """A batch of matrices in one of a schedule's slots. Strides count elements."""

    slot: int
    misalignment: int
    outer: int  # batches have two axes, so that (batch, head) views need no copy
    inner: int
    row: int
    col: int

    def transposed(self) -> "Matrix":
        slot, misalignment, outer, inner, row, col = self
        return tuple.__new__(Matrix, (slot, misalignment, outer, inner, col, row))

    def aligned(self, itemsize: int) -> bool:
        """Whether one axis is contiguous, and all its lines start on a vector boundary."""
        _, misalignment, outer, inner, row, col = self
        pitch = row if col == 1 else col
        odd_bytes = (misalignment | (outer | inner | pitch) * itemsize) % VECTOR_BYTES
        return (col == 1 or row == 1) and not odd_bytes


def result_dtype(dtype: str) -> str:
    return "int32" if dtype == "int8" else dtype


class Gemm:
    """out = activation(alpha * a @ b + beta * c + bias), with `a` m by k and `b` k by n."""

    __slots__ = (
        *("dtype", "m", "n", "k", "batches", "inner_batches", "a", "b", "out", "c", "bias"),
        *("activation", "a_k_major", "b_k_major", "a_aligned", "b_aligned", "out_aligned"),
    )

    def __init__(
        self,
        dtype: str,
        sizes: tuple[int, int, int, int, int],  # outer and inner batches, m, n, k
        matrices: tuple[Matrix, Matrix, Matrix],  # a, b, out
        c: Matrix | None = None,
        bias: Matrix | None = None,
        activation: str | None = None,
    ) -> None:
        outer, self.inner_batches, self.m, self.n, self.k = sizes
        self.dtype, self.batches = dtype, outer * self.inner_batches
        self.a, self.b, self.out = a, b, out = matrices
        self.c, self.bias, self.activation = c, bias, activation
        self.a_k_major = a.col == 1 or (a.row != 1 and abs(a.col) <= abs(a.row))
        self.b_k_major = b.col != 1 and (b.row == 1 or abs(b.row) < abs(b.col))
        itemsize = ITEMSIZE[dtype]
        self.a_aligned, self.b_aligned = a.aligned(itemsize), b.aligned(itemsize)
        self.out_aligned = out.col == 1 and out.aligned(ITEMSIZE[result_dtype(dtype)])

    @property
    def extents(self) -> tuple[int, ...]:
        return self.batches, self.m, self.n, self.k

    @property
    def traits(self) -> tuple[float, ...]:
        a_size, b_size = self.batches * self.m * self.k, self.batches * self.n * self.k
        ragged_size = a_size * (not self.a_aligned) + b_size * (not self.b_aligned)
        return (
            *(self.a_k_major, self.b_k_major, self.a_aligned, self.b_aligned, self.out_aligned),
            ragged_size > 0,
            math.log1p(ragged_size * 1e-6),
            # How much of the input has each layout.
            (a_size * self.a_k_major + b_size * self.b_k_major) / (a_size + b_size + 1),
        )

    @property
    def flops(self) -> float:
        return 2.0 * self.batches * self.m * self.n * self.k

    @property
    def nbytes(self) -> float:
        read = (self.m + self.n) * self.k * ITEMSIZE[self.dtype]
        return self.batches * (read + self.m * self.n * ITEMSIZE[result_dtype(self.dtype)])

    @property
    def has_unit_strides(self) -> bool:
        return (self.a.col == 1 or self.a.row == 1) and (self.b.col == 1 or self.b.row == 1)

    def transposed(self) -> "Gemm":
        """The same work, seen as out.T = b.T @ a.T."""
        sizes = self.batches // self.inner_batches, self.inner_batches, self.n, self.m, self.k
        matrices = self.b.transposed(), self.a.transposed(), self.out.transposed()
        c, bias = self.c and self.c.transposed(), self.bias and self.bias.transposed()
        return Gemm(self.dtype, sizes, matrices, c, bias, self.activation)

    def with_rows(self, m: int) -> "Gemm":
        sizes = self.batches // self.inner_batches, self.inner_batches, m, self.n, self.k
        matrices = self.a, self.b, self.out
        return Gemm(self.dtype, sizes, matrices, self.c, self.bias, self.activation)

    def with_operands(self, a: Matrix, b: Matrix) -> "Gemm":
        sizes = self.batches // self.inner_batches, self.inner_batches, self.m, self.n, self.k
        return Gemm(self.dtype, sizes, (a, b, self.out), self.c, self.bias, self.activation)
