"""Compiles, verifies and times candidates, none of which can take the tuner down."""

import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, Self

from isaac_py.core.ceilings import ceilings
from isaac_py.core.device import Device
from isaac_py.core.errors import DeviceError, IsaacWarning
from isaac_py.core.family import Kernel
from isaac_py.core.launch import Source
from isaac_py.tuning import tasks
from isaac_py.tuning.compilers import Compilers, probed_sources
from isaac_py.tuning.station import Station, StationLostError
from isaac_py.tuning.tasks import Entry, Job, Timing
from isaac_py.tuning.worker import WorkerError

Reject = Callable[[str, str], None]  # told a kernel's name, and why it is out

# A kernel is hopeless if its estimate is above both: so many times the best, and so many launches.
_HOPELESS_RATIO, _HOPELESS_FLOORS = 2.2, 6.0


class Lab:
    def __init__(
        self,
        device: Device,
        compile_timeout_s: float = 60.0,
        run_timeout_s: float = 30.0,
        stations: Sequence[Station] = (),
    ) -> None:
        """Kernels are compiled for `device`, and run on it or else on `stations` just like it."""
        self._run_timeout_s = run_timeout_s
        self._stations = list(stations) or [Station(device)]
        self._free, self._freed = list(self._stations), threading.Condition()
        self._faulty: set[tuple[Job, str]] = set()
        self._closed = False
        self.compilers = Compilers(device, compile_timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self.compilers.stop()
        for station in list(self._stations):
            station.stop()

    @property
    def stations(self) -> int:
        return len(self._stations)

    def _run[ResultT](
        self, timeout_s: float, task: Callable[..., ResultT], job: Job, *rest: Any
    ) -> ResultT:
        """On the next free station. The work of one that is lost passes to another."""
        while True:
            with self._freed:
                self._freed.wait_for(lambda: self._free or not self._stations)
                if self._closed:  # by Ctrl-C, while another thread was retrying
                    raise DeviceError("the lab is closed")
                if not self._stations:
                    raise DeviceError("every worker was lost; start some, and run this again")
                station = self._free.pop(0)
            lost = False
            try:
                station.supply(self.compilers.entries)
                return station.call(timeout_s, task, job._replace(device=station.device), *rest)
            except StationLostError as error:
                lost = True
                warnings.warn(f"{error}; going on without it", IsaacWarning, stacklevel=2)
            finally:
                with self._freed:
                    (self._stations.remove if lost else self._free.append)(station)
                    self._freed.notify_all()

    def share[ItemT, ResultT](
        self, work: Callable[[ItemT], ResultT], items: Iterable[ItemT]
    ) -> Iterator[tuple[ItemT, ResultT]]:
        """Each item with its result, one item at a time for each station, as they finish."""
        if len(self._stations) < 2:
            yield from ((item, work(item)) for item in items)
            return
        running: dict[Future[ResultT], ItemT] = {}

        def finished() -> Iterator[tuple[ItemT, ResultT]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()

        with ThreadPoolExecutor(len(self._stations)) as pool:
            for item in items:
                running[pool.submit(work, item)] = item
                if len(running) >= len(self._stations):
                    yield from finished()
            while running:
                yield from finished()

    def compile(self, sources: Iterable[Source]) -> Iterator[str | None]:
        """Fills the cache on all cores. Yields why each distinct source did not build, or None."""
        builds = {each.identity: self.compilers.start(each) for each in sources}
        return (build.result() for build in builds.values())

    def open_device(self, job: Job) -> None:
        """Pays for a station's start before the first kernel is ready for it."""
        with suppress(WorkerError):
            self._run(self._run_timeout_s, tasks.open_device, job)

    def verify(self, job: Job, name: str, narrow: bool) -> str | None:
        """What is wrong with a compiled kernel, if anything."""
        try:
            return self._run(self._run_timeout_s, tasks.verify, job, name, narrow)
        except WorkerError as error:
            return str(error)

    def qualify(
        self, job: Job, kernels: Sequence[Kernel], narrow: bool, deadline: float, reject: Reject
    ) -> Iterator[Kernel]:
        """Compiles on all cores, and yields the kernels that give right answers, in order. Past
        the deadline nothing new is compiled, provided that one kernel has been yielded."""
        needs = probed_sources(job, tuple(kernels), narrow)
        builds = [[self.compilers.start(source) for source in each] for each in needs]
        found = False
        try:
            for kernel, own in zip(kernels, builds, strict=True):
                if found and time.monotonic() > deadline:
                    return
                faults = filter(None, (build.result() for build in own))
                if fault := next(faults, None) or self.verify(job, kernel.name, narrow):
                    reject(kernel.name, fault)
                elif own:  # no probe reaches the others, so nothing vouches for them
                    found = True
                    yield kernel
        finally:
            self.compilers.rest()

    def time(
        self,
        job: Job,
        shape: str,
        names: list[str],
        reject: Reject,
        rivals: Sequence[str] = (),
        effort: int = 1,
        leniency: float = 1.0,
    ) -> list[Timing]:
        """Kernels that are illegal, or hopeless beside `rivals`, are left out. `leniency` scales
        the limit of what is hopeless."""
        if not names:
            return []
        kernels = tuple(tasks.kernel_named(job, name) for name in dict.fromkeys([*rivals, *names]))
        plans = tasks.planned(job.op.case(shape, job.dtype), kernels, tasks.stacked(kernels))
        limit, wanted = float("inf"), set(names)
        if plans and rivals:
            best = min(estimate for _, _, estimate in plans)
            limit = max(_HOPELESS_RATIO * best, _HOPELESS_FLOORS * ceilings(job.device).launch_us)
        entries = [
            Entry(kernel.name, split, estimate)
            for kernel, split, estimate in plans
            if kernel.name in wanted and estimate <= limit * leniency
        ]
        return self.time_entries(job, shape, entries, reject, effort)

    def time_entries(
        self,
        job: Job,
        shape: str,
        entries: Sequence[Entry],
        reject: Reject,
        effort: int = 1,
        retime: bool = False,
    ) -> list[Timing]:
        """If the worker fails, each entry runs alone, to find the kernel that is to blame."""
        entries = [each for each in entries if (job, each.kernel) not in self._faulty]
        if not entries:
            return []
        expected_s = 1e-6 * effort * sum(each.expected_us for each in entries)
        timeout_s = self._run_timeout_s + len(entries) + 20 * expected_s
        try:
            return self._run(timeout_s, tasks.time_kernels, job, shape, entries, effort, retime)
        except WorkerError as error:
            if "OUT_OF_MEMORY" in str(error):
                return []  # the shape's fault, not a kernel's
            if len(entries) == 1:
                self._faulty.add((job, entries[0].kernel))
                reject(entries[0].kernel, f"on {shape}, {error}")
                return []
        singly = (self.time_entries(job, shape, [each], reject, effort) for each in entries)
        return [timing for timings in singly for timing in timings]
