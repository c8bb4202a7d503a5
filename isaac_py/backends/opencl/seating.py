"""Keeps the calling thread off the processors of Intel's workers.

That runtime pins a worker to each processor but the first, and has the caller do a share. A caller
that the system has put on another one takes turns with a worker, which doubles a kernel's time.
"""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from isaac_py.core.device import Device


@cache
def seater(device: Device) -> Callable[[], None] | None:
    """What to call before a launch on all threads. None unless they fill a Linux machine."""
    fills = device.units == os.cpu_count() and hasattr(os, "sched_setaffinity")
    if not (fills and device.runtime.startswith("Intel")):
        return None
    processor = ctypes.PyDLL(None).sched_getcpu

    def take_seat() -> None:
        if processor() and 0 in (allowed := os.sched_getaffinity(0)):
            with suppress(OSError):
                os.sched_setaffinity(0, {0})
                os.sched_setaffinity(0, allowed)  # it stays until the system has cause to move it

    return take_seat
