"""How close a model's pick comes to the best kernel of the whole space, on fresh shapes."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isaac_py.core.errors import DeviceError
from isaac_py.predictor.catalogue import find_model
from isaac_py.tuning.fit import geomean
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.search import sample_shapes
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Job

_FRONT_RUNNERS = 4
_EFFORT = 3


class Evaluation(NamedTuple):
    op: str
    dtype: str
    geomean: float
    p5: float
    worst: float
    worst_shape: str
    shapes: int
    kernels: int


def evaluate(
    job: Job, lab: Lab, seed: int, count: int, progress: Callable[[str], None]
) -> Evaluation:
    model, rejected = find_model(*job), dict[str, str]()
    everything, names = job.op.kernels(job.device, job.dtype), []
    for kernel in lab.qualify(job, everything, False, math.inf, rejected.__setitem__):
        names.append(kernel.name)
        progress(f"{job}: compiled and verified {len(names)} of {len(everything)} kernels")

    def times(
        shape: str, contenders: list[str], rivals: list[str], effort: int
    ) -> dict[str, float]:
        timings = lab.time(job, shape, contenders, rejected.__setitem__, rivals, effort)
        return {timing.kernel: timing.microseconds for timing in timings}

    tuned_on = TimingStore(job).tried
    fresh = (shape for shape in sample_shapes(job, False, [1, seed]) if shape not in tuned_on)
    shares = {}
    for shape in itertools.islice(fresh, count):
        pick = model.choose(job.op.case(shape, job.dtype).problem).kernel.name
        if pick in rejected:
            raise DeviceError(f"the model picks {pick}, which is faulty: {rejected[pick]}")
        found = times(shape, [name for name in names if name not in rejected], names, 1)
        found = times(shape, sorted(found, key=found.__getitem__)[:_FRONT_RUNNERS], [], _EFFORT)
        if not found:
            continue
        # The winner's own timings flatter it, so the two meet afresh, once in each order.
        pair = list(dict.fromkeys([pick, min(found, key=found.__getitem__)]))
        duels = [times(shape, order, [], _EFFORT) for order in (pair, pair[::-1])]
        shares[shape] = geomean([duel[pair[-1]] / duel[pick] for duel in duels])
        progress(f"{job}: searched {len(shares)} of {count} shapes")
    values, worst = list(shares.values()), min(shares, key=shares.__getitem__)
    figures = geomean(values), float(np.percentile(values, 5)), shares[worst]
    return Evaluation(job.op.name, job.dtype, *figures, worst, len(values), len(names))
