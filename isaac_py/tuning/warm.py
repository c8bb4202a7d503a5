"""Which kernels to compile ahead of time, so that no call waits for a compiler."""

from collections.abc import Iterable, Iterator

from isaac_py.core.launch import Source
from isaac_py.predictor.catalogue import find_model, stored_pins
from isaac_py.tuning.compilers import probed_sources
from isaac_py.tuning.tasks import Job


def shape_sources(job: Job, shapes: Iterable[str]) -> Iterator[Source]:
    """What these shapes would launch."""
    model = find_model(*job)
    for shape in shapes:
        case = job.op.case(shape, job.dtype)
        kernel, split, _ = model.choose(case.problem)
        yield from (launch.source for launch in case.schedule(kernel, split).launches)


def model_sources(job: Job) -> Iterator[Source]:
    """Every variant of the model's kernels, and the pinned kernels."""
    model = find_model(*job)
    for sources in probed_sources(job, tuple({model.fallback, *model.kernels}), False):
        yield from sources
    if model.pins:
        yield from shape_sources(job, stored_pins(*job))
