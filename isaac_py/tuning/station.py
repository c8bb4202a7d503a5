"""A device that takes part in a tune, with the process that runs kernels on it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from isaac_py.core.device import Device
from isaac_py.runtime.devices import fault_of, survey
from isaac_py.tuning.worker import Worker


class StationLostError(Exception):
    """The station is gone for good, through no fault of a kernel."""


class Station:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._worker = Worker()

    def supply(self, entries: Sequence[Path]) -> None:
        """Make these entries of the cache available there. A local station shares the cache."""

    def call[ResultT](
        self, timeout_s: float, task: Callable[..., ResultT], *arguments: Any
    ) -> ResultT:
        return self._worker.call(timeout_s, task, *arguments)

    def stop(self) -> None:
        self._worker.stop()


def local_stations(device: Device) -> list[Station]:
    """The device, and this machine's other working GPUs of its very kind."""
    listed = survey((device.backend,)) if device.kind == "gpu" else ()
    others = [each for each in listed if isinstance(each, Device) and each.id != device.id]
    alike = [each for each in others if (each.key, each.runtime) == (device.key, device.runtime)]
    return [Station(each) for each in (device, *(each for each in alike if not fault_of(each)))]
