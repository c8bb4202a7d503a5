"""Why a call runs the kernel that it does."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from isaac_py.core.device import Device
from isaac_py.core.family import Problem
from isaac_py.core.launch import Schedule
from isaac_py.core.op import Op
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.dispatch import request_of
from isaac_py.runtime.planner import common_library, make_plan

RUNNERS_UP = 4


@dataclass(frozen=True)
class Explanation:
    device: str
    model: str
    kernel: str
    predicted_us: float
    runners_up: list[tuple[str, float]]  # kernels and their predicted microseconds
    launches: list[str]
    scratch_bytes: int
    source: str = field(repr=False)  # of every launch, as compiled

    def __str__(self) -> str:
        rows = [
            ("device", self.device),
            ("model", self.model),
            ("kernel", f"{self.predicted_us:.1f} µs  {self.kernel}"),
            *(("runner-up", f"{time:.1f} µs  {name}") for name, time in self.runners_up),
            *(("launch", launch) for launch in self.launches),
            ("scratch", f"{self.scratch_bytes} bytes"),
        ]
        return "\n".join(f"{label:<10} {text}" for label, text in rows)


def _work(schedule: Schedule, device: Device) -> tuple[list[str], int, str]:
    from isaac_py.backends.render import render

    return (
        [f"{e.source.template}: {e.blocks} blocks of {e.threads}" for e in schedule.launches],
        schedule.scratch_bytes,
        "\n".join(render(launch.source, device) for launch in schedule.launches),
    )


def explain_problem(op: Op, problem: Problem, device: Device, schedule: Schedule) -> Explanation:
    """`schedule` holds the launches of the chosen kernel, and any that surround them."""
    model = find_model(op, device, problem.dtype)
    kernel, _, predicted_us = model.choose(problem)
    others = islice((each for each in model.rank(problem) if each.kernel != kernel), RUNNERS_UP)
    return Explanation(
        f"{device.id} {device.name}",
        model.describe() + ", overridden by a pin" * bool(model.pinned(problem)),
        kernel.name,
        predicted_us,
        [(choice.kernel.name, choice.predicted_us) for choice in others],
        *_work(schedule, device),
    )


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """What `function(*args, **kwargs)` would run, and why. Nothing of it is compiled or run."""
    recipe, inputs, out, scalars = request_of(function)(*args, **kwargs)
    library = common_library((*recipe.names, "out"), inputs if out is None else (*inputs, out))
    inputs = tuple(map(library.readable, inputs))
    planner, _ = make_plan((recipe, inputs, out, scalars), library)
    device = planner.device
    if not planner.problems:
        work = _work(planner.schedule, device)
        return Explanation(f"{device.id} {device.name}", "none", "none to choose", 0.0, [], *work)
    op, problem = max(planner.problems, key=lambda each: each[1].nbytes)
    return explain_problem(op, problem, device, planner.schedule)
