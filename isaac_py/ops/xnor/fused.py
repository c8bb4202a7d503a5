"""A narrow layer whose input is not yet packed: one launch packs its rows and multiplies them.

Reading the values is nearly all of the time, so a rule picks the kernel and nothing is tuned.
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

_COLS = 16
_MAX_SIGNS = 16384  # in a row: a block's rows stay in shared memory
_SHORT_ROW_BYTES = 2048
_ROWS_TO_FILL = 16  # for each unit


@dataclass(frozen=True)
class Fused(Mma):
    rows: int  # of the 16 that an instruction multiplies

    family = "fused"

    @classmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        return cls.space_of(cls.starters(device, dtype))

    @classmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        return [(16, _COLS, 1, 1, 4, 2, 1, rows) for rows in (8, 4, 16)]

    @property
    def tile(self) -> tuple[int, int, int]:
        return self.rows, *super().tile[1:]

    @property
    def _resident(self) -> int:
        return 5 if self.rows == 16 else 7

    def valid(self) -> bool:
        return True

    def accepts(self, problem: Xnor) -> bool:
        """Large blocks are fastest where one wave of them fills the device; small ones even out."""
        assert problem.values
        if problem.length * ITEMSIZE[problem.values.dtype] <= _SHORT_ROW_BYTES:
            return self.rows == 8
        return self.rows == (16 if 3 < problem.m / (16 * self.device.units) <= 5 else 4)

    def variant(self, problem: Xnor) -> dict[str, int | str]:
        assert problem.values
        dtype, _, aligned = problem.values
        loads = max(ITEMSIZE[dtype] // 2, 1) * (1 if aligned else 2)  # of a thread, for each byte
        reading = {"packs": 1, "dense": 1, "aligned": int(aligned), "ahead": 1 + (self.rows > 4)}
        reading["each"] = max(self.rows, 8) // loads
        return super().variant(problem) | reading | negative_range(dtype)

    def launch(
        self, problem: Xnor, pieces: int, pointers: tuple[int, ...], sizes: tuple[int, ...]
    ) -> Launch:
        shared_bytes = self.rows * problem.chunks * VECTOR_BYTES
        return Launch(self.source(problem), pieces, self.threads, pointers, sizes, shared_bytes)


class FusedOp(XnorOp):
    name = "xnor_fused"
    families = (Fused,)  # type: ignore[assignment]


FUSED_OP = FusedOp()


def fusable(a: Operand, n: int, device: Device) -> Values | None:
    """How the fused kernel would read `a`, if it can and that is faster than packing first."""
    length, itemsize = a.shape[-1], ITEMSIZE[a.dtype]
    if device.arch < 80 or n > _COLS or not 0 < length <= _MAX_SIGNS:
        return None
    rows, (strides,) = collapse(a.shape[:-1], [a.strides[:-1]])
    m, stride = (*rows, 1)[0], (*strides, 0)[0]
    if len(rows) > 1 or a.strides[-1] != 1:
        return None
    # A few long rows are read faster by the whole device than by the blocks that own them.
    spread = m >= _ROWS_TO_FILL * device.units or length * itemsize <= _SHORT_ROW_BYTES
    aligned = not (a.misalignment or stride * itemsize % VECTOR_BYTES)
    return Values(a.dtype, stride, aligned) if spread else None
