"""The work that runs inside workers. Kernels travel by name, and are rebuilt once."""

import math
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.dtypes import TWIN_DTYPES
from isaac_py.core.family import Kernel
from isaac_py.core.launch import Schedule, Source
from isaac_py.core.op import Case, Op
from isaac_py.predictor.features import KernelSet
from isaac_py.runtime.cache import binary_for
from isaac_py.runtime.devices import driver_for
from isaac_py.tuning.timer import Timer
from isaac_py.tuning.verify import Probe

# So many front-runners are timed again, if they are this close to the fastest.
_FRONT_RUNNERS, _CLOSE = 4, 1.06
_SHORTEST_US = 0.01  # a coarse clock can read 0, which has no logarithm


class Job(NamedTuple):
    """What one model covers."""

    op: Op
    device: Device
    dtype: str

    def __str__(self) -> str:
        return f"{self.op.name} {self.dtype}"

    @property
    def twin(self) -> "Job | None":
        """The job of the other 16-bit float, whose kernels take the same time."""
        dtype = TWIN_DTYPES.get(self.dtype)
        return self._replace(dtype=dtype) if dtype and dtype in self.op.dtypes else None


class Timing(NamedTuple):
    kernel: str
    microseconds: float
    launches: int


class Entry(NamedTuple):
    """A kernel to time on some shape."""

    kernel: str
    split: int
    expected_us: float  # sets the number of repeats


def planned(
    case: Case, kernels: Sequence[Kernel], stacked: KernelSet | None = None
) -> list[tuple[Kernel, int, float]]:
    """The kernels that accept a case, each with its split and its estimated microseconds."""
    if not kernels:
        return []
    features = (stacked or KernelSet(kernels)).features(case.problem)
    splits, estimates = features.splits, np.exp(features.log_estimates)
    plans = zip(kernels, splits.tolist(), estimates.tolist(), strict=True)
    return [plan for plan in plans if plan[0].accepts(case.problem)]


def schedules(case: Case, kernel: Kernel) -> list[Schedule]:
    """The kernel's launches for a case, if it accepts it."""
    plans = planned(case, [kernel], stacked((kernel,)))
    return [case.schedule(kernel, split) for _, split, _ in plans]


@cache
def kernel_named(job: Job, name: str) -> Kernel:
    kernel = job.op.kernel(name, job.device, job.dtype)
    assert kernel is not None
    return kernel


stacked = lru_cache(maxsize=4)(KernelSet)


def _identity(schedule: Schedule) -> tuple[Hashable, ...]:
    """Kernels that differ only in a limit that a shape does not reach launch the very same."""
    return tuple((each.source.identity, *each[1:]) for each in schedule.launches)


@cache
def _timer(device: Device) -> Timer:
    return Timer(driver_for(device))


class _Trial(NamedTuple):
    probe: Probe
    splits: dict[Kernel, int]
    verdicts: dict[Hashable, str | None]  # so far


@lru_cache(maxsize=2)
def _probes(job: Job, narrow: bool) -> list[_Trial]:
    kernels = tuple(job.op.kernels(job.device, job.dtype))
    rng, trials = np.random.default_rng(0), []
    for case in job.op.probes(job.dtype, narrow):
        inputs = job.op.random_inputs(case, rng)
        probe = Probe(driver_for(job.device), case, inputs, job.op.reference(case, inputs))
        splits = stacked(kernels).features(case.problem).splits.tolist()
        trials.append(_Trial(probe, dict(zip(kernels, splits, strict=True)), {}))
    return trials


def compile_source(source: Source, device: Device) -> None:
    binary_for(source, device)


def open_device(job: Job) -> None:
    _timer(job.device)


def verify(job: Job, name: str, narrow: bool) -> str | None:
    """What is wrong with a kernel, if anything."""
    kernel = kernel_named(job, name)
    for probe, splits, verdicts in _probes(job, narrow):
        if kernel.accepts(probe.case.problem):
            schedule = probe.case.schedule(kernel, splits[kernel])
            if (key := (_identity(schedule), schedule.scratch_bytes)) not in verdicts:
                verdicts[key] = probe.fault(schedule)
            if verdicts[key]:
                return f"on {'x'.join(map(str, probe.case.problem.extents))}, {verdicts[key]}"
    return None


def time_kernels(
    job: Job, shape: str, entries: Sequence[Entry], effort: int, retime: bool
) -> list[Timing]:
    """With `retime`, close front-runners run again in the opposite order, and get their mean."""
    case = job.op.case(shape, job.dtype)
    distinct: dict[Hashable, tuple[Schedule, float]] = {}
    keys = []
    for name, split, expected_us in entries:
        schedule = case.schedule(kernel_named(job, name), split)
        keys.append(_identity(schedule))
        distinct.setdefault(keys[-1], (schedule, expected_us))
    chosen, expected = zip(*distinct.values(), strict=True)
    timer = _timer(job.device)
    times = [max(us, _SHORTEST_US) for us in timer.time(case, chosen, expected, effort)]
    limit = min(_CLOSE * min(times), max(sorted(times)[:_FRONT_RUNNERS]))
    front = [index for index, us in enumerate(times) if us <= limit][::-1]
    if retime and len(front) > 1:
        again = timer.time(case, [chosen[i] for i in front], [expected[i] for i in front], effort)
        for index, us in zip(front, again, strict=True):
            times[index] = math.sqrt(times[index] * max(us, _SHORTEST_US))
    found = dict(zip(distinct, times, strict=True))
    return [Timing(e.kernel, found[key], len(key)) for e, key in zip(entries, keys, strict=True)]
