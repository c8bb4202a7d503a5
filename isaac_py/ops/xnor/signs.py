"""`PackedSigns` and `pack_signs`."""

import operator
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from isaac_py.core.archive import MAX_UNPACKED_BYTES, read_archive, write_archive
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import Operand, Shape, ceil_div
from isaac_py.ops.xnor.packing import pack, recode, unpack, words_shape
from isaac_py.ops.xnor.problem import words_for
from isaac_py.runtime.dispatch import operation
from isaac_py.runtime.planner import Planner, Recipe, Request

FORMAT = 1
_KIND = "packed signs"
_FILE_OVERHEAD_BYTES = 4096


class Packing(NamedTuple):
    """Which axis is packed, and how many signs lie along it."""

    axis: int
    length: int

    def shape_of(self, words: Shape) -> Shape:
        return *words[: self.axis], self.length, *words[self.axis : -1]

    def checked_shape(self, words: Operand, name: str) -> Shape:
        """The shape of the signs, provided that kernels can take these words."""
        dense = Operand.dense("int32", (*words.shape[:-1], words_for(self.length)))
        axes = zip(words.shape, words.strides, dense.strides, strict=False)
        scattered = words.misalignment or any(n > 1 and own != step for n, own, step in axes)
        if words[:2] != dense[:2] or (scattered and 0 not in words.shape):
            raise ValueError(
                f"the words of {name} are not aligned, contiguous int32 of shape {dense.shape}; "
                "make it with pack_signs, from_packbits or load"
            )
        return self.shape_of(words.shape)

    def wrap(self, words: Any) -> "PackedSigns":
        return PackedSigns(words, self)


class PackedSigns:
    """An array of -1 and +1, one bit each, from `pack_signs`, `from_packbits` or `load`.

    `words` is an int32 array of the same library and device. Its last axis holds a line along the
    packed axis: lowest bit first, a set bit for -1, padded with zeros to a multiple of 128.
    """

    __slots__ = ("packing", "words")

    def __init__(self, words: Any, packing: Packing) -> None:
        self.words, self.packing = words, packing

    @property
    def shape(self) -> Shape:
        return self.packing.shape_of(tuple(self.words.shape))

    @property
    def axis(self) -> int:
        return self.packing.axis

    @property
    def T(self) -> "PackedSigns":
        """The transpose of a matrix, which shares its words."""
        if self.words.ndim != 2:
            raise ValueError(f"these signs have shape {self.shape}; only a matrix has .T")
        return PackedSigns(self.words, self.packing._replace(axis=1 - self.axis))

    @property
    def ndim(self) -> int:
        return int(self.words.ndim)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "PackedSigns":
        """A run along the first axis, which shares its words."""
        if self.axis == 0 or not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(
                f"{self} cannot take the index {rows!r}; use [start:stop] where the first axis is "
                "not the packed one, or .unpack() first"
            )
        return PackedSigns(self.words[rows], self.packing)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "PackedSigns are not an array; call .unpack(), or pass them to an xnor function"
        )

    def __repr__(self) -> str:
        library = type(self.words).__module__.partition(".")[0]
        return f"PackedSigns(shape={self.shape}, axis={self.axis}, in {library})"

    def to(self, move: Callable[[Any], Any]) -> "PackedSigns":
        """The same signs in another library or on another device: `signs.to(cupy.asarray)`."""
        if not callable(move):
            raise TypeError(
                f"move is {move!r}; give a function of the words, such as cupy.asarray or "
                "lambda words: torch.as_tensor(words, device='cuda')"
            )
        return PackedSigns(move(self.words), self.packing)

    @operation
    def unpack(self, dtype: Any = "int8") -> Request:
        """An array of -1 and +1, or of False and True."""
        name = dtype_name(dtype)
        if name not in ITEMSIZE or name.startswith("uint"):
            raise TypeError(
                f"dtype {name} cannot hold signs; use a float, a signed integer or bool"
            )
        return Recipe(_prepare_unpack, ("words",), (self.packing, name)), (self.words,), None, ()

    @operation
    def to_packbits(self, bitorder: str = "big") -> Request:
        """What `numpy.packbits(signs > 0, self.axis, bitorder)` gives, in the words' library."""
        options = self.packing, _is_big(bitorder)
        return Recipe(_prepare_to_bytes, ("words",), options), (self.words,), None, ()

    @staticmethod
    def from_packbits(
        packed: Any, length: int | None = None, axis: int = -1, bitorder: str = "big"
    ) -> "PackedSigns":
        """Signs from the bytes of `numpy.packbits`: a set bit is +1. `length` counts the signs
        along `axis`, where they do not fill the last byte."""
        length = None if length is None else whole_number(length, "length")
        options = length, whole_number(axis, "axis"), _is_big(bitorder)
        signs: PackedSigns = _from_bytes(packed, options)
        return signs

    def save(self, path: str | os.PathLike[str]) -> None:
        words = self.words
        if to_host := getattr(words, "cpu", None) or getattr(words, "get", None):
            words = to_host()
        words = np.asarray(words)
        if words.nbytes > MAX_UNPACKED_BYTES - _FILE_OVERHEAD_BYTES:
            raise ValueError(
                f"a file holds under {MAX_UNPACKED_BYTES >> 20} MB of signs; save them in parts"
            )
        arrays = {"words": words.astype("<i4", copy=False)}
        write_archive(Path(path), _KIND, FORMAT, self.packing._asdict(), arrays)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "PackedSigns":
        """Signs in NumPy words; `to` moves them."""
        os.stat(path)  # a missing file is a FileNotFoundError, not a damaged one
        header, arrays = read_archive(Path(path), _KIND, FORMAT)
        axis, length, words = header.get("axis"), header.get("length"), arrays.get("words")
        if not (
            type(axis) is int
            and type(length) is int
            and isinstance(words, np.ndarray)
            and (words.dtype.str, words.shape[-1:]) == ("<i4", (words_for(length),))
            and 0 <= axis < words.ndim
            and length >= 0
        ):
            raise ValueError(f"{path} is damaged: its header does not describe its words")
        words = np.array(words, np.int32, order="C")
        # Kernels count on the padding being clear.
        if length % 128:
            padding = np.packbits(np.arange(128) >= length % 128, bitorder="little").view("<i4")
            if (words[..., -4:] & padding).any():
                raise ValueError(f"{path} is damaged: it has signs past its length, {length}")
        return PackedSigns(words, Packing(axis, length))


def dtype_name(dtype: Any) -> str:
    """A name, or a NumPy or PyTorch type, as a name."""
    name = str(dtype).removeprefix("torch.")
    try:
        return name if name in ITEMSIZE or dtype is None else np.dtype(dtype).name
    except TypeError:
        return name


def whole_number(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; give a whole number") from None


def check_signed(values: Operand, name: str) -> None:
    if values.dtype.startswith("uint"):
        raise TypeError(
            f"{name} is unsigned, so every sign would be +1; pass {name} > 0 for zeros and ones, "
            "or use PackedSigns.from_packbits for bytes of bits"
        )


def _is_big(bitorder: str) -> bool:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder is {bitorder!r}; use 'big' or 'little'")
    return bitorder == "big"


def _checked_axis(axis: int, values: Operand, name: str) -> int:
    if not -len(values.shape) <= axis < len(values.shape):
        raise ValueError(
            f"{name} has shape {values.shape} and no axis {axis}; pick one that it has"
        )
    return axis % len(values.shape)


def packed_result(planner: Planner, shape: Shape, axis: int) -> int:
    """Declares a result that the caller gets as PackedSigns, and returns its slot."""
    packing = Packing(axis, shape[axis])
    if planner.out and (given := packing.shape_of(planner.out.shape)) != shape:
        raise ValueError(f"out has shape {given}; give it the result's shape, {shape}")
    slot, words = planner.result("int32", words_shape(shape, axis))
    packing.checked_shape(words, "out")
    planner.wrap = packing.wrap
    return slot


def _prepare_pack(planner: Planner, axis: int) -> None:
    (x,) = planner.inputs
    check_signed(x, "x")
    axis = _checked_axis(axis, x, "x")
    pack((0, x), axis, packed_result(planner, x.shape, axis), planner.device, planner.schedule)


@operation
def pack_signs(x: Any, axis: int = -1) -> Request:
    """`PackedSigns` along `axis`: -1 where `x < 0` or `x` is False, and otherwise +1."""
    if type(x) is PackedSigns:
        raise TypeError("x is already packed; for another axis use x.T, or pack x.unpack()")
    return Recipe(_prepare_pack, ("x",), whole_number(axis, "axis")), (x,), None, ()


def _prepare_unpack(planner: Planner, options: tuple[Packing, str]) -> None:
    packing, dtype = options
    result = planner.result(dtype, packing.checked_shape(planner.inputs[0], "these signs"))
    unpack(0, result, packing.axis, planner.device, planner.schedule)


def _prepare_to_bytes(planner: Planner, options: tuple[Packing, bool]) -> None:
    packing, big = options
    axis, length = packing
    packing.checked_shape(words := planner.inputs[0], "these signs")
    result = planner.result("uint8", Packing(axis, ceil_div(length, 8)).shape_of(words.shape))
    recode(result, axis, 0, length, False, big, planner.device, planner.schedule)


def _prepare_from_bytes(planner: Planner, options: tuple[int | None, int, bool]) -> None:
    (packed,), (length, axis, big) = planner.inputs, options
    if packed.dtype != "uint8":
        raise TypeError(f"packed has dtype {packed.dtype}; pass the uint8 of numpy.packbits")
    axis = _checked_axis(axis, packed, "packed")
    most = 8 * packed.shape[axis]
    length = most if length is None else length
    if not 0 <= length <= most:
        raise ValueError(f"length is {length} but axis {axis} has {most} bits; give 0 to {most}")
    slot = packed_result(planner, (*packed.shape[:axis], length, *packed.shape[axis + 1 :]), axis)
    recode((0, packed), axis, slot, length, True, big, planner.device, planner.schedule)


@operation
def _from_bytes(packed: Any, options: tuple[int | None, int, bool]) -> Request:
    return Recipe(_prepare_from_bytes, ("packed",), options), (packed,), None, ()
