"""Times schedules on random data that is never in the cache."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from isaac_py.backends.base import Driver, Launcher, Memory, Pointer, Work
from isaac_py.core.dtypes import ITEMSIZE, random_values
from isaac_py.core.launch import Schedule
from isaac_py.core.op import Case
from isaac_py.core.operand import Operand, round_up
from isaac_py.runtime.cache import bind

_SEED_BYTES = 4 << 20
_CACHE_MULTIPLE = 4
# Short kernels are repeated for about this long, so that the timer's own cost is spread thin.
_TRIAL_US = {"gpu": 90.0, "cpu": 1500.0}
# Events in a graph jitter by a microsecond, and each repeat costs the host about 13.
_MAX_REPEATS = {"gpu": 16, "cpu": 6}


class _Arena:
    """Hands out successive stretches of one buffer of random values, round and round."""

    def __init__(self, driver: Driver, dtype: str, nbytes: int) -> None:
        self.nbytes, self._cursor = round_up(nbytes, _SEED_BYTES), 0
        self._memory = driver.allocate(self.nbytes)
        start = self._memory.pointer
        rng = np.random.default_rng(0)
        driver.upload(start, random_values(rng, dtype, _SEED_BYTES // ITEMSIZE[dtype]))
        for offset in range(_SEED_BYTES, self.nbytes, _SEED_BYTES):
            driver.copy(start + offset, start, _SEED_BYTES, driver.stream)

    def take(self, nbytes: int) -> Pointer:
        if self._cursor + nbytes > self.nbytes:
            self._cursor = 0
        pointer = self._memory.pointer + self._cursor
        self._cursor += nbytes
        return pointer


class Timer:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._arenas: dict[tuple[str, bool], _Arena] = {}
        self._scratch: tuple[int, Memory] = (0, driver.allocate(0))
        self._overhead_us: float | None = None

    def time(
        self,
        case: Case,
        schedules: Sequence[Schedule],
        estimates_us: Sequence[float],
        effort: int = 1,
    ) -> list[float]:
        """Microseconds a call, for each schedule. `effort` multiplies the number of repeats."""
        driver, kind = self._driver, self._driver.device.kind
        inputs = [self._supply(operand, False, case.inputs) for operand in case.inputs]
        outputs = [self._supply(operand, True, case.outputs) for operand in case.outputs]
        needed = max(schedule.scratch_bytes for schedule in schedules)
        if needed > self._scratch[0]:
            self._scratch = (2 * needed, driver.allocate(2 * needed))

        def run(launchers: list[Launcher], tail: list[Any]) -> None:
            values = [arena.take(size) + lead for arena, size, lead in (*inputs, *outputs)] + tail
            for launch in launchers:
                launch(values)

        trials: list[tuple[list[Work], list[Work]]] = []
        for schedule, estimate in zip(schedules, estimates_us, strict=True):
            scratch = [self._scratch[1].pointer + offset for offset in schedule.scratch_offsets]
            work: Work = partial(
                run, bind(schedule, driver), [*case.scalars, *scratch, driver.stream]
            )
            repeats, most = _TRIAL_US[kind] / estimate, _MAX_REPEATS[kind]
            warm_ups = int(repeats > 0.3 or effort > 1)
            trials.append(([work] * warm_ups, [work] * effort * int(min(repeats + 1, most))))
        if self._overhead_us is None:
            self._overhead_us = float(np.median(driver.time([([], [])] * 9)))
        return [
            max(total - self._overhead_us, total / 4) / len(timed)
            for total, (_, timed) in zip(driver.time(trials), trials, strict=True)
        ]

    def _supply(
        self, operand: Operand, written: bool, peers: Sequence[Operand]
    ) -> tuple[_Arena, int, int]:
        """An arena, the bytes to take from it, and where the first element lies in them."""
        low, high = operand.span()
        lead = round_up(-low, 256) + operand.misalignment
        total = sum(each.span()[1] - each.span()[0] + 1024 for each in peers)
        key = operand.dtype, written
        needed = max(total, _CACHE_MULTIPLE * self._driver.device.cache_bytes)
        if key not in self._arenas or self._arenas[key].nbytes < needed:
            grown = self._arenas.pop(key, None) is not None
            self._arenas[key] = _Arena(self._driver, operand.dtype, needed * (1 + grown))
        return self._arenas[key], round_up(lead + high, 512), lead
