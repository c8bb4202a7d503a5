"""A product or a convolution of signs, as its kernels see it."""

import math
from typing import NamedTuple

from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import VECTOR_BYTES, ceil_div

DTYPE = "int1"
CHUNK_SIGNS = 8 * VECTOR_BYTES
MAX_SIGNS = 2**31 - 2  # in a dot product, so that an int32 threshold can lie beyond every result

Pair = tuple[int, int]


def words_for(length: int) -> int:
    """The 32-bit words in a packed line, which is whole chunks so that any kernel can load it."""
    return 4 * ceil_div(length, CHUNK_SIGNS)


class Window(NamedTuple):
    """How filters slide over images. Each pair is (down, across)."""

    image: Pair
    taps: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    @property
    def positions(self) -> Pair:
        down, across = (
            (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
            for size, taps, stride, padding, dilation in zip(*self, strict=True)
        )
        return down, across


NO_WINDOW = Window((1, 1), (1, 1), (1, 1), (0, 0), (1, 1))


class Output(NamedTuple):
    """Where results go. Strides count elements, or words if packed."""

    slot: int
    kind: str  # "int32", "int16" or "packed"
    row: int
    col: int = 1
    image: int = 0
    misalignment: int = 0

    @property
    def aligned(self) -> bool:
        """Whether four results can go in one store."""
        itemsize = ITEMSIZE.get(self.kind, 4)
        return self.col == 1 and self.row % 4 == 0 and self.misalignment % (4 * itemsize) == 0


class Threshold(NamedTuple):
    slot: int | None = None  # of int32 values, one a column
    stride: int = 0
    constant: int = 0  # serves every column where there is no slot


class Values(NamedTuple):
    """Rows of A that are not yet packed."""

    dtype: str
    stride: int
    aligned: bool  # every row starts on a vector


class Xnor(NamedTuple):
    """`m` rows against `n` columns. Each has `length` signs, for each tap if there is a window."""

    m: int
    n: int
    length: int
    a_slot: int
    b_slot: int
    out: Output
    threshold: Threshold = Threshold()
    window: Window | None = None
    values: Values | None = None

    @property
    def dtype(self) -> str:
        return DTYPE

    @property
    def packed(self) -> bool:
        return self.out.kind == "packed"

    @property
    def taps(self) -> int:
        return math.prod(self.window.taps) if self.window else 1

    @property
    def chunks(self) -> int:
        return self.taps * ceil_div(self.length, CHUNK_SIGNS)

    @property
    def a_chunks(self) -> int:
        if not self.window:
            return self.m * self.chunks
        images = self.m // math.prod(self.window.positions)
        return images * math.prod(self.window.image) * ceil_div(self.length, CHUNK_SIGNS)

    @property
    def extents(self) -> tuple[int, ...]:
        return self.m, self.n, self.chunks * CHUNK_SIGNS

    @property
    def traits(self) -> tuple[float, ...]:
        window, packed, chunks = self.window, self.packed, self.chunks
        conv = window is not None
        stored = math.prod(window.positions) if window else self.n  # results that lie in a row
        return (
            *(packed, self.out.kind == "int16", self.out.aligned, conv, conv and self.length <= 64),
            *(math.log2(self.taps or 1) / 2, chunks % 2, chunks % 8 == 0),
            *(not packed and stored % 32 == 0, not packed and stored % 2),
        )

    @property
    def flops(self) -> float:
        return 2.0 * self.m * self.n * self.length * self.taps

    @property
    def nbytes(self) -> float:
        row_bytes = 4 * words_for(self.n) if self.packed else self.n * ITEMSIZE[self.out.kind]
        return (self.a_chunks + self.n * self.chunks) * VECTOR_BYTES + self.m * row_bytes
