"""Compiles, verifies and times candidates, none of which can take the tuner down."""

import queue
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import joblib

from isaac_py.core.device import Device
from isaac_py.core.errors import DeviceError, IsaacWarning
from isaac_py.core.family import Kernel
from isaac_py.core.launch import Source
from isaac_py.runtime.cache import entry_path
from isaac_py.tuning import tasks
from isaac_py.tuning.station import Station, StationLostError
from isaac_py.tuning.tasks import Job, Timing
from isaac_py.tuning.worker import Worker, WorkerError

Reject = Callable[[str, str], None]  # told a kernel's name, and why it is out
ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class Lab:
    def __init__(
        self,
        device: Device,
        compile_timeout_s: float = 60.0,
        run_timeout_s: float = 30.0,
        stations: Sequence[Station] = (),
    ) -> None:
        """Kernels are compiled for `device`, and run on it or else on `stations` just like it."""
        self._device = device
        self._compile_timeout_s, self._run_timeout_s = compile_timeout_s, run_timeout_s
        self._stations = list(stations) or [Station(device)]
        self._free, self._freed = list(self._stations), threading.Condition()
        self._compiled: list[Path] = []
        self._compilers = [Worker() for _ in range(min(joblib.cpu_count(), 32))]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for compiler in self._compilers:
            self._idle.put(compiler)
        self._threads = ThreadPoolExecutor(len(self._compilers))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for station in list(self._stations):
            station.stop()
        for compiler in self._compilers:
            compiler.stop()

    def _run(self, timeout_s: float, task: Callable[..., ResultT], job: Job, *rest: Any) -> ResultT:
        """On the next free station. The work of one that is lost passes to another."""
        while True:
            with self._freed:
                self._freed.wait_for(lambda: self._free or not self._stations)
                if not self._stations:
                    raise DeviceError("every worker was lost; start some, and run this again")
                station = self._free.pop(0)
            lost = False
            try:
                station.supply(self._compiled)
                return station.call(timeout_s, task, job._replace(device=station.device), *rest)
            except StationLostError as error:
                lost = True
                warnings.warn(f"{error}; going on without it", IsaacWarning, stacklevel=2)
            finally:
                with self._freed:
                    (self._stations.remove if lost else self._free.append)(station)
                    self._freed.notify_all()

    def share(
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

    def _compile(self, source: Source) -> None:
        if not (entry := entry_path(source, self._device)).exists():
            compiler = self._idle.get()
            try:
                compiler.call(self._compile_timeout_s, tasks.compile_source, source, self._device)
            finally:
                self._idle.put(compiler)
        self._compiled.append(entry)

    def compile(self, sources: Iterable[Source]) -> Iterator[str | None]:
        """Fills the cache on all cores. Yields why each distinct source did not build, or None."""

        def attempt(source: Source) -> str | None:
            try:
                self._compile(source)
            except WorkerError as error:
                return f"{source.template}: {error}"
            return None

        return self._threads.map(attempt, {each.identity: each for each in sources}.values())

    def qualify(
        self, job: Job, kernels: Sequence[Kernel], narrow: bool, deadline: float, reject: Reject
    ) -> Iterator[Kernel]:
        """Compiles on all cores, and yields the kernels that give right answers, in order. Past
        the deadline nothing new is compiled, provided that one kernel has been yielded."""
        builds: dict[str, Future[None]] = {}
        needs: dict[str, set[str]] = {kernel.name: set() for kernel in kernels}
        for kernel in kernels:
            for case in job.op.probes(job.dtype, narrow):
                for schedule in tasks.schedules(case, kernel):
                    for source in (launch.source for launch in schedule.launches):
                        needs[kernel.name].add(source.identity)
                        if source.identity not in builds:
                            builds[source.identity] = self._threads.submit(self._compile, source)
        found = False
        try:
            for kernel in kernels:
                if found and time.monotonic() > deadline:
                    return
                try:
                    for identity in needs[kernel.name]:
                        builds[identity].result()
                    arguments = job, kernel.name, narrow
                    fault = self._run(self._run_timeout_s, tasks.verify, *arguments)
                except WorkerError as error:
                    fault = str(error)
                if fault:
                    reject(kernel.name, fault)
                elif needs[kernel.name]:  # no probe reaches the others, so nothing vouches for them
                    found = True
                    yield kernel
        finally:
            # A compiler that is still at work would slow the timings of a CPU.
            for build in [build for build in builds.values() if not build.cancel()]:
                with suppress(WorkerError):
                    build.result()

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
        """Kernels that are hopeless beside `rivals` are left out. `leniency` scales that limit."""
        try:
            arguments = job, shape, names, list(rivals), effort, leniency
            return self._run(self._run_timeout_s + len(names), tasks.time_kernels, *arguments)
        except WorkerError as error:
            if "OUT_OF_MEMORY" in str(error):
                return []  # the shape's fault, not a kernel's
            if len(names) == 1:
                reject(names[0], f"on {shape}, {error}")
                return []
        return [
            t
            for name in names
            for t in self.time(job, shape, [name], reject, rivals, effort, leniency)
        ]
