"""What an op declares: its families, the shapes to tune on, and the right answer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.dtypes import random_values
from isaac_py.core.family import Kernel, Problem
from isaac_py.core.launch import Schedule
from isaac_py.core.operand import Operand


@dataclass(frozen=True)
class Case:
    """A problem with the arrays and scalars that fill its slots, ready to run on raw memory."""

    problem: Any
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    scalars: tuple[float, ...] = ()

    def schedule(self, kernel: Kernel, split: int) -> Schedule:
        schedule = Schedule(len(self.inputs) + len(self.outputs), len(self.scalars))
        kernel.enqueue(self.problem, split, schedule)
        return schedule


@dataclass(frozen=True)
class Expected:
    """An output in float64 or int64, and how far each element may be from it."""

    values: np.ndarray
    tolerance: np.ndarray | float = 0.0

    def mismatch(self, actual: np.ndarray) -> str | None:
        """Describes the first wrong element. NaN and infinity are right only where expected."""
        if actual.shape != self.values.shape:
            return f"the result has shape {actual.shape}, not {self.values.shape}"
        with np.errstate(invalid="ignore"):
            actual = actual.astype(self.values.dtype)
            close = np.isfinite(self.values) & (np.abs(actual - self.values) <= self.tolerance)
        right = close | (actual == self.values) | (np.isnan(actual) & np.isnan(self.values))
        if right.all():
            return None
        first = tuple(int(index) for index in np.argwhere(~right)[0])
        return (
            f"{np.sum(~right)} of {right.size} elements are wrong: "
            f"{actual[first]} at {first} should be {self.values[first]}"
        )


def log_uniform(rng: "np.random.Generator", low: float, high: float) -> int:
    """A size from `low` to `high`, as likely in one octave as in another."""
    return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))


class Op(ABC):
    """Shapes are short strings, such as 512x64x300nt, in files and on the command line alike."""

    name: ClassVar[str]
    dtypes: ClassVar[tuple[str, ...]]  # those that get a model
    families: ClassVar[tuple[type[Kernel], ...]]
    shape_columns: ClassVar[tuple[str, ...]]  # what a shapes file must have

    # An op has no state, so a copy that reaches a worker is the same op.
    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return id(type(self))

    @abstractmethod
    def case(self, shape: str, dtype: str) -> Case:
        """Parse a shape. A ValueError shows the right form."""

    @abstractmethod
    def shape_from_row(self, row: Mapping[str, str]) -> str:
        """The shape in one row of a shapes file, whose column names are in lower case."""

    @abstractmethod
    def sample(self, rng: "np.random.Generator", device: Device, dtype: str, narrow: bool) -> str:
        """A random shape. Narrow ones need few compiled variants, and serve to screen kernels."""

    @abstractmethod
    def probes(self, dtype: str, narrow: bool) -> Sequence[Case]:
        """Small, awkward cases that reach every compiled variant that `sample` does."""

    @abstractmethod
    def reference(self, case: Case, inputs: Sequence[np.ndarray]) -> Sequence[Expected]: ...

    def random_inputs(self, case: Case, rng: "np.random.Generator") -> list[np.ndarray]:
        def draw(operand: Operand) -> np.ndarray:
            axes = zip(operand.shape, operand.strides, strict=True)
            stored = [size if stride else min(size, 1) for size, stride in axes]
            values = random_values(rng, operand.dtype, int(np.prod(stored)))
            return np.broadcast_to(values.reshape(stored), operand.shape)

        return [draw(operand) for operand in case.inputs]

    def rate(self, problem: Problem) -> str:
        """The peak of devices.yaml that sets this problem's roofline."""
        return problem.dtype

    def kernels(self, device: Device, dtype: str) -> list[Kernel]:
        return [kernel for family in self.families for kernel in family.kernels(device, dtype)]

    def starters(self, device: Device, dtype: str) -> list[Kernel]:
        """The first of these accepts every problem, so list its family first."""
        kernels = (
            family.configure(device, dtype, dict(zip(family.parameter_names(), each, strict=True)))
            for family in self.families
            if family.space(device, dtype)
            for each in family.starters(device, dtype)
        )
        return [kernel for kernel in kernels if kernel]

    def kernel(self, name: str, device: Device, dtype: str) -> Kernel | None:
        """The kernel of this name, if it exists today and on this device."""
        family_name, *settings = name.split()
        parameters = {key: int(value) for key, value in (each.split("=") for each in settings)}
        for family in self.families:
            if family.family == family_name:
                return family.configure(device, dtype, parameters)
        return None

    def revisions(self) -> dict[str, str]:
        return {family.family: family.revision() for family in self.families}
