"""What the runtime asks of a back end."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.errors import DeviceError
from isaac_py.core.function import FunctionWriter
from isaac_py.core.launch import Launch, Schedule, Source

# An address, or an OpenCL buffer with an offset. Either takes `+` and `-`.
Pointer = Any
# Takes the values of a schedule's slots, followed by the stream. It may append to the list.
Launcher = Callable[[list[Any]], None]
# Enqueues work on the driver's own stream.
Work = Callable[[], None]

SCALAR_FORMAT = {"float32": "f4x", "float64": "d", "int64": "q", "uint64": "Q"}


class Memory(NamedTuple):
    pointer: Pointer
    owner: object  # the memory lives as long as this does


class Driver(ABC):
    """One device, opened."""

    device: Device
    stream: Any  # for work that belongs to no array library

    def __init__(self, device: Device) -> None:
        self.device = device
        self.loaded: dict[str, Any] = {}  # by Source.identity

    @cached_property
    def twin(self) -> "Driver | None":
        """Another that shares its memory, and starts some launches sooner."""
        return None

    def runner_of(self, launch: Launch) -> "Driver":
        """This driver, or its twin."""
        return self

    @abstractmethod
    def load(self, source: Source, binary: bytes) -> Any:
        """A handle for `bind`."""

    @abstractmethod
    def bind(self, launch: Launch, handle: Any, schedule: Schedule) -> Launcher:
        """Do once whatever does not depend on addresses, scalars or the stream."""

    def write_launches(
        self, code: FunctionWriter, launchers: Sequence[Launcher], values: list[str]
    ) -> None:
        """Add lines that run these launchers, given an expression for each of their values."""
        for launch in launchers:
            code.add(f"{code.name(launch, 'launch')}([{', '.join(values)}])")

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory: ...

    @abstractmethod
    def upload(self, pointer: Pointer, data: np.ndarray) -> None:
        """Copy a contiguous array to the device, and wait."""

    @abstractmethod
    def download(self, pointer: Pointer, nbytes: int) -> np.ndarray:
        """Wait for `stream`, and return a copy of these bytes."""

    @abstractmethod
    def copy(self, target: Pointer, source: Pointer, nbytes: int, stream: Any) -> None: ...

    @abstractmethod
    def time(self, trials: Sequence[tuple[Sequence[Work], Sequence[Work]]]) -> list[float]:
        """For each (warm-up, timed) pair of lists, the microseconds that the second takes."""


class Backend(Protocol):
    def discover(self) -> list[Device]:
        """Raises a DeviceError that names the fix if the back end has no devices."""

    def toolchain(self, device: Device) -> str:
        """All that a binary depends on, apart from its source."""

    def build(self, device: Device, text: str) -> bytes: ...

    def open_device(self, device: Device) -> Driver: ...


class ForkGuard:
    """Drivers do not survive a fork: their threads are gone, so a call would hang."""

    started = False
    forked = False

    def start(self) -> None:
        if self.forked:
            raise DeviceError(
                "this process was forked after isaac_py had opened a device; "
                "use multiprocessing's 'spawn' or 'forkserver' start method"
            )
        self.started = True

    def _enter_child(self) -> None:
        self.forked = self.started


fork_guard = ForkGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=fork_guard._enter_child)


def scalar_layout(launch: Launch, schedule: Schedule) -> tuple[str, range]:
    """The struct format of a launch's scalars, and their slots."""
    scalars = launch.source.signature.scalars
    if not scalars:
        return "", range(0)
    layout = "".join([SCALAR_FORMAT[dtype] for _, dtype in scalars])
    return layout, range(schedule.arrays, schedule.arrays + len(scalars))


def rounding(pack: Callable[..., Any], launch: Launch) -> Callable[..., Any]:
    """`struct` refuses a number that rounds to an infinite float32. `pack` takes the launch's
    scalars just before its last argument."""
    scalars = launch.source.signature.scalars
    narrow = [i for i, (_, dtype) in enumerate(scalars, -len(scalars) - 1) if dtype == "float32"]

    def pack_rounded(*fields: Any) -> Any:
        try:
            return pack(*fields)
        except OverflowError:
            rounded = list(fields)
            with np.errstate(over="ignore"):
                for i in narrow:
                    rounded[i] = np.float32(fields[i])
            return pack(*rounded)

    return pack_rounded if narrow else pack
