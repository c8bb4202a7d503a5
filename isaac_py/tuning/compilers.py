"""Fills the compile cache on all cores, in processes that a bad kernel can hang or crash."""

import queue
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache
from pathlib import Path

import joblib

from isaac_py.core.device import Device
from isaac_py.core.family import Kernel
from isaac_py.core.launch import Source
from isaac_py.runtime.cache import entry_path
from isaac_py.tuning import tasks
from isaac_py.tuning.tasks import Job
from isaac_py.tuning.worker import Worker, WorkerError

_MAX_PROCESSES = 32
_QUEUED_FOR_EACH = 8
_NICENESS = 12  # the process that feeds the device comes first


@lru_cache(maxsize=64)
def probed_sources(job: Job, kernels: tuple[Kernel, ...], narrow: bool) -> list[list[Source]]:
    """For each kernel, the variants that the op's probes reach."""
    found: dict[str, dict[str, Source]] = {kernel.name: {} for kernel in kernels}
    for case in job.op.probes(job.dtype, narrow) if kernels else ():
        for kernel, split, _ in tasks.planned(case, kernels, tasks.stacked(kernels)):
            for launch in case.schedule(kernel, split).launches:
                found[kernel.name][launch.source.identity] = launch.source
    return [list(found[kernel.name].values()) for kernel in kernels]


class Compilers:
    def __init__(self, device: Device, timeout_s: float) -> None:
        self._device, self._timeout_s = device, timeout_s
        self.entries: list[Path] = []  # of the cache, that hold what has been asked for
        self.finished: dict[str, str | None] = {}  # by identity: why it did not build, or None
        self._builds: dict[str, Future[str | None]] = {}
        self._lock = threading.Lock()
        self._workers = [Worker(_NICENESS) for _ in range(min(joblib.cpu_count(), _MAX_PROCESSES))]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(len(self._workers))

    def _build(self, source: Source, entry: Path) -> str | None:
        worker, fault = self._idle.get(), None
        try:
            worker.call(self._timeout_s, tasks.compile_source, source, self._device)
            self.entries.append(entry)
        except WorkerError as error:
            fault = f"{source.template}: {error}"
        finally:
            self._idle.put(worker)
        self.finished[source.identity] = fault
        return fault

    def start(self, source: Source) -> "Future[str | None]":
        """The result says why it did not build."""
        with self._lock:
            build = self._builds.get(source.identity)
            if build is None or build.cancelled():
                if (entry := entry_path(source, self._device)).exists():
                    self.entries.append(entry)
                    self.finished[source.identity] = None
                    build = Future[str | None]()
                    build.set_result(None)
                else:
                    build = self._threads.submit(self._build, source, entry)
                self._builds[source.identity] = build
        return build

    def _unfinished(self) -> list["Future[str | None]"]:
        with self._lock:
            return [build for key, build in self._builds.items() if key not in self.finished]

    def prefer(self, sources: Iterable[Source]) -> None:
        """Replaces the queue with the first of these that are not built yet."""
        for build in self._unfinished():
            if not build.cancel() and build.done():
                build.result()  # a mistake in a template's Jinja, or a full disk
        queued = set()
        for source in sources:
            if source.identity not in self.finished and not self.start(source).done():
                queued.add(source.identity)
                if len(queued) >= _QUEUED_FOR_EACH * len(self._workers):
                    return

    def rest(self) -> None:
        """Empties the queue and waits, since a compiler at work slows the timings of a CPU."""
        wait([build for build in self._unfinished() if not build.cancel()])

    def stop(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.stop()
