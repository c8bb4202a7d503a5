"""Timings in the form that a network learns from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isaac_py.core.family import Kernel
from isaac_py.predictor.features import KernelSet
from isaac_py.tuning.tasks import Job

_SCALING_SHAPES = 64
_LEAST_SCALE = 0.5
# Only the front-runners need telling apart; the rest need only look slow.
_WEIGHT_POWER, _LEAST_WEIGHT = 2.0, 0.02


class Rows(NamedTuple):
    """One for each timing."""

    inputs: np.ndarray
    kernels: np.ndarray  # indices
    targets: np.ndarray  # log(time / estimate)
    regrets: np.ndarray  # log(time / the shape's best)
    chances: np.ndarray  # of being drawn; a shape's add up to 1


def _descriptions(kernels: Sequence[Kernel]) -> np.ndarray:
    """A row for each kernel: its family and parameters, so that it learns from its relatives."""
    columns = [np.ones(len(kernels))]
    for family in dict.fromkeys(type(kernel) for kernel in kernels):
        members = np.array([type(kernel) is family for kernel in kernels])
        columns.append(members.astype(float))
        for name in family.parameter_names():
            logs = np.log1p([abs(kernel.parameters.get(name, 0)) for kernel in kernels])
            columns.append(members * (logs - logs[members].mean()) / (logs[members].std() + 1e-3))
    return np.array(columns, np.float32).T.copy()


class Examples:
    """A network's inputs are `features @ self.encoding + self.shifts[kernel]`."""

    def __init__(self, job: Job, kernels: Sequence[Kernel]) -> None:
        self.stacked, self.descriptions = KernelSet(kernels), _descriptions(kernels)
        self._by_shape: dict[str, Rows] = {}
        self._merged: tuple[Rows, np.ndarray] | None = None

        rng = np.random.default_rng(0)
        shapes = (job.op.sample(rng, *job[1:], False) for _ in range(_SCALING_SHAPES))
        tables = [self.stacked.features(job.op.case(s, job.dtype).problem).table for s in shapes]
        rows = len(tables[0])
        fills, constants = self.stacked.fills(rows)
        encoding = np.hstack([np.eye(rows), fills])
        shifts = np.hstack([np.zeros((len(kernels), rows)), constants])
        likely = np.vstack([(t.T @ encoding + shifts)[t[0] < t[0].min() + 0.7] for t in tables])
        self.scale = np.maximum(likely.std(0), _LEAST_SCALE)
        self.encoding = (encoding / self.scale).astype(np.float32)
        self.shifts = ((shifts - likely.mean(0)) / self.scale).astype(np.float32)

    def __len__(self) -> int:
        return len(self._by_shape)

    def put(self, shape: str, table: np.ndarray, kernels: np.ndarray, logs: np.ndarray) -> None:
        """All that is known of a shape: its features, and some kernels' log(microseconds)."""
        regrets = (logs - logs.min()).astype(np.float32)
        weights = np.exp(-_WEIGHT_POWER * regrets.astype(float)) + _LEAST_WEIGHT
        inputs = table.T[kernels] @ self.encoding + self.shifts[kernels]
        targets = (logs - table[0, kernels]).astype(np.float32)
        self._by_shape[shape] = Rows(inputs, kernels, targets, regrets, weights / weights.sum())

    def gather(self) -> None:
        """Makes what has been put so far available to `draw`."""
        rows = Rows(*map(np.concatenate, zip(*self._by_shape.values(), strict=True)))
        self._merged = rows, np.cumsum(rows.chances)

    def draw(self, rng: np.random.Generator, shapes: int, each: int) -> Rows:
        """`each` timings from each of `shapes` random shapes, mostly of front-runners."""
        assert self._merged
        rows, ends = self._merged
        starts = rng.integers(round(ends[-1]), size=(shapes, 1))
        points = starts + (np.arange(each) + rng.uniform(0.01, 0.99, (shapes, 1))) / each
        drawn = ends.searchsorted(points.ravel())
        return Rows(*(column.take(drawn, 0) for column in rows))
