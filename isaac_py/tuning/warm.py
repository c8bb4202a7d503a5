"""Which kernels to compile ahead of time, so that no call waits for a compiler."""

from collections.abc import Iterable, Iterator

from isaac_py.core.launch import Source
from isaac_py.predictor.catalogue import find_model, stored_pins
from isaac_py.tuning.tasks import Job, schedules


def shape_sources(job: Job, shapes: Iterable[str]) -> Iterator[Source]:
    """What these shapes would launch."""
    model = find_model(*job)
    for shape in shapes:
        case = job.op.case(shape, job.dtype)
        kernel, split, _ = model.choose(case.problem)
        yield from (launch.source for launch in case.schedule(kernel, split).launches)


def model_sources(job: Job) -> Iterator[Source]:
    """Every variant of the model's kernels that a probe reaches, and the pinned kernels."""
    model = find_model(*job)
    for kernel in dict.fromkeys([model.fallback, *model.kernels]):
        for case in job.op.probes(job.dtype, False):
            for schedule in schedules(case, kernel):
                yield from (launch.source for launch in schedule.launches)
    if model.pins:
        yield from shape_sources(job, stored_pins(*job))
