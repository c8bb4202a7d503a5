"""Searches a workload's shapes exhaustively, and pins the winners. Models stay as they are."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from isaac_py.core.ceilings import ceilings
from isaac_py.predictor.catalogue import find_model, stored_pins
from isaac_py.predictor.pins import Pin, pins_path, write_pins
from isaac_py.runtime.dispatch import forget_prepared_calls
from isaac_py.tuning.contest import Contest
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.portfolio import EXTRA_LAUNCH_US
from isaac_py.tuning.tasks import Job, planned

_LENIENCY = 10.0


class Pinned(NamedTuple):
    op: str
    dtype: str
    shape: str
    calls: int
    status: str
    kernel: str | None = None
    us: float | None = None
    previous_us: float | None = None  # of the kernel that the shape had before


def pin_workload(
    workload: dict[Job, Counter[str]], lab: Lab, budget_s: float, progress: Callable[[str], None]
) -> list[Pinned]:
    end, results = time.monotonic() + budget_s, list[Pinned]()
    try:
        for done, (job, calls) in enumerate(workload.items()):
            seconds = (end - time.monotonic()) / (len(workload) - done)
            results += _pin_job(job, calls, lab, seconds, progress)
    finally:
        find_model.cache_clear()
        forget_prepared_calls()
    return results


def _pin_job(
    job: Job, calls: Counter[str], lab: Lab, seconds: float, progress: Callable[[str], None]
) -> Iterator[Pinned]:
    op, device, dtype = job
    start, model, pins = time.monotonic(), find_model(*job), stored_pins(*job)
    write_pins(pins_path(*job), pins)  # an unwritable folder fails now, not after the search
    cases = {shape: op.case(shape, dtype) for shape in calls}

    def result(shape: str, status: str, *figures: str | float | None) -> Pinned:
        return Pinned(op.name, dtype, shape, calls[shape], status, *figures)  # type: ignore[arg-type]

    def total_us(shape: str) -> float:
        problem = cases[shape].problem
        floor_us = ceilings(device).floor_us(op.rate(problem), problem.flops, problem.nbytes)
        return calls[shape] * floor_us

    picks = {}
    for shape in sorted(calls, key=total_us, reverse=True):
        if (pin := pins.get(shape)) and pin.exhaustive and pin.revisions == op.revisions():
            yield result(shape, "already pinned", pin.kernel, pin.microseconds)
        else:
            picks[shape] = model.choose(cases[shape].problem).kernel
    if not picks:
        return
    kernels = dict.fromkeys([*picks.values(), *model.kernels, *op.kernels(device, dtype)])
    entered = [k for k in kernels if any(k.accepts(cases[shape].problem) for shape in picks)]
    deadline = start + seconds / 2
    contest = Contest(job, lab, entered, progress, _LENIENCY, deadline, EXTRA_LAUNCH_US)
    whole = time.monotonic() < deadline or len(contest.names) + len(contest.rejected) >= len(
        entered
    )
    sound = [kernel for kernel in entered if kernel.name in contest.names]

    def search(shape: str) -> tuple[Pin, float | None] | None:
        """The winner, and the time of the kernel that the shape had before."""
        case, pick = cases[shape], picks[shape].name
        plans = planned(case, list(dict.fromkeys([picks[shape], *sound])))
        # A user's shape may need variants that no probe does.
        schedules = [case.schedule(kernel, split) for kernel, split, _ in plans]
        list(lab.compile(launch.source for each in schedules for launch in each.launches))
        winner = contest.winner(shape, contest.heats(shape))
        if not (times := contest.final(shape, [pick, winner]) if winner else {}):
            return None
        best = min(times, key=times.__getitem__)
        split = {kernel.name: split for kernel, split, _ in plans}[best]
        return Pin(best, split, times[best], op.revisions(), whole), times.get(pick)

    left = dict.fromkeys(picks)
    in_time = (s for i, s in enumerate(picks) if not i or time.monotonic() < start + seconds)
    for shape, found in lab.share(search, in_time):
        del left[shape]
        progress(f"{job}: searched {len(picks) - len(left)} of {len(picks)} shapes")
        if not found:
            yield result(shape, "could not be timed")
            continue
        pin = pins[shape] = found[0]
        write_pins(pins_path(*job), pins)
        status = "pinned" if whole else "pinned, from part of the space"
        yield result(shape, status, pin.kernel, pin.microseconds, found[1])
    yield from (result(shape, "out of time") for shape in left)
