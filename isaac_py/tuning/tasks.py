"""The work that runs inside workers. Kernels travel by name, and are rebuilt once."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from isaac_py.core.ceilings import ceilings
from isaac_py.core.device import Device
from isaac_py.core.family import Kernel
from isaac_py.core.launch import Schedule, Source
from isaac_py.core.op import Case, Expected, Op
from isaac_py.predictor.features import KernelSet
from isaac_py.runtime.cache import binary_for
from isaac_py.runtime.devices import driver_for
from isaac_py.tuning.timer import Timer
from isaac_py.tuning.verify import find_fault

# A kernel is not timed if its estimate is above both: so many times the best, and so many launches.
_HOPELESS_RATIO, _HOPELESS_FLOORS = 2.2, 6.0


class Job(NamedTuple):
    """What one model covers."""

    op: Op
    device: Device
    dtype: str

    def __str__(self) -> str:
        return f"{self.op.name} {self.dtype}"


class Timing(NamedTuple):
    kernel: str
    microseconds: float
    launches: int


def planned(
    case: Case, kernels: Sequence[Kernel], stacked: KernelSet | None = None
) -> list[tuple[Kernel, int, float]]:
    """The kernels that accept a case, each with its split and its estimated microseconds."""
    if not kernels:
        return []
    features = (stacked or KernelSet(kernels)).features(case.problem)
    splits, estimates = features.splits.astype(int), np.exp(features.log_estimates)
    plans = zip(kernels, splits.tolist(), estimates.tolist(), strict=True)
    return [plan for plan in plans if plan[0].accepts(case.problem)]


def schedules(case: Case, kernel: Kernel) -> list[Schedule]:
    """The kernel's launches for a case, if it accepts it."""
    return [case.schedule(kernel, split) for _, split, _ in planned(case, [kernel])]


@cache
def _kernel(job: Job, name: str) -> Kernel:
    kernel = job.op.kernel(name, job.device, job.dtype)
    assert kernel is not None
    return kernel


@lru_cache(maxsize=4)
def _stacked(job: Job, names: tuple[str, ...]) -> KernelSet:
    return KernelSet([_kernel(job, name) for name in names])


@cache
def _timer(device: Device) -> Timer:
    return Timer(driver_for(device))


@lru_cache(maxsize=2)
def _probes(job: Job, narrow: bool) -> list[tuple[Case, list[np.ndarray], list[Expected]]]:
    rng = np.random.default_rng(0)
    filled = [(case, job.op.random_inputs(case, rng)) for case in job.op.probes(job.dtype, narrow)]
    return [(case, inputs, list(job.op.reference(case, inputs))) for case, inputs in filled]


def compile_source(source: Source, device: Device) -> None:
    binary_for(source, device)


def verify(job: Job, name: str, narrow: bool) -> str | None:
    """What is wrong with a kernel, if anything."""
    for case, inputs, expected in _probes(job, narrow):
        for schedule in schedules(case, _kernel(job, name)):
            if fault := find_fault(driver_for(job.device), case, schedule, inputs, expected):
                return f"on {'x'.join(map(str, case.problem.extents))}, {fault}"
    return None


def time_kernels(
    job: Job, shape: str, names: list[str], rivals: list[str], effort: int, leniency: float = 1.0
) -> list[Timing]:
    """Times the named kernels, except those that are illegal, or hopeless beside `rivals`."""
    case = job.op.case(shape, job.dtype)
    if not names:
        return []
    stacked, wanted = _stacked(job, tuple(dict.fromkeys(rivals + names))), set(names)
    plans = planned(case, stacked.kernels, stacked)
    limit = float("inf")
    if plans and rivals:
        best = min(estimate for _, _, estimate in plans)
        limit = max(_HOPELESS_RATIO * best, _HOPELESS_FLOORS * ceilings(job.device).launch_us)
    plans = [plan for plan in plans if plan[0].name in wanted and plan[2] <= limit * leniency]
    # Kernels that differ only in a limit that this shape does not reach share one timing.
    distinct: dict[object, tuple[Schedule, float]] = {}
    keys = []
    for kernel, split, estimate in plans:
        schedule = case.schedule(kernel, split)
        keys.append(tuple((each.source.identity, *each[1:]) for each in schedule.launches))
        distinct.setdefault(keys[-1], (schedule, estimate))
    if not distinct:
        return []
    chosen, estimates = zip(*distinct.values(), strict=True)
    times = dict(
        zip(distinct, _timer(job.device).time(case, chosen, estimates, effort), strict=True)
    )
    return [
        Timing(plan[0].name, times[key], len(key)) for plan, key in zip(plans, keys, strict=True)
    ]
