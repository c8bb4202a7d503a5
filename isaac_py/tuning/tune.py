"""A whole tune: measure each job, then fit and install the models side by side."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import joblib

from isaac_py import __version__
from isaac_py.backends import backend
from isaac_py.predictor.catalogue import find_model, user_model_path
from isaac_py.runtime.dispatch import forget_prepared_calls
from isaac_py.tuning.fit import fit
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.roster import every_source
from isaac_py.tuning.search import measure
from isaac_py.tuning.station import Station
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Job

_FIT_SHARE, _MAX_FIT_S = 0.12, 20.0
_WRAP_UP_S = 3.0  # starting a process, scoring and saving


class Outcome(NamedTuple):
    job: Job
    kernels_timed: int  # on shapes of every kind; the share of the best is among these
    kernels: int
    shapes: int
    share_of_best: float
    gain_over_single: float
    kept_previous: bool
    rejected: dict[str, str]
    path: Path


def measure_jobs(
    jobs: Sequence[Job], lab: Lab, deadline: float, progress: Callable[[str], None]
) -> list[TimingStore]:
    """A job gets more time for more kernels to compare and more variants to verify. Those with
    the least to compile in their time go first, so that the compilers run ahead of the device."""
    variants = {job: len(every_source(job)) for job in jobs}
    weights = {
        job: (len(job.op.kernels(job.device, job.dtype)) ** 2 * variants[job]) ** (1 / 6)
        for job in jobs
    }
    queue, stores = sorted(jobs, key=lambda job: variants[job] / weights[job]), {}
    while queue:
        share = weights[queue[0]] / sum(map(weights.__getitem__, queue))
        job = queue.pop(0)
        store = stores[job] = TimingStore(job)
        store.flush()  # an unwritable folder fails now, not after the measuring
        seconds = share * (deadline - time.monotonic())
        measure(job, lab, store, seconds, lambda text: progress(f"{job}: {text}"), queue)  # noqa: B023
        store.compact()
    return [stores[job] for job in jobs]


def tune(
    jobs: Sequence[Job],
    budget_s: float,
    progress: Callable[[str], None],
    stations: Sequence[Station] = (),
) -> list[Outcome]:
    """The jobs share one device, and the budget."""
    end = time.monotonic() + budget_s
    processes = min(len(jobs), joblib.cpu_count())
    rounds = -(-len(jobs) // processes)
    fit_s = min(_FIT_SHARE * budget_s / rounds, _MAX_FIT_S)
    with Lab(jobs[0].device, stations=stations) as lab:
        stores = measure_jobs(jobs, lab, end - rounds * (fit_s + _WRAP_UP_S), progress)
    progress("fitting")
    models = joblib.Parallel(processes)(
        joblib.delayed(fit)(
            *(job, store.rows(), find_model(*job).without(store.rejected), fit_s),
            job.twin and TimingStore(job.twin).rows(),
        )
        for job, store in zip(jobs, stores, strict=True)
    )
    device, outcomes = jobs[0].device, []
    versions = {"isaac_py": __version__, "toolchain": backend(device.backend).toolchain(device)}
    for job, store, model in zip(jobs, stores, models, strict=True):
        model.header["versions"] = versions
        model.save(path := user_model_path(*job))
        header, score = model.header, model.header["score"]
        rows = store.rows()
        figures = (
            rows["kernel"][rows["us"].notna() & ~rows["narrow"].astype(bool)].nunique(),
            len(model.kernels),
            rows["shape"].nunique(),
            score["share_of_best"],
            score["gain_over_single"],
        )
        outcomes.append(Outcome(job, *figures, header["kept_previous"], store.rejected, path))
    find_model.cache_clear()
    forget_prepared_calls()
    return outcomes
