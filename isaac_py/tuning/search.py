"""Spends a job's measuring time. A GPU is kept busy while the host compiles and learns; a CPU
does one of the three at a time, since either of the others would slow its timings."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from isaac_py.core.launch import Source
from isaac_py.predictor.catalogue import find_model
from isaac_py.tuning.agenda import Agenda, Trial
from isaac_py.tuning.guide import Guide
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.roster import Roster, every_source
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Job, Timing

Progress = Callable[[str], None]

MIN_SHAPES = 8  # to learn from, however short the budget; half as many more are held out
_FEW_KERNELS = 6
_CORE = 24  # of a portfolio, which lists its most useful kernels first
# Shares of the time, at which screening ends, late kernels catch up, and held-out shapes begin.
_SCREENED, _CAUGHT_UP, _LEARNT = 0.3, 0.6, 0.85
_CPU_SCREENING = 0.12  # for timing, between its two spells of compiling
_MOST_VERIFYING, _CPU_LEARNING = 0.4, 0.1
_REFRESH_S, _SLICE_S = 0.2, 0.015
_QUEUED_ON_A_GPU = 12
_TOO_LATE = "the time ran out"


class _Search:
    def __init__(
        self, job: Job, lab: Lab, store: TimingStore, start: float, seconds: float
    ) -> None:
        self._job, self._lab, self._start, self._seconds = job, lab, start, max(seconds, 1e-3)
        self._on_cpu = job.device.kind == "cpu"
        op, device, dtype = job
        incumbent, kernels = find_model(*job), op.kernels(device, dtype)
        # The model in use comes first: untimed, it could not be shown to be beaten.
        first = [incumbent.fallback, *op.starters(device, dtype), *incumbent.kernels[:_CORE]]
        self._roster = Roster(job, kernels, first, lab.compilers, store)
        self._guide = Guide(job, kernels, incumbent)
        self._agenda = Agenda(job, kernels, self._guide, store, incumbent.header.get("shapes", 0))
        self._kernels = len(kernels)
        self._running: dict[Future[Any], Callable[[Any], None]] = {}
        self._rejections: list[tuple[str, str]] = []  # from the stations' threads
        self._begun: Counter[bool] = Counter()  # shapes, by whether they are held out
        self._ran_out: set[bool] = set()  # likewise, the kinds of which no more exist
        self._verifying = 0
        self._spent = {"verifying": 0.0, "timing": 0.0, "learning": 0.0}
        self._finished_at = time.monotonic()

    def sources(self) -> Iterator[Source]:
        """Its own that are still to be compiled, the most wanted first."""
        if self._elapsed() < _LEARNT or not self._roster.pools[False].any():
            yield from self._roster.sources(self._guide.merit, self._elapsed() < _SCREENED)

    def _elapsed(self) -> float:
        return (time.monotonic() - self._start) / self._seconds

    def _compiling(self) -> bool:
        """Whether timing must wait for the compilers."""
        share, admitted = self._elapsed(), self._roster.pools[False].sum()
        if admitted < _FEW_KERNELS:  # timings of so few teach little
            return not admitted or share < _LEARNT - _CPU_SCREENING
        its_turn = share < _SCREENED or _SCREENED + _CPU_SCREENING < share < _CAUGHT_UP
        return self._on_cpu and its_turn

    def _next_trial(self) -> Trial | None:
        agenda, pools, share = self._agenda, self._roster.pools, self._elapsed()
        settled = self._roster.settled and not self._verifying
        learnt = share > _LEARNT and self._begun[False] >= MIN_SHAPES
        held_out = learnt or False in self._ran_out
        if held_out and share > 1 and self._begun[True] >= MIN_SHAPES // 2:
            self._ran_out.add(True)
        if True in self._ran_out:
            return None
        catching_up = held_out or settled or share > _CAUGHT_UP
        trial = agenda.revisit(pools, held_out) if catching_up else None
        if not (trial := trial or agenda.new(pools, held_out)) and catching_up:
            self._ran_out.add(held_out)
        self._begun[held_out] += bool(trial)
        return trial

    def _next_task(self, timing: bool) -> tuple[Callable[[], Any], Callable[[Any], None]] | None:
        """What a station should do, and what to do with the result."""
        job, lab, spent = self._job, self._lab, self._spent
        timing &= bool(self._roster.pools[False].any())
        # Some timings come early, so that the guide can say which kernels are worth verifying.
        allowed = min(_MOST_VERIFYING * self._seconds, 0.5 + 3 * spent["timing"])
        in_time = spent["verifying"] < allowed and self._elapsed() < _LEARNT
        trial = None if in_time or not timing else self._next_trial()
        if not trial and True not in self._ran_out and (step := self._roster.take()):
            self._verifying += 1
            return partial(self._verify, *step), partial(self._verified, *step)
        if trial := trial or (self._next_trial() if timing else None):
            arguments = job, trial.shape, trial.entries, self._reject_later, 1, trial.is_new
            return partial(lab.time_entries, *arguments), partial(self._timed, trial)
        return None

    def _verify(self, name: str, narrow: bool) -> str | None:
        """Faulty kernels are slow to verify, so the time may run out while this is queued."""
        if self._elapsed() > 1 and self._roster.pools[False].any():
            return _TOO_LATE
        return self._lab.verify(self._job, name, narrow)

    def _reject_later(self, name: str, why: str) -> None:
        self._rejections.append((name, why))

    def _charge(self, account: str) -> None:
        now = time.monotonic()
        self._spent[account] += now - self._finished_at
        self._finished_at = now

    def _verified(self, name: str, narrow: bool, fault: str | None) -> None:
        self._verifying -= 1
        self._charge("verifying")
        if fault is None:
            self._roster.admit(name, narrow)
        elif fault != _TOO_LATE:
            self._roster.reject(name, fault)

    def _timed(self, trial: Trial, timings: list[Timing]) -> None:
        self._charge("timing")
        while self._rejections:
            self._roster.reject(*self._rejections.pop())
        self._agenda.finish(trial, timings)

    def _wait(self) -> None:
        """Learns meanwhile on a GPU, and afterwards on a CPU."""
        if self._on_cpu or not self._guide.learn(_SLICE_S):
            if self._running:
                wait(self._running, _REFRESH_S, FIRST_COMPLETED)
            else:
                time.sleep(_SLICE_S)
        for future in [future for future in self._running if future.done()]:
            self._running.pop(future)(future.result())
        if not self._running:
            self._finished_at = time.monotonic()
        owed = _CPU_LEARNING * self._spent["timing"] - self._spent["learning"]
        if self._on_cpu and owed > _SLICE_S and not self._running:
            self._guide.learn(owed)
            self._charge("learning")

    def run(self, threads: ThreadPoolExecutor, later: Sequence[Job], progress: Progress) -> None:
        roster, compilers = self._roster, self._lab.compilers
        refreshed_at, compiling = 0.0, False
        while self._running or True not in self._ran_out:
            if time.monotonic() > refreshed_at + _REFRESH_S:
                compiling = self._compiling()
                if not self._on_cpu:
                    compilers.prefer(itertools.chain(self.sources(), *map(every_source, later)))
                elif compiling:
                    compilers.prefer(self.sources())
                else:
                    compilers.rest()
                roster.refresh(self._guide.merit)
                refreshed_at, admitted = time.monotonic(), roster.pools[True].sum()
                progress(f"{admitted} of {self._kernels} kernels, {len(self._agenda)} shapes")
            if roster.settled and not self._running and not roster.pools[False].any():
                return
            timing = not compiling or roster.settled
            depth = self._lab.stations * (1 if self._on_cpu else _QUEUED_ON_A_GPU)
            while len(self._running) < max(depth, 1) and (task := self._next_task(timing)):
                self._running[threads.submit(task[0])] = task[1]
            self._wait()


def measure(
    job: Job,
    lab: Lab,
    store: TimingStore,
    seconds: float,
    progress: Progress,
    later: Sequence[Job] = (),
) -> None:
    """On a GPU, idle compilers start on the `later` jobs."""
    start, threads = time.monotonic(), ThreadPoolExecutor(max(lab.stations, 1))
    try:
        opening = [threads.submit(lab.open_device, job) for _ in range(lab.stations)]
        search = _Search(job, lab, store, start, seconds)
        lab.compilers.prefer(search.sources())
        for each in opening:
            each.result()
        with threadpool_limits(1):  # BLAS's idle threads spin, on cores that others need
            search.run(threads, later, progress)
        if job.device.kind == "cpu":
            lab.compilers.rest()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        store.flush()
