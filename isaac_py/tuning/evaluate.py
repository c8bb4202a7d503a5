"""How close a model's pick comes to the best kernel of the whole space, on fresh shapes."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from isaac_py.core.errors import DeviceError
from isaac_py.core.family import Problem
from isaac_py.predictor.catalogue import find_model
from isaac_py.tuning.contest import Contest
from isaac_py.tuning.fit import geomean
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.portfolio import choose_portfolio, cost_table
from isaac_py.tuning.sampling import sample_shapes
from isaac_py.tuning.store import known_rows
from isaac_py.tuning.tasks import Job

_LENIENCY = 1.5


class Evaluation(NamedTuple):
    op: str
    dtype: str
    geomean: float
    p5: float
    worst: float
    worst_shape: str
    shapes: int
    kernels: int
    timed_a_shape: int  # on average; the rest are illegal there, or hopeless
    # The geometric means that simpler tuners would reach.
    fixed_kernel: float | None
    nearest_shape: float | None  # None where the device has no timings


def _position(problem: Problem) -> np.ndarray:
    return np.array([*np.log(np.maximum(problem.extents, 1)), *problem.traits], float)


def nearest_winners(job: Job, rows: pd.DataFrame) -> Callable[[Problem], list[str]]:
    """A function from a problem to the winners of the tuned shapes, nearest shape first."""
    table = cost_table(rows)
    if not len(table):
        return lambda problem: []
    winners = table.idxmin(axis=1).to_numpy()
    positions = np.array([_position(job.op.case(s, job.dtype).problem) for s in table.index])
    return lambda problem: list(
        dict.fromkeys(winners[np.square(positions - _position(problem)).sum(1).argsort()])
    )


def evaluate(
    job: Job,
    lab: Lab,
    seed: int,
    count: int,
    progress: Callable[[str], None],
    thorough: bool = False,
) -> Evaluation:
    model, rows = find_model(*job), known_rows(job)
    tuned_on = set(rows["shape"])
    kernels = {kernel.name: kernel for kernel in job.op.kernels(job.device, job.dtype)}
    leniency = math.inf if thorough else _LENIENCY
    contest = Contest(job, lab, list(kernels.values()), progress, leniency)
    fresh = (shape for shape in sample_shapes(job, False, [1, seed]) if shape not in tuned_on)
    heats, winners = {}, {}
    for shape in itertools.islice(fresh, count):
        times = contest.heats(shape)
        if winner := contest.winner(shape, times):
            heats[shape], winners[shape] = times, winner
        progress(f"{job}: searched {len(winners)} of {count} shapes")
    if not winners:
        raise DeviceError(f"no {job} kernel could be timed on {job.device.id}; see `isaac devices`")

    # The fixed kernel is the best in hindsight. Where it is illegal, the next best stands in.
    fixed = choose_portfolio(pd.DataFrame.from_dict(heats, orient="index"), len(kernels), 0.0)
    nearest, sound = nearest_winners(job, rows), set(contest.names)
    shares: dict[str, dict[str, float]] = {"pick": {}, "fixed": {}, "nearest": {}}
    for shape, winner in winners.items():
        problem = job.op.case(shape, job.dtype).problem
        choices = {"pick": (pick := model.choose(problem).kernel.name)}
        for method, names in (("fixed", fixed), ("nearest", nearest(problem))):
            legal = (name for name in names if name in sound and kernels[name].accepts(problem))
            if names:
                choices[method] = next(legal, model.fallback.name)
        times = contest.final(shape, [winner, *choices.values()])
        if pick in contest.rejected:
            raise DeviceError(f"the model picks {pick}, which is faulty: {contest.rejected[pick]}")
        for method, name in choices.items():
            if winner in times and name in times:
                shares[method][shape] = times[winner] / times[name]
        progress(f"{job}: timed the pick on {len(shares['pick'])} of {len(winners)} shapes")
    picked, *others = shares.values()
    values, worst = list(picked.values()), min(picked, key=picked.__getitem__)
    figures = geomean(values), float(np.percentile(values, 5)), picked[worst], worst
    by_fixed, by_nearest = (geomean(list(each.values())) if each else None for each in others)
    counts = len(values), len(contest.names), round(sum(map(len, heats.values())) / len(heats))
    return Evaluation(job.op.name, job.dtype, *figures, *counts, by_fixed, by_nearest)
