"""Which devices work, and which one serves a call."""

import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from isaac_py.arrays.base import Place
from isaac_py.backends import BACKENDS, backend
from isaac_py.backends.base import Driver, Launcher, fork_guard
from isaac_py.core.device import Device
from isaac_py.core.errors import DeviceError
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.runtime.cache import bind

_PROBE = Source("common/probe.cl", Signature(("out",), ("value",)), {})
_open_lock = threading.RLock()


@cache
def _open(device: Device) -> Driver:
    return backend(device.backend).open_device(device)


def driver_for(device: Device) -> Driver:
    fork_guard.start()
    with _open_lock:
        return _open(device)


def probe_launcher(driver: Driver, blocks: int = 1) -> Launcher:
    """The least that a kernel can do: each block stores 36, as 8 bytes, at the one address."""
    return bind(Schedule(1, 0, [Launch(_PROBE, blocks, 1, (0,), (6,))]), driver)[0]


@cache
def fault_of(device: Device) -> str | None:
    """Why a device is unusable. Runtimes list devices for which they can build nothing."""
    fork_guard.start()
    try:
        driver = driver_for(device)
        memory = driver.allocate(8)
        probe_launcher(driver)([memory.pointer, driver.stream])
        answer = driver.download(memory.pointer, 8).view(np.int64)[0]
    except DeviceError as error:
        return str(error).splitlines()[0]
    return None if answer == 36 else "a test kernel gave a wrong result"


def survey(backends: tuple[str, ...] = BACKENDS) -> Iterator[Device | tuple[str, str]]:
    """Every listed device, best first, or a back end's name with why it lists none."""
    for name in backends:
        try:
            yield from backend(name).discover()
        except DeviceError as error:
            yield name, str(error)


def find_device(wanted: str | None = None) -> Device:
    """The first working device that fits "cuda", "opencl", "gpu", "cpu" or an id like "cuda:1"."""
    fork_guard.start()
    wanted = (wanted or os.environ.get("ISAAC_DEVICE") or "").strip().lower()
    name = wanted.partition(":")[0]
    if name not in (*BACKENDS, "gpu", "cpu", ""):
        raise ValueError(
            f"unknown device {wanted!r}; use cuda, opencl, gpu, cpu or an id such as cuda:0"
        )
    only = "opencl" if name == "cpu" else name
    reasons = []
    for found in survey((only,) if only in BACKENDS else BACKENDS):
        if not isinstance(found, Device):
            reasons.append(found[1])
        elif wanted in ("", found.id, found.backend, found.kind):
            if not (fault := fault_of(found)):
                return found
            reasons.append(f"{found.id}: {fault}")
    if name != "cuda" and ":" not in wanted and not any("PoCL" in each for each in reasons):
        from isaac_py.backends.opencl.platforms import install_advice

        reasons.append(f"for a CPU device, {install_advice()}")
    why = "; ".join(reasons) or "`isaac devices` lists them"
    raise DeviceError(f"no working {wanted + ' ' if wanted else ''}device: {why}")


@cache
def _host_device() -> Device:
    if os.environ.get("ISAAC_DEVICE"):
        return find_device()
    try:
        return find_device("cpu")
    except DeviceError:
        return find_device()


@lru_cache(maxsize=16)
def _borrowed_driver(context: Any, handle: Any) -> Driver:
    """A driver in the caller's own OpenCL context, where all memory is in buffers."""
    from isaac_py.backends.opencl.driver import OpenClDriver
    from isaac_py.backends.opencl.platforms import describe, handles

    root = handle
    while root not in handles():
        root = root.parent_device
    device = replace(describe(handle, handles().index(root)), host_memory=False)
    return OpenClDriver(device, context, handle)


@cache
def _cuda_driver(index: int) -> Driver:
    return driver_for(backend("cuda").discover()[index])


def driver_at(place: Place) -> Driver:
    fork_guard.start()
    if place.kind == "cuda":
        return _cuda_driver(place.which)
    if place.kind == "opencl":
        return _borrowed_driver(place.which.context, place.which.device)
    return driver_for(_host_device())
