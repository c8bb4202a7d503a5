"""A narrow layer whose input is not yet packed: one launch packs its rows and multiplies them.

Reading the values is nearly all of the time, so there is nothing to tune and one kernel serves.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.launch import Launch
from isaac_py.core.operand import VECTOR_BYTES, Operand, collapse
from isaac_py.ops.xnor.mma import Mma
from isaac_py.ops.xnor.op import XnorOp
from isaac_py.ops.xnor.packing import negative_range
from isaac_py.ops.xnor.problem import Values, Xnor

_ROWS = _COLS = 16
_MAX_SIGNS = 16384  # in a row: a block's rows stay in shared memory
_SHORT_ROW_BYTES = 2048


@dataclass(frozen=True)
class Fused(Mma):
    family = "fused"

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return cls.space_of(cls.starters(device, dtype))

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(_ROWS, _COLS, 1, 1, 4, 2, 1)]

    def variant(self, problem: Xnor) -> dict[str, int | str]:
        assert problem.values
        return super().variant(problem) | {"packs": 1} | negative_range(problem.values.dtype)

    def launch(
        self, problem: Xnor, pieces: int, pointers: tuple[int, ...], sizes: tuple[int, ...]
    ) -> Launch:
        shared_bytes = _ROWS * problem.chunks * VECTOR_BYTES
        return Launch(self.source(problem), pieces, self.threads, pointers, sizes, shared_bytes)


class FusedOp(XnorOp):
    name = "xnor_fused"
    families = (Fused,)  # type: ignore[assignment]


FUSED_OP = FusedOp()


def fusable(a: Operand, n: int, device: Device) -> Values | None:
    """How the fused kernel would read `a`, if it can and that is faster than packing first."""
    length, itemsize = a.shape[-1], ITEMSIZE[a.dtype]
    if device.arch < 80 or n > _COLS or not 0 < length <= _MAX_SIGNS or itemsize not in (2, 4):
        return None
    rows, (strides,) = collapse(a.shape[:-1], [a.strides[:-1]])
    m, stride = (*rows, 1)[0], (*strides, 0)[0]
    misaligned = a.misalignment or length % 8 or stride * itemsize % VECTOR_BYTES
    if len(rows) > 1 or a.strides[-1] != 1 or misaligned:
        return None
    # A few long rows are read faster by the whole device than by the blocks that own them.
    spread = m >= 2 * _ROWS * device.units or length * itemsize <= _SHORT_ROW_BYTES
    return Values(a.dtype, stride) if spread else None
