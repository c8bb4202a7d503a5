"""What a kernel family declares, so that the tuner and the runtime need know none by name."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from isaac_py.core.device import Device
from isaac_py.core.launch import Schedule, template_digest


class Problem(Protocol):
    """One use of an op, in the terms that its kernels and its model share."""

    @property
    def dtype(self) -> str: ...

    @property
    def extents(self) -> tuple[int, ...]:
        """The sizes that kernels tile. Blocks loop over the last one, or split it between them."""

    @property
    def traits(self) -> tuple[float, ...]:
        """Whatever else moves the time, each of order 1. Stored models need new ones put last."""

    @property
    def flops(self) -> float: ...

    @property
    def nbytes(self) -> float:
        """The least traffic to memory: every input read once and every output written once."""


class Tiling(NamedTuple):
    """How a kernel divides a problem, and roughly what each piece costs."""

    tile: tuple[int, ...]  # what one block covers in one step, for each of the problem's extents
    step_flops: float
    step_bytes: float  # read by a block in one step
    finish_bytes: float  # written by a block at its end
    rate: str = "fma"  # the peak of devices.yaml that bounds it
    efficiency: float = 1.0  # the share of that peak that it can reach
    resident: int = 1  # blocks that fit on one unit
    max_split: int = 1  # blocks that may share the last extent
    split_fill: float = 1.0  # splitting stops at this many blocks a unit
    units: int = 1  # that work on a tile together; the costs above are those of one


@dataclass(frozen=True)
class Family[ProblemT: Problem](ABC):
    """A subclass is a family, its integer fields are the tunable parameters, and an instance is
    one kernel."""

    device: Device
    dtype: str

    family: ClassVar[str]
    templates: ClassVar[tuple[str, ...]]  # all that it launches: editing one outdates its timings

    @classmethod
    @abstractmethod
    def space(cls, device: Device, dtype: str) -> Mapping[str, Sequence[int]]:
        """The values of each parameter; empty where the family cannot run."""

    @classmethod
    @abstractmethod
    def starters(cls, device: Device, dtype: str) -> Sequence[Sequence[int]]:
        """Parameters of a few sound kernels. They serve untuned devices and are measured first."""

    def valid(self) -> bool:
        """Whether these parameters go together, fit the device and are worth compiling."""
        return True

    def accepts(self, problem: ProblemT) -> bool:
        """Whether this kernel gets `problem` right. Speed is the model's business."""
        return True

    @abstractmethod
    def tiling(self) -> Tiling: ...

    @abstractmethod
    def enqueue(self, problem: ProblemT, split: int, schedule: Schedule) -> None:
        """Add the launches that solve `problem`, with at most `split` blocks on a tile."""

    @classmethod
    def parameter_names(cls) -> list[str]:
        return [field.name for field in fields(cls)[2:]]

    @classmethod
    def space_of(cls, settings: Sequence[Sequence[int]]) -> dict[str, list[int]]:
        """The values that each parameter takes in a list of kernels."""
        columns = zip(cls.parameter_names(), zip(*settings, strict=True), strict=True)
        return {name: sorted(set(values)) for name, values in columns}

    @cached_property
    def parameters(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.parameter_names()}

    @cached_property
    def name(self) -> str:
        """How models, timings and `explain` spell this kernel."""
        return " ".join([self.family, *(f"{k}={v}" for k, v in self.parameters.items())])

    @classmethod
    def revision(cls) -> str:
        digests = "".join(map(template_digest, cls.templates))
        return hashlib.sha256(digests.encode()).hexdigest()[:12]

    @classmethod
    def configure(cls, device: Device, dtype: str, parameters: Mapping[str, int]) -> Self | None:
        """The kernel with these parameters, if the family has one on this device."""
        space = cls.space(device, dtype)
        if space.keys() != parameters.keys() or any(parameters[k] not in space[k] for k in space):
            return None
        kernel = cls(device, dtype, **parameters)
        return kernel if kernel.valid() else None

    @classmethod
    def kernels(cls, device: Device, dtype: str) -> list[Self]:
        space = cls.space(device, dtype)
        settings = itertools.product(*space.values()) if space else ()
        kernels = (cls(device, dtype, **dict(zip(space, each, strict=True))) for each in settings)
        return [kernel for kernel in kernels if kernel.valid()]


Kernel = Family[Any]
