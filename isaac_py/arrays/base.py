"""What the runtime asks of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from isaac_py.backends.base import Driver, Pointer
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.function import FunctionWriter
from isaac_py.core.operand import VECTOR_BYTES, Operand, Shape


class Place(NamedTuple):
    """Where an array lives: "cpu", ("cuda", index) or ("opencl", queue)."""

    kind: str
    which: Any = None

    def __str__(self) -> str:
        if self.kind == "opencl":
            return f"the OpenCL queue {self.which!r}"
        return self.kind if self.which is None else f"{self.kind}:{self.which}"


HOST = Place("cpu")

# Takes a size and the stream, and gives an address and its owner. The owner is safe to drop once
# the launches are queued.
ScratchAllocator = Callable[[int, Any], tuple[Pointer, object]]


class Library(ABC):
    """`inspect`, and the functions that the last methods return, run on every call."""

    name: str
    array_type: type
    any_order = False  # whether `allocator` takes results whose axes are not in C order

    @abstractmethod
    def inspect(self, arrays: Sequence[Any]) -> tuple[Hashable, list[Pointer]]:
        """A key that is equal only where `describe` would say the same, and the addresses.
        Raises AttributeError or TypeError on another library's array."""

    @abstractmethod
    def describe(self, array: Any, name: str, written: bool) -> tuple[Operand, Place]:
        """Also refuses an array that no kernel could take."""

    @abstractmethod
    def allocator(self, like: Any, result: Operand) -> Callable[[], tuple[Any, Pointer]]:
        """Makes dense arrays on the device of `like`, without keeping `like` alive."""

    def stream_getter(self, place: Place, driver: Driver) -> Callable[[], Any]:
        stream = driver.stream
        return lambda: stream

    def scratch_allocator(self, place: Place, driver: Driver) -> ScratchAllocator:
        return lambda nbytes, stream: driver.allocate(nbytes)

    def readable(self, array: Any) -> Any:
        """The input itself, or a copy if kernels cannot address its elements."""
        return array

    def finisher(self, place: Place, like: Any) -> Callable[[list[Any]], list[Any]] | None:
        """What a call's results must pass through on their way to the caller."""
        return None

    # A library that has the next two methods gets shortcuts for calls that recur.
    has_shortcuts = False

    def write_likeness(
        self, code: FunctionWriter, arrays: dict[str, Any], written: str | None
    ) -> list[str]:
        """Conditions that hold where the variables so named, whatever their type, have the key of
        these arrays apart from alignment."""
        raise NotImplementedError

    def write_address(self, code: FunctionWriter, variable: str) -> str:
        raise NotImplementedError

    def write_allocation(self, code: FunctionWriter, variable: str, allocate: Any) -> None:
        """Sets `variable` and `variable_at` as one of this library's allocators would."""
        code.add(f"{variable}, {variable}_at = {code.name(allocate, 'allocate')}()")

    # For libraries that track who reads and writes their arrays.
    before_launch: Callable[[Sequence[Any]], None] | None = None
    after_write: Callable[[Sequence[Any]], None] | None = None
    tracks_new_arrays = False  # whether `after_write` applies to fresh results too
    # Turns a new 0-d result into what the library's own functions would return.
    unwrap_scalar: Callable[[Any], Any] | None = None


def write_equalities(code: FunctionWriter, variable: str, array: Any, *fields: str) -> list[str]:
    """Conditions that a variable has the type of `array`, and these of its attributes."""
    return [
        f"type({variable}) is {code.name(type(array), 'kind')}",
        *[
            f"{variable}.{each} == {code.name(attrgetter(each)(array), 'wanted')}"
            for each in fields
        ],
    ]


def supported_dtype(dtype: str, name: str) -> str:
    if dtype not in ITEMSIZE:
        raise TypeError(f"{name} has dtype {dtype}; convert it to a real type such as float32")
    return dtype


def byte_strides(result: Operand) -> Shape | None:
    """None for C order, which libraries allocate sooner."""
    if result == Operand.dense(result.dtype, result.shape):
        return None
    return tuple([stride * ITEMSIZE[result.dtype] for stride in result.strides])


def operand_from_bytes(array: Any, dtype: str, address: int, name: str) -> Operand:
    """For libraries whose strides count bytes."""
    itemsize = ITEMSIZE[supported_dtype(dtype, name)]
    shape, strides = array.shape, array.strides
    if address % itemsize or any(
        s % itemsize and n > 1 for n, s in zip(shape, strides, strict=True)
    ):
        raise ValueError(f"the elements of {name} are not aligned to their size; pass a copy")
    return Operand(dtype, shape, tuple([s // itemsize for s in strides]), address % VECTOR_BYTES)
