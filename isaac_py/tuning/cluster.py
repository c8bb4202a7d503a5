"""Stations on the workers of a Dask cluster, one worker a device."""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from isaac_py.core.device import Device
from isaac_py.core.errors import DeviceError, IsaacWarning
from isaac_py.core.op import Op
from isaac_py.core.paths import user_folder, write_atomically
from isaac_py.runtime.devices import find_device
from isaac_py.tuning.station import Station, StationLostError
from isaac_py.tuning.tasks import Job
from isaac_py.tuning.worker import Worker, WorkerError

_CONNECT_TIMEOUT_S = 15.0
_GRACE_S = 150.0  # beyond a task's own limit: enough to start a process


@cache
def _child() -> Worker:
    """Kernels run in a child of the Dask worker, so a bad one costs only that child."""
    # Dask's workers are daemons, lest they leave children behind. Ours end with their parent.
    multiprocessing.current_process().daemon = False
    return Worker()


def _in_child[ResultT](timeout_s: float, task: Callable[..., ResultT], *arguments: Any) -> ResultT:
    return _child().call(timeout_s, task, *arguments)


def _stop_child() -> None:
    _child().stop()


def _introduce(ops: Sequence[Op]) -> tuple[Device, list[dict[str, str]]]:
    return find_device(), [op.revisions() for op in ops]


def _fill_cache(entries: dict[str, bytes]) -> None:
    """An entry's name covers its compiler, so one from another toolchain is never loaded."""
    with suppress(OSError):  # the worker then compiles for itself
        for name, data in entries.items():
            if not (path := user_folder("cache") / name).exists():
                write_atomically(path, data, durable=False)


class RemoteStation(Station):
    def __init__(self, client: Any, address: str, ops: Sequence[Op]) -> None:
        self._client, self._address = client, address
        self._supplied: set[Path] = set()
        self.device, self.revisions = self.call(60, _introduce, ops)

    def _submit(self, timeout_s: float, function: Callable[..., Any], *arguments: Any) -> Any:
        from distributed import CancelledError, KilledWorker

        deadline = time.monotonic() + timeout_s + _GRACE_S
        with suppress(CancelledError, KilledWorker, ConnectionError):
            future = self._client.submit(function, *arguments, workers=[self._address], pure=False)
            # The scheduler would wait for ever for a worker of this address to come back.
            while time.monotonic() < deadline and self._client.status == "running":
                with suppress(TimeoutError):
                    return future.result(timeout=1)
                if self._address not in self._client.nthreads():
                    break
        raise StationLostError(f"the worker {self._address} was lost")

    def supply(self, entries: Sequence[Path]) -> None:
        if new := set(entries) - self._supplied:
            self._submit(60, _fill_cache, {p.name: p.read_bytes() for p in new if p.exists()})
            self._supplied |= new

    def call[ResultT](
        self, timeout_s: float, task: Callable[..., ResultT], *arguments: Any
    ) -> ResultT:
        result: ResultT = self._submit(timeout_s, _in_child, timeout_s, task, *arguments)
        return result

    def stop(self) -> None:
        with suppress(StationLostError):
            self._submit(0, _stop_child)


@contextmanager
def cluster_stations(scheduler: str, jobs: Sequence[Job]) -> Iterator[list[Station]]:
    """The workers with the jobs' kind of device and the same templates. Others get a warning."""
    try:
        from distributed import Client
    except ImportError:
        raise DeviceError("--scheduler needs Dask; pip install dask distributed") from None
    ops, wanted = list(dict.fromkeys(job.op for job in jobs)), jobs[0].device.key
    with Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False) as client:
        stations: list[Station] = []
        for address in client.nthreads():
            try:
                station = RemoteStation(client, address, ops)
            except (WorkerError, StationLostError, ValueError, OSError) as error:
                why = str(error)
            else:
                if station.device.key != wanted:
                    why = f"its device is {station.device.key}"
                elif station.revisions != [op.revisions() for op in ops]:
                    why = "its templates differ from this machine's"
                else:
                    stations.append(station)
                    continue
                station.stop()
            warnings.warn(f"the worker {address} is left out: {why}", IsaacWarning, stacklevel=2)
        if not stations:
            raise DeviceError(f"no worker has a {wanted}; start one with ISAAC_DEVICE set to it")
        yield stations
