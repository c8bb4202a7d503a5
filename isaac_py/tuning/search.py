"""Spends a job's measuring time: screens every kernel narrowly, then the survivors widely."""

import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from isaac_py.core.family import Kernel
from isaac_py.predictor.catalogue import find_model
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.portfolio import choose_portfolio, cost_table
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Job

Progress = Callable[[str], None]

SCREENING_SHAPES = 120
SURVIVORS = 64
MIN_SHAPES = 6  # in each stage, however short the budget
_FEW_KERNELS = 6
_MAX_REPEATED_SHAPES = 1000


def sample_shapes(job: Job, narrow: bool, seed: Sequence[int]) -> Iterator[str]:
    """Distinct shapes, in the same order every time, which is what lets a tune resume."""
    rng = np.random.default_rng([*seed, narrow])
    seen: set[str] = set()
    repeats = 0
    while repeats < _MAX_REPEATED_SHAPES:
        shape = job.op.sample(rng, job.device, job.dtype, narrow)
        repeats = repeats + 1 if shape in seen else 0
        if not repeats:
            seen.add(shape)
            yield shape


def measure(job: Job, lab: Lab, store: TimingStore, seconds: float, progress: Progress) -> None:
    def after(share: float) -> float:
        """A deadline at this share of the time that is left."""
        return time.monotonic() + share * (end - time.monotonic())

    def qualify(kernels: Sequence[Kernel], narrow: bool, deadline: float) -> list[str]:
        sound = [kernel for kernel in dict.fromkeys(kernels) if kernel.name not in store.rejected]
        names = []
        for kernel in lab.qualify(job, sound, narrow, deadline, store.reject):
            names.append(kernel.name)
            progress(f"compiled and verified {len(names)} of {len(sound)} kernels")
        return names

    def time_shapes(names: list[str], narrow: bool, deadline: float, most: int | None) -> None:
        def gaps() -> Iterator[tuple[str, list[str]]]:
            for count, shape in enumerate(itertools.islice(sample_shapes(job, narrow, [0]), most)):
                if not names or (count >= MIN_SHAPES and time.monotonic() > deadline):
                    return
                known = store.tried.get(shape, set()) | store.rejected.keys()
                if missing := [name for name in names if name not in known]:
                    progress(f"timing {len(names)} kernels on shape {count + 1}")
                    yield shape, missing

        timed = lab.share(lambda gap: lab.time(job, *gap, store.reject, names), gaps())
        for (shape, missing), timings in timed:
            store.add(shape, narrow, missing, timings)

    end = time.monotonic() + seconds
    op, device, dtype = job
    incumbent = find_model(op, device, dtype)
    everything = op.kernels(device, dtype)
    random.Random(0).shuffle(everything)
    first = [incumbent.fallback, *incumbent.kernels, *op.starters(device, dtype)]
    try:
        screened = qualify(first + everything, True, after(0.3))
        time_shapes(screened, True, after(0.35), SCREENING_SHAPES)
        rows = store.rows()
        table = cost_table(rows[rows["narrow"].astype(bool)])
        best = choose_portfolio(table, SURVIVORS, 0.0) if len(table) else []
        by_name = {kernel.name: kernel for kernel in everything}
        # The model in use comes first: untimed, it could not be shown to be beaten.
        finalists = [incumbent.fallback, *incumbent.kernels, *(by_name[name] for name in best)]
        # A few narrow shapes cannot show every winner, so the rest follow while time allows.
        finalists += everything
        qualified = qualify(finalists, False, after(0.4))
        if len(qualified) < min(_FEW_KERNELS, len(set(finalists))):
            # Timings of so few teach little, so a slow compiler gets most of what is left.
            qualified = qualify(finalists, False, after(0.7))
        time_shapes(qualified, False, end, None)
    finally:
        store.flush()
