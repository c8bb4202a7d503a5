"""A portfolio of kernels, the means to rank them, and their file."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, fields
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


class Choice(NamedTuple):
    kernel: Kernel
    split: int
    predicted_us: float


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
        self._predict = self.network.predictor() if self.network else None

    def __reduce__(self) -> tuple[Any, ...]:
        """The working arrays of the set are rebuilt, not copied."""
        return Model, tuple(getattr(self, each.name) for each in fields(self))

    @classmethod
    def analytical(cls, op: Op, device: Device, dtype: str) -> "Model":
        starters = op.starters(device, dtype)
        if not starters:
            raise TypeError(f"{device.name} has no {dtype} {op.name}; convert to float32")
        return cls(starters, None, starters[0])

    def rank(self, problem: Problem) -> Iterator[Choice]:
        """The kernels that accept `problem`, fastest first."""
        predictions = self._predictions(problem)
        choices = (self._choice(index, *predictions) for index in predictions[0].argsort())
        return (choice for choice in choices if choice.kernel.accepts(problem))

    def _predictions(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """Each kernel's log(microseconds), and its split."""
        table, splits = self._set.features(problem)
        return self._predict(table) if self._predict else table[0], splits

    def _choice(self, index: Any, log_times: np.ndarray, splits: np.ndarray) -> Choice:
        microseconds = math.exp(min(log_times.item(index), 50.0))
        return Choice(self.kernels[index], splits.item(index), microseconds)

    def pinned(self, problem: Problem) -> Choice | None:
        choice = self.pins.get(pin_key(problem))
        return choice if choice and choice.kernel.accepts(problem) else None

    def choose(self, problem: Problem) -> Choice:
        if self.pins and (pin := self.pinned(problem)):
            return pin
        return self.predict(problem)

    def predict(self, problem: Problem) -> Choice:
        """The fastest kernel that accepts `problem`, whatever is pinned."""
        log_times, splits = self._predictions(problem)
        for _ in self.kernels:
            index = int(log_times.argmin())
            if self.kernels[index].accepts(problem):
                return self._choice(index, log_times, splits)
            log_times[index] = math.inf
        return next(Model([self.fallback], None, self.fallback).rank(problem))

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
        fallback = cls.analytical(op, device, dtype).fallback
        try:
            if header["op"] != op.name or header["dtype"] not in (dtype, TWIN_DTYPES.get(dtype)):
                raise ValueError(f"it is for {header['dtype']} {header['op']}")
            found = [op.kernel(name, device, dtype) for name in header["kernels"]]
            kernels = [kernel for kernel in found if kernel]
            if not kernels:
                return None
            stale = any(header["revisions"][k.family] != k.revision() for k in kernels)
            stale |= len(kernels) < len(found) and origin != "nearest"
            kept = [index for index, kernel in enumerate(found) if kernel]
            if arrays and header["format"] == 1:
                missing = rows_new_in_format_2(len(fallback.tiling().tile))
                arrays["first_weights"] = np.insert(arrays["first_weights"], missing, 0, axis=0)
            network = Network(**arrays).for_kernels(kept) if arrays else None
            model = cls(kernels, network, fallback, origin, path, stale, header)
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("its weights are not finite")
            model.choose(op.probes(dtype, narrow=True)[0].problem)
        except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"{path} is not a usable model ({error})") from error
        return model
