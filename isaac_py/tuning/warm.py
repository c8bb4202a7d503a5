"""Which kernels to compile ahead of time, so that no call waits for a compiler."""

from collections.abc import Iterable, Iterator

import numpy as np

from isaac_py.core.launch import Source
from isaac_py.predictor.catalogue import find_model, stored_pins
from isaac_py.predictor.features import KernelSet
from isaac_py.tuning.tasks import Job, planned

_RANDOM_SHAPES = 100


def shape_sources(job: Job, shapes: Iterable[str]) -> Iterator[Source]:
    """What these shapes would launch."""
    model = find_model(*job)
    for shape in shapes:
        case = job.op.case(shape, job.dtype)
        kernel, split, _ = model.choose(case.problem)
        yield from (launch.source for launch in case.schedule(kernel, split).launches)


def model_sources(job: Job) -> Iterator[Source]:
    """Every variant of the model's kernels that a probe or a random shape reaches, and the pinned
    kernels. Probes are too small for some, such as those that add many shares."""
    model, (op, device, dtype), rng = find_model(*job), job, np.random.default_rng(0)
    kernels = list(dict.fromkeys([model.fallback, *model.kernels]))
    stacked = KernelSet(kernels)
    drawn = [op.case(op.sample(rng, device, dtype, False), dtype) for _ in range(_RANDOM_SHAPES)]
    for case in (*op.probes(dtype, False), *drawn):
        for kernel, split, _ in planned(case, kernels, stacked):
            for shares in {split, kernel.tiling().max_split}:
                yield from (launch.source for launch in case.schedule(kernel, shares).launches)
    if model.pins:
        yield from shape_sources(job, stored_pins(*job))
