"""A portfolio of kernels, the means to rank them, and their file."""

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from isaac_py.core.archive import read_archive, write_archive
from isaac_py.core.device import Device
from isaac_py.core.dtypes import TWIN_DTYPES
from isaac_py.core.family import Kernel, Problem
from isaac_py.core.op import Op
from isaac_py.predictor.features import KernelSet, rows_new_in_format_2
from isaac_py.predictor.network import Network
from isaac_py.predictor.pins import pin_key

FORMAT = 2
MAX_KERNELS = 4096
_LONGEST = 50.0  # in log(microseconds), lest a wild prediction overflow


class Choice(NamedTuple):
    kernel: Kernel
    split: int
    predicted_us: float


def _estimates(table: np.ndarray) -> np.ndarray:
    return np.array(table[0])


def _closest(kernel: Kernel, others: Sequence[Kernel]) -> int:
    def distance(other: Kernel) -> float:
        if other.family != kernel.family:
            return math.inf
        pairs = zip(kernel.parameters.values(), other.parameters.values(), strict=True)
        return sum(abs(a - b) / (abs(a) + abs(b) or 1) for a, b in pairs)

    return min(range(len(others)), key=lambda index: distance(others[index]))


@dataclass
class Model:
    kernels: Sequence[Kernel]
    network: Network | None  # None leaves the analytical estimates as they are
    fallback: Kernel  # accepts everything
    origin: str = "analytical"
    path: Path | None = None
    stale: bool = False  # its kernels have been edited or removed since it was fitted
    header: dict[str, Any] = field(default_factory=dict)
    pins: dict[Hashable, Choice] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._set = KernelSet(self.kernels)
        self._predict = self.network.pruned().predictor() if self.network else _estimates

    def __reduce__(self) -> tuple[Any, ...]:
        """The working arrays of the set are rebuilt, not copied."""
        return Model, tuple(getattr(self, each.name) for each in fields(self))

    @classmethod
    def analytical(cls, op: Op, device: Device, dtype: str) -> "Model":
        starters = op.starters(device, dtype)
        if not starters:
            raise TypeError(f"{device.name} has no {dtype} {op.name}; convert to float32")
        return cls(starters, None, starters[0])

    def without(self, names: Collection[str]) -> "Model":
        kept = [index for index, kernel in enumerate(self.kernels) if kernel.name not in names]
        if not kept:
            return Model([self.fallback], None, self.fallback)
        network = self.network and self.network.for_kernels(kept)
        return replace(self, kernels=[self.kernels[index] for index in kept], network=network)

    def rank(self, problem: Problem) -> Iterator[Choice]:
        """The kernels that accept `problem`, fastest first."""
        table, splits = self._set.features(problem)
        with self._set.lock:
            log_times = self._predict(table)
        for index in log_times.argsort().tolist():
            if (kernel := self.kernels[index]).accepts(problem):
                microseconds = math.exp(min(log_times.item(index), _LONGEST))
                yield Choice(kernel, splits.item(index), microseconds)

    def pinned(self, problem: Problem) -> Choice | None:
        choice = self.pins.get(pin_key(problem))
        return choice if choice and choice.kernel.accepts(problem) else None

    def choose(self, problem: Problem, *, with_pins: bool = True) -> Choice:
        if self.pins and with_pins and (pin := self.pinned(problem)):
            return pin
        with self._set.lock:
            table, splits = self._set.borrow_features(problem)
            log_times = self._predict(table)
        kernels, index = self.kernels, int(log_times.argmin())
        if not kernels[index].accepts(problem):
            for index in log_times.argsort().tolist():
                if kernels[index].accepts(problem):
                    break
            else:
                return next(self._last_resort.rank(problem))
        log_time = log_times.item(index)
        microseconds = math.exp(log_time if log_time < _LONGEST else _LONGEST)
        return Choice(kernels[index], splits.item(index), microseconds)

    @cached_property
    def _last_resort(self) -> "Model":
        return Model([self.fallback], None, self.fallback)

    def describe(self) -> str:
        where = f" ({self.path})" if self.path else ""
        return f"{self.origin}{', stale' if self.stale else ''}{where}"

    def save(self, path: Path) -> None:
        header = {**self.header, "kernels": [kernel.name for kernel in self.kernels]}
        write_archive(path, "model", FORMAT, header, self.network._asdict() if self.network else {})

    @classmethod
    def load(cls, path: Path, op: Op, device: Device, dtype: str, origin: str) -> "Model | None":
        """None if none of its kernels can run here. A ValueError names a damaged file."""
        header, arrays = read_archive(path, "model", FORMAT)
        analytical = cls.analytical(op, device, dtype)
        try:
            if header["op"] != op.name or header["dtype"] not in (dtype, TWIN_DTYPES.get(dtype)):
                raise ValueError(f"it is for {header['dtype']} {header['op']}")
            if len(header["kernels"]) > MAX_KERNELS:
                raise ValueError(f"it has more than {MAX_KERNELS} kernels")
            found = [op.kernel(name, device, dtype) for name in header["kernels"]]
            kernels = [kernel for kernel in found if kernel]
            if not kernels:
                return None
            stale = any(header["revisions"][k.family] != k.revision() for k in kernels)
            stale |= len(kernels) < len(found) and origin != "nearest"
            kept = [index for index, kernel in enumerate(found) if kernel]
            if len(kernels) < len(found):
                # Starters cover the shapes that the lost kernels won, each judged as a relative is.
                added = [each for each in analytical.kernels if each not in kernels]
                kept += [kept[_closest(each, kernels)] for each in added]
                kernels += added
            if arrays and header["format"] == 1:
                missing = rows_new_in_format_2(len(kernels[0].tiling().tile))
                arrays["first_weights"] = np.insert(arrays["first_weights"], missing, 0, axis=0)
            network = Network(**arrays).for_kernels(kept) if arrays else None
            model = cls(kernels, network, analytical.fallback, origin, path, stale, header)
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("its weights are not finite")
            model.choose(op.probes(dtype, narrow=True)[0].problem)
        except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"{path} is not a usable model ({error})") from error
        return model
