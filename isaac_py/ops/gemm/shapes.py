"""NumPy's matmul rules: vectors, batches and broadcasting, reduced to one Gemm."""

from collections.abc import Sequence

import numpy as np

from isaac_py.core.operand import Operand, Shape, collapse
from isaac_py.ops.convert import Slotted
from isaac_py.ops.gemm.problem import Gemm, Matrix


def result_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError(f"{'b' if a else 'a'} is 0-dimensional; scale by it with * instead")
    b_rows = b[-2] if len(b) > 1 else b[0]
    if a[-1] != b_rows:
        raise ValueError(
            f"a {a} has {a[-1]} columns but b {b} has {b_rows} rows; transpose or reshape one "
            "so that they agree"
        )
    batch = a[:-2]
    if batch != b[:-2]:
        try:
            batch = np.broadcast_shapes(batch, b[:-2]) if b[:-2] else batch
        except ValueError:
            raise ValueError(
                f"the batch axes of a {a} and b {b} do not broadcast; make each pair equal or 1"
            ) from None
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def with_axis(operand: Operand, position: int) -> Operand:
    """A new axis of length 1, placed last (-1) or second to last (-2)."""
    dtype, shape, strides, misalignment = operand
    at = len(shape) + 1 + position
    shape, strides = (*shape[:at], 1, *shape[at:]), (*strides[:at], 0, *strides[at:])
    return Operand(dtype, shape, strides, misalignment)


def _matrix(slotted: Slotted, batch_strides: Shape, size: Shape, strides: Shape) -> Matrix:
    (rows, cols), (row, col) = size, strides
    # The stride along an axis of length 1 is free: pick it so that the other axis is the
    # contiguous one if it can be, and this one otherwise.
    if cols == 1:
        row, col = (0, 1) if rows == 1 else (row, int(row != 1))
    elif rows == 1:
        row = int(col != 1)
    outer, inner = (0, 0, *batch_strides)[-2:] if batch_strides else (0, 0)
    return Matrix(slotted[0], slotted[1].misalignment, outer, inner, row, col)


def _along_rows(problem: Gemm) -> Gemm:
    """Kernels write along rows."""
    return problem.transposed() if problem.out.row == 1 and problem.out.col != 1 else problem


def as_gemm(
    arrays: Sequence[Slotted], has_c: bool = False, activation: str | None = None
) -> Gemm | None:
    """`arrays` are a, b, out, then any c and bias with out's shape; all have two axes or more.
    None if the batch axes do not reduce to two."""
    shape, k = arrays[2][1].shape, arrays[0][1].shape[-1]
    m, n = shape[-2:]
    if len(arrays) == 3 and len(shape) == 2 and m > 1 < n and k > 1:  # the usual, and the simplest
        a, b, out = [Matrix(slot, x.misalignment, 0, 0, *x.strides) for slot, x in arrays]
        return _along_rows(
            Gemm(arrays[0][1].dtype, (1, 1, m, n, k), (a, b, out), None, None, activation)
        )
    strides = [operand.strides[-2:] for _, operand in arrays]
    batch: Shape = ()
    batch_strides: list[Shape] = [()] * len(arrays)
    if len(shape) > 2:
        full = [x.broadcast_strides(shape[:-2] + x.shape[-2:], "input") for _, x in arrays]
        batch, batch_strides = collapse(shape[:-2], [each[:-2] for each in full])
        if batch and batch_strides[1][-1] == 0:
            # Matrices that share one b, and lie in a row, are one tall matrix.
            steps = [each[-1] for each in batch_strides]
            others = [i for i in range(len(arrays)) if i != 1]
            if m == 1 or all(steps[i] == strides[i][0] * m for i in others):
                for i in others:
                    strides[i] = (steps[i] // m, strides[i][1])
                m *= batch[-1]
                batch, batch_strides = batch[:-1], [each[:-1] for each in batch_strides]
        if len(batch) > 2:
            return None
    sizes = (m, k), (k, n), (m, n), (m, n), (m, n)
    a, b, out, *added = map(_matrix, arrays, batch_strides, sizes, strides)
    c = added.pop(0) if has_c else None
    outer, inner = (1, 1, *batch)[-2:]
    bias = added[0] if added else None
    dtype = arrays[0][1].dtype
    return _along_rows(Gemm(dtype, (outer, inner, m, n, k), (a, b, out), c, bias, activation))
