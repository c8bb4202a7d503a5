"""Compiled kernels on disk. An entry is a SHA-256 of its name and binary, then the binary."""

import hashlib
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from isaac_py.backends import backend
from isaac_py.backends.base import Driver, Launcher
from isaac_py.core.device import Device
from isaac_py.core.errors import IsaacWarning
from isaac_py.core.launch import Schedule, Source
from isaac_py.core.paths import user_folder, write_atomically

MAX_CACHE_BYTES = 1 << 30
_DIGEST_BYTES = 32
_load_lock = threading.Lock()
_unwritable: set[Path] = set()


def entry_path(source: Source, device: Device) -> Path:
    facts = f"{source.identity} {backend(device.backend).toolchain(device)}"
    return user_folder("cache") / f"{hashlib.sha256(facts.encode()).hexdigest()[:40]}.bin"


def entries() -> list[Path]:
    return list(user_folder("cache").glob("*.bin"))


def _seal(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _trim() -> None:
    """Past the cap, the oldest entries go."""
    stats = sorted(((path.stat(), path) for path in entries()), key=lambda e: -e[0].st_mtime)
    total = 0
    for stat, path in stats:
        total += stat.st_size
        if total > MAX_CACHE_BYTES:
            path.unlink(missing_ok=True)


def _store(path: Path, binary: bytes) -> None:
    try:
        write_atomically(path, _seal(path, binary) + binary, durable=False)
    except OSError as error:
        if path.parent not in _unwritable:
            _unwritable.add(path.parent)
            message = (
                f"cannot write to {path.parent} ({error.strerror}), so kernels are kept in memory "
                "only; set ISAAC_HOME to a writable folder"
            )
            warnings.warn(message, IsaacWarning, stacklevel=2)
        return
    if path.name.startswith("0"):  # one write in 16, since listing the folder is slow
        with suppress(OSError):  # another process is trimming too
            _trim()


def binary_for(source: Source, device: Device) -> bytes:
    path = entry_path(source, device)
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == _seal(path, binary := entry[_DIGEST_BYTES:]):
            return binary
    from isaac_py.backends.render import render  # a warm cache never pays for importing Jinja

    binary = backend(device.backend).build(device, render(source, device))
    _store(path, binary)
    return binary


def load(source: Source, driver: Driver) -> Any:
    handle = driver.loaded.get(source.identity)
    if handle is None:
        with _load_lock:
            if source.identity not in driver.loaded:
                binary = binary_for(source, driver.device)
                driver.loaded[source.identity] = driver.load(source, binary)
        handle = driver.loaded[source.identity]
    return handle


def bind(schedule: Schedule, driver: Driver) -> list[Launcher]:
    launchers = []
    for launch in schedule.launches:
        runner = driver.runner_of(launch)
        launchers.append(runner.bind(launch, load(launch.source, runner), schedule))
    return launchers
